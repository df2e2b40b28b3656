"""`turnkit answer`."""

import click

import turnkit as tk
from turnkit.app.completion import request_ids
from turnkit.app.config import store_option
from turnkit.app.decisions import by_option, decide
from turnkit.app.display.prompts import chosen
from turnkit.app.loop import asynchronous
from turnkit.app.store import existing_tapes, find_request


@click.command("answer")
@click.argument("id", shell_complete=request_ids)
@click.argument("replies", metavar="ANSWER...", nargs=-1, required=True)
@by_option
@store_option
@asynchronous
async def command(id: str, replies: tuple[str, ...], by: str | None, store: str) -> None:
    """Give one ANSWER for each question of a request: your own words, or an option's number."""
    async with existing_tapes(store) as tapes:
        request = await find_request(tapes, id)
        if isinstance(request, tk.QuestionRequest) and len(replies) == len(request.questions):
            replies = tuple(map(chosen, request.questions, replies))
        await decide(tapes, request.id, tk.Answer(replies), by)
