"""`turnkit run`."""

import sys
from functools import partial
from typing import Any

import click

import turnkit as tk
from turnkit.app.agents import AgentFlags, agent_options
from turnkit.app.config import Config
from turnkit.app.display.text import dim, echo
from turnkit.app.loop import asynchronous
from turnkit.app.store import command_line, existing_tapes
from turnkit.app.turns import Manner, conduct, take_up, tape_options, turn_options
from turnkit.core.messages import MAX_PROMPT_BYTES, user_message


def _prompt(ctx: click.Context, parameter: click.Parameter, words: tuple[str, ...]) -> str:
    """Read before the event loop starts, so that Ctrl-C acts while stdin is silent."""
    ctx.meta["stdin_spent"] = words == ("-",)
    if words != ("-",) or ctx.resilient_parsing:
        return " ".join(words or ())
    data = sys.stdin.buffer.read(MAX_PROMPT_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_PROMPT_BYTES:
        raise tk.UsageError(f"the prompt is over the limit of {MAX_PROMPT_BYTES:,} bytes")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n")
    except UnicodeDecodeError as error:
        raise tk.UsageError(f"the prompt is not UTF-8 (at byte {error.start})") from None


@click.command("run")
@click.argument("prompt", nargs=-1, required=True, metavar="PROMPT|-", callback=_prompt)
@agent_options
@tape_options
@turn_options
@asynchronous
async def command(
    prompt: str, flags: AgentFlags, tape: str | None, again: bool, config: Config, **how: Any
) -> int:
    """Run one turn of an agent. With - for PROMPT, read it from stdin.

    Exit status: 0 completed, 1 failed, 2 wrong usage, 3 waiting, 124 timed out, 130 interrupted.
    """
    user_message(prompt)
    manner = Manner(**how, stdin_spent=click.get_current_context().meta["stdin_spent"])
    async with (existing_tapes if again else tk.Tapes)(config.store) as tapes:
        tape, last, choice = await take_up(config, tapes, flags, tape, again)
        if tape and last and (await tapes.info(tape)).holder:
            echo(dim("Another turn holds this tape. This one begins when it is free."), err=True)
        try:
            async with choice.open(tapes) as agent:
                return await conduct(partial(agent.run, prompt, tape=tape), choice, manner)
        except tk.TapeWaiting:
            resume, cancel = (command_line(verb, tape or "") for verb in ("resume", "cancel"))
            raise tk.TapeWaiting(
                f'the tape\'s last turn waits: run "{resume}" or "{cancel}"'
            ) from None
