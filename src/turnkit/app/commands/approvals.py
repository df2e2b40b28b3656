"""`turnkit approvals`."""

import asyncio
from collections.abc import Sequence
from typing import cast

import click

import turnkit as tk
from turnkit.app.completion import tape_names
from turnkit.app.config import store_option
from turnkit.app.decisions import who_goes_on
from turnkit.app.display.lines import request_lines
from turnkit.app.display.text import (
    bold,
    counted,
    dim,
    echo,
    echo_json,
    json_option,
    local_time,
    one_line,
    safe,
    yellow,
)
from turnkit.app.loop import asynchronous
from turnkit.app.store import PAGE, command_line, existing_tapes, find_tape, last_result, root_tape
from turnkit.core.interactions import Request
from turnkit.tape.records import UNFINISHED, Started

MAX_DECIDED = 20
"""The decided turns that are listed. The rest are counted."""


@click.command("approvals")
@click.option(
    "--tape",
    metavar="TAPE",
    shell_complete=tape_names,
    help="Only those of this tape and its delegates.",
)
@json_option
@store_option
@asynchronous
async def command(tape: str | None, as_json: bool, store: str) -> None:
    """List the approvals and questions that wait, oldest first, each in full.

    Then, on stderr, the turns that have all their decisions and have not been resumed.
    """
    async with existing_tapes(store) as tapes:
        requests = await tapes.pending()
        turns = {m.tape: cast(Started, m.entry.record()) for m in await tapes.marks(UNFINISHED)}
        roots = {n: await root_tape(tapes, n) for n, t in turns.items() if "parent" in t.settings}
        asking = {each.tape for each in requests}
        idle = [name for name in turns if name not in asking and name not in roots]
        if tape:
            tape = await find_tape(tapes, tape)
            idle = [name for name in idle if name == tape]
        decided = await _decided(tapes, idle, requests)
    if tape:
        requests = [each for each in requests if tape in (each.tape, roots.get(each.tape))]
    if as_json:
        echo_json(requests)
    elif requests:
        for request in requests:
            cwd = turns[request.tape].settings["cwd"] if request.tape in turns else ""
            expiry = f" · expires {local_time(request.expires)}" if request.expires else ""
            place = one_line(f"tape {roots.get(request.tape, request.tape)} · {cwd}{expiry}")
            echo(bold(one_line(request.id)), dim(place), *request_lines(request, cwd), "")
        echo(dim(f"Decide: {command_line('approve', 'ID')}  (or deny, or answer)"), err=True)
    elif not decided:
        echo("Nothing waits.", err=True)
    if decided:
        echo(yellow(f"{counted(len(decided), 'turn')} decided, but not yet resumed:"), err=True)
        for name in decided[:MAX_DECIDED]:
            who = who_goes_on(turns[name].settings)
            echo(safe(f"  {name}: {who}" if who else f"  {command_line('resume', name)}"), err=True)
        if len(decided) > MAX_DECIDED:
            echo(f"  and {len(decided) - MAX_DECIDED:,} more", err=True)


async def _decided(tapes: tk.Tapes, names: list[str], requests: Sequence[Request]) -> list[str]:
    """Those of the tapes whose turn is parked, but on none of these requests."""
    undecided, found = {each.id for each in requests}, []
    for start in range(0, len(names), PAGE):
        page = names[start : start + PAGE]
        for result in await asyncio.gather(*(last_result(tapes, name) for name in page)):
            if result and result.pending and undecided.isdisjoint(r.id for r in result.pending):
                found.append(result.tape)
    return found
