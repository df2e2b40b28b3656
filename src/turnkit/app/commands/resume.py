"""`turnkit resume`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from turnkit.app.agents import folder_option, recorded
from turnkit.app.completion import tape_names
from turnkit.app.config import Config
from turnkit.app.loop import asynchronous
from turnkit.app.store import existing_tapes, find_turn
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
            resume = partial(agent.resume, tape, cwd=folder)
            return await conduct(resume, choice, Manner(**how, moved=folder is not None))
