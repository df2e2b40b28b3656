"""`turnkit resume`."""

from functools import partial
from typing import Any

import click

import turnkit as tk
from turnkit.app.agents import AgentSpec, open_agent
from turnkit.app.loop import asynchronous
from turnkit.app.store import find_turn, last_result
from turnkit.app.turns import Manner, conduct, turn_options


@click.command("resume")
@click.argument("tape")
@turn_options
@asynchronous
async def command(tape: str, store: str, **flags: Any) -> int:
    """Go on with a turn that waits or was cut off.

    Its agent, model, folder and policy come from the tape. A turn that has ended is not run again.
    """
    async with tk.Tapes(store) as tapes:
        tape, started = await find_turn(tapes, tape)
        spec = AgentSpec.recorded(started)
        async with open_agent(spec, tapes) as agent:
            if result := await last_result(tapes, tape):
                _check_tools(agent, result)
            return await conduct(partial(agent.resume, tape), spec.cwd, Manner(**flags))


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
                "this turn waits on a tool of the program that began it: "
                f"call agent.resume({result.tape!r}) there"
            )
