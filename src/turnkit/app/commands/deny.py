"""`turnkit deny`."""

import click

import turnkit as tk
from turnkit.app.completion import request_ids
from turnkit.app.config import store_option
from turnkit.app.decisions import by_option, decide
from turnkit.app.loop import asynchronous
from turnkit.app.store import existing_tapes


@click.command("deny")
@click.argument("id", shell_complete=request_ids)
@click.option("--reason", metavar="TEXT", help="What the model is told.")
@by_option
@store_option
@asynchronous
async def command(id: str, reason: str | None, by: str | None, store: str) -> None:
    """Refuse a call that waits, or leave a question unanswered. The end of its ID is enough."""
    async with existing_tapes(store) as tapes:
        await decide(tapes, id, tk.Deny(reason) if reason else tk.Deny(), by)
