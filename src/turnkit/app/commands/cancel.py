"""`turnkit cancel`."""

import os

import click

import turnkit as tk
from turnkit.app.completion import tape_names
from turnkit.app.config import store_option
from turnkit.app.display.text import echo, one_line
from turnkit.app.loop import asynchronous
from turnkit.app.store import existing_tapes, find_turn, last_result


@click.command("cancel")
@click.argument("tape", shell_complete=tape_names)
@store_option
@asynchronous
async def command(tape: str, store: str) -> None:
    """End a tape's turn for good, whether it runs in another process or waits."""
    async with existing_tapes(store) as tapes:
        tape, started = await find_turn(tapes, tape)
        if (result := await last_result(tapes, tape)) and result.status != "waiting":
            raise tk.UsageError(f"the last turn on tape {tape!r} has ended already")
        # Any agent can cancel a turn, and one that is never started needs no model or folder.
        async with tk.Runtime(store=tapes) as runtime:
            agent = runtime.agent(runtime.providers()[0], os.sep, name=started.agent)
            await (await agent.attach(started.turn_id)).cancel()
    echo(f"Cancelled the turn on {one_line(tape)}.")
