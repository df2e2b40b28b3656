"""Searches, imports and briefings."""

import turnkit as tk
from tests.limits.case import Case, agent_of, nested
from turnkit.core.messages import Message
from turnkit.tape.view import transcript


async def search(words):
    async with tk.Tapes("sqlite:///tapes.db") as tapes:
        return f"{len(await tapes.search(' '.join(f'w{n}' for n in range(words))))} found"


def imported(lines):
    async def job(size):
        entry = '{"id":1,"kind":"note","payload":%s,"date":"2027-01-01T00:00:00Z"}'
        async with tk.Tapes("sqlite:///tapes.db") as tapes:
            name = await tapes.import_((entry % each).encode() for each in lines(size))
            return f"{len([each.payload for each in await tapes.read(name)])} entries"

    return job


async def unnamed(count):
    async with agent_of(store=None) as (agent, _):
        first, *_ = [(await agent.run("Go.")).tape for _ in range(min(count, 2000))]
        return (await agent.run("Go on.", tape=first)).text


CASES = {
    "tape: briefing": Case(
        lambda n: transcript([Message("user", "x" * 900)] * (n // 1000)),
        200_000,
        "^{",
        "left out",
        margin=20000,
    ),
    "tape: search": Case(search, 64, "0 found", "UsageError"),
    "tape: import": Case(imported(lambda n: ["{}"] * n), 200_000, r"\d entries", heavy=True),
    "tape: nesting": Case(imported(lambda n: [nested(n)]), 250, "2 entries", "UsageError"),
    "tape: unnamed in memory": Case(unnamed, 1000, "Done", "NotFound", True),
}
