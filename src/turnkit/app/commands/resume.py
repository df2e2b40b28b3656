"""`turnkit resume`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import turnkit as tk
from turnkit.app.agents import folder_option, recorded
from turnkit.app.completion import tape_names
from turnkit.app.config import Config
from turnkit.app.loop import asynchronous
from turnkit.app.store import existing_tapes, find_turn, last_result
from turnkit.app.turns import Manner, conduct, turn_options


@click.command("resume")
@click.argument("tape", shell_complete=tape_names)
@folder_option("Where the turn's folder is now, if it has moved.")
@turn_options
@asynchronous
async def command(tape: str, folder: Path | None, config: Config, **how: Any) -> int:
    """Go on with a turn that waits or was cut off. One that has ended is not run again.

    Its model, folder, policy, sandbox and budget come from the tape, and the rest from the config.
    """
    async with existing_tapes(config.store) as tapes:
        tape, started = await find_turn(tapes, tape)
        choice = recorded(config, started, folder)
        async with choice.open(tapes) as agent:
            if choice.name not in config.agents and (result := await last_result(tapes, tape)):
                _check_tools(agent, result)
            resume = partial(agent.resume, tape, cwd=folder)
            return await conduct(resume, choice, Manner(**how, moved=folder is not None))


def _check_tools(agent: tk.Agent, result: tk.TurnResult[Any]) -> None:
    """Without a program's own tools, resuming its turn would use an approval up for nothing."""
    tools = agent.setup.tools
    for request in result.pending:
        if request.tape != result.tape:
            missing = not any(tool.kind == "delegate" for tool in tools.values())
        else:
            missing = (
                isinstance(request, tk.ApprovalRequest)
                and request.call.standing in ("trusted", "approval")
                and request.call.name not in tools
            )
        if missing:
            raise tk.UsageError(
                "this turn waits on a tool of the config or the program that began it: "
                f"give that --config, or call agent.resume({result.tape!r}) there"
            )
