"""What `approve`, `deny` and `answer` share."""

import getpass
from typing import Any

import click

import turnkit as tk
from turnkit.app.display.text import counted, echo, safe, verb
from turnkit.app.store import command_line, find_request, last_result, last_settings, root_tape
from turnkit.core.interactions import Request

by_option = click.option("--by", metavar="NAME", help="Who decides. By default, your login name.")


def how_to_decide(request: Request) -> str:
    if isinstance(request, tk.QuestionRequest):
        return command_line("answer", request.id, *["ANSWER"] * len(request.questions))
    return f"{command_line('approve', request.id)}  (or deny)"


def who_goes_on(settings: dict[str, Any]) -> str | None:
    """For a decided turn that is not meant for `turnkit resume`."""
    if "ticket" in settings:
        return "A worker goes on with its turn."
    return (
        "Run its batch, or the program that began it, again." if "recoverable" in settings else None
    )


async def decide(
    tapes: tk.Tapes, given: str, decision: tk.Allow | tk.Deny | tk.Answer, by: str | None
) -> None:
    """Record a decision, and say what is left to do."""
    request = await find_request(tapes, given)
    asks = isinstance(request, tk.QuestionRequest)
    if isinstance(decision, tk.Allow if asks else tk.Answer):
        what = "is a question" if asks else "asks for approval"
        raise tk.UsageError(f"this request {what}: run {how_to_decide(request)}")
    await tapes.decide(request.id, decision, by=by or getpass.getuser())
    tape = await root_tape(tapes, request.tape)
    result = await last_result(tapes, tape)
    if result is None and (await tapes.info(tape)).holder:
        advice = "Its turn goes on."
    else:
        names = {each.tape for each in result.pending} if result else {tape}
        left = sum([len(await tapes.pending(name)) for name in names])
        more = f"{counted(left, 'more request')} to decide"
        if who := who_goes_on(await last_settings(tapes, tape)):
            advice = f"{more}." if left else who
        else:
            advice = f"{more}, then" if left else "Go on with"
            advice += f": {command_line('resume', tape)}"
    echo(safe(f"{verb(decision)}. {advice}"))
