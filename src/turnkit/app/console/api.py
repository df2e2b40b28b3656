"""What the page can ask and do. Each method's parameters are the fields of its JSON request."""

import asyncio
import time
from collections.abc import Awaitable, Mapping
from typing import Annotated, Literal

from msgspec import Meta

import turnkit as tk
from turnkit.app.console.catalog import Catalog
from turnkit.app.console.feed import Feed
from turnkit.app.console.inbox import PAGE, Inbox
from turnkit.app.console.rows import MAX_WHOLE, Row
from turnkit.app.console.served import Schedules, Served
from turnkit.app.console.spending import Spending
from turnkit.process.managed import Processes
from turnkit.process.managed.log import plain
from turnkit.tape import records as r

CALLER = "console"
"""Who the tape says began a turn, or made a decision."""
START_TIMEOUT = 10.0
"""Seconds that a new turn waits for its tape."""
LOG_LINES = 500
"""The last lines of a process's log that are shown."""
MAX_DAYS = 366
"""Days in the usage chart."""

Count = Annotated[int, Meta(ge=0)]


async def _begun(starting: Awaitable[tk.TurnHandle]) -> Row:
    try:
        return {"tape": (await asyncio.wait_for(starting, START_TIMEOUT)).tape}
    except TimeoutError:
        raise tk.UsageError("another turn holds the tape: try again when it has ended") from None


class Api:
    def __init__(
        self,
        tapes: tk.Tapes,
        agents: Mapping[str, Served],
        schedules: Schedules | None,
        processes: Processes,
    ) -> None:
        self._tapes, self._agents = tapes, agents
        self._schedules, self._processes = schedules, processes
        self._inbox, self._catalog, self._spending = Inbox(tapes), Catalog(tapes), Spending(tapes)
        self._feed = Feed(tapes, {tapes, *(served.agent.tapes for served in agents.values())})

    async def overview(self) -> Row:
        agents = [{"name": name, "about": s.description} for name, s in self._agents.items()]
        return {"agents": agents, "waiting": await self._inbox.count()}

    async def inbox(self, query: str = "", skip: Count = 0) -> Row:
        return await self._inbox.page(query, skip)

    async def whole_request(self, tape: str, id: str) -> Row:
        return await self._inbox.whole(tape, id)

    async def decide(self, id: str, decision: tk.Allow | tk.Deny | tk.Answer) -> None:
        await self._inbox.decide(id, decision, CALLER)

    async def tapes(self, query: str = "", after: str | None = None) -> Row:
        return await (self._catalog.search(query) if query.strip() else self._catalog.page(after))

    async def tape(
        self,
        name: str,
        after: Count | None = None,
        before: Annotated[int, Meta(ge=1)] | None = None,
        wait: bool = False,
        turn: str | None = None,
        drafted: Count = 0,
    ) -> Row:
        """A page of rows and how the tape stands. With `wait`, once there is news or soon."""
        live = self._feed.live(turn)
        if wait and after is not None:
            await self._feed.wait(name, after, live, drafted)
        if live:  # Else a message could be neither in the draft nor yet in the store.
            await live.writer.flush()
        summary = await self._catalog.summary(await self._tapes.info(name))
        page = await self._feed.page(summary, after, before)
        draft = await self._feed.draft(self._feed.live(summary["turn"]))
        requests = await self._inbox.cards(await self._tapes.pending(name, limit=PAGE))
        now = time.time_ns() // 1_000_000
        return page | {"tape": summary, "draft": draft, "requests": requests, "now": now}

    async def whole_entry(self, tape: str, id: Annotated[int, Meta(ge=1)]) -> Row:
        return await self._feed.whole(tape, id)

    async def cost(self, tape: str, turn: str) -> Row:
        return await self._spending.of_tape(tape, turn)

    async def usage(self, days: Annotated[int, Meta(ge=1, le=MAX_DAYS)]) -> Row:
        return await self._spending.by_day(days)

    async def start(self, agent: str, prompt: str, tape: str | None = None) -> Row:
        if (served := self._agents.get(agent)) is None:
            raise tk.NotFound(f"this server has no agent named {agent!r}")
        return await _begun(served.start(prompt, tape=tape, caller=CALLER))

    async def steer(self, turn: str, text: str) -> None:
        await (await self._attach(turn)).steer(text)

    async def stop(self, turn: str, how: Literal["interrupt", "cancel"]) -> None:
        handle = await self._attach(turn)
        await (handle.interrupt() if how == "interrupt" else handle.cancel())

    async def _attach(self, turn: str) -> tk.TurnHandle:
        """Any agent can steer and stop any turn in the store, but its own is best."""
        if not self._agents:
            raise tk.UsageError("this server has no agents")
        began = await self._tapes.marked(r.TURN + turn)
        name = began and began.entry.payload["agent"]
        agents = [served.agent for served in self._agents.values()]
        return await next((a for a in agents if a.name == name), agents[0]).attach(turn)

    async def schedules(self) -> object:
        return list(await self._schedules.list()) if self._schedules else []

    async def run_schedule(self, name: str) -> Row:
        if self._schedules is None:
            raise tk.NotFound("this server has no schedules")
        return await _begun(self._schedules.run_now(name))

    async def processes(self) -> object:
        return await self._processes.list()

    async def process_log(self, id: str) -> str:
        return plain((await self._processes.logs(id, lines=LOG_LINES))[-MAX_WHOLE:])

    async def restart_process(self, id: str) -> None:
        await self._processes.restart(id)

    async def stop_process(self, id: str) -> None:
        await self._processes.stop(id)
