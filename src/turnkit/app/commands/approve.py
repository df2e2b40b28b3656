"""`turnkit approve`."""

import click

import turnkit as tk
from turnkit.app.completion import request_ids
from turnkit.app.config import store_option
from turnkit.app.decisions import by_option, decide
from turnkit.app.loop import asynchronous
from turnkit.app.store import existing_tapes


@click.command("approve")
@click.argument("id", shell_complete=request_ids)
@click.option("--rule", metavar="RULE", help="Also allow this for the rest of the tape.")
@by_option
@store_option
@asynchronous
async def command(id: str, rule: str | None, by: str | None, store: str) -> None:
    """Allow a call that waits. The end of its ID is enough."""
    if rule is not None:
        tk.Policy(allow=[rule])  # Raises now for a malformed rule, as a decision is final.
    async with existing_tapes(store) as tapes:
        await decide(tapes, id, tk.Allow(rule=rule), by)
