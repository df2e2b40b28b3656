"""`turnkit approvals`."""

import asyncio
from typing import Any

import click

import turnkit as tk
from turnkit.app.completion import tape_names
from turnkit.app.config import store_option
from turnkit.app.display.lines import request_lines
from turnkit.app.display.text import bold, dim, echo, echo_json, json_option, local_time, one_line
from turnkit.app.loop import asynchronous
from turnkit.app.store import (
    PAGE,
    command_line,
    existing_tapes,
    find_tape,
    last_settings,
    root_tape,
)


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
    """List the approvals and questions that wait, oldest first, each in full."""
    async with existing_tapes(store) as tapes:
        requests = await tapes.pending()
        names = [*{each.tape for each in requests}] if tape or not as_json else []
        settings = await _settings_of(tapes, names)
        roots = {n: await root_tape(tapes, n) if "parent" in settings[n] else n for n in names}
        if tape:
            tape = await find_tape(tapes, tape)
            requests = [each for each in requests if tape in (each.tape, roots[each.tape])]
        if as_json:
            echo_json(requests)
            return
        for request in requests:
            cwd = settings[request.tape].get("cwd", "")
            expiry = f" · expires {local_time(request.expires)}" if request.expires else ""
            place = one_line(f"tape {roots[request.tape]} · {cwd}{expiry}")
            echo(bold(one_line(request.id)), dim(place), *request_lines(request, cwd), "")
    advice = f"Decide: {command_line('approve', 'ID')}  (or deny, or answer)"
    echo(dim(advice) if requests else "Nothing waits.", err=True)


async def _settings_of(tapes: tk.Tapes, names: list[str]) -> dict[str, dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for start in range(0, len(names), PAGE):
        found += await asyncio.gather(
            *(last_settings(tapes, n) for n in names[start : start + PAGE])
        )
    return dict(zip(names, found, strict=True))
