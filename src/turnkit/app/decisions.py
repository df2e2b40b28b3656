"""What `approve`, `deny` and `answer` share."""

import getpass

import click

import turnkit as tk
from turnkit.app.display.text import counted, echo, safe, verb
from turnkit.app.store import command_line, find_request, last_result, last_turn, root_tape

by_option = click.option("--by", metavar="NAME", help="Who decides. By default, your login name.")


async def decide(
    tapes: tk.Tapes, given: str, decision: tk.Allow | tk.Deny | tk.Answer, by: str | None
) -> None:
    """Record a decision, and say what is left to do."""
    request = await find_request(tapes, given)
    await tapes.decide(request.id, decision, by=by or getpass.getuser())
    tape = await root_tape(tapes, request.tape)
    result = await last_result(tapes, tape)
    if result is None and (await tapes.info(tape)).holder:
        advice = "Its turn goes on."
    else:
        names = {each.tape for each in result.pending} if result else {tape}
        left = sum([len(await tapes.pending(name)) for name in names])
        more, started = f"{counted(left, 'more request')} to decide", await last_turn(tapes, tape)
        if started and "ticket" in started.settings:
            advice = f"{more}." if left else "A worker goes on with its turn."
        else:
            advice = f"{more}, then" if left else "Go on with"
            advice += f": {command_line('resume', tape)}"
    echo(safe(f"{verb(decision)}. {advice}"))
