"""`turnkit chat`."""

import sys
from typing import Any

import click

import turnkit as tk
from turnkit.app.agents import AgentFlags, agent_options
from turnkit.app.config import Config, config_option, open_agents
from turnkit.app.display.text import is_terminal
from turnkit.app.loop import asynchronous
from turnkit.app.store import existing_tapes
from turnkit.app.turns import Manner, limit_options, take_up, tape_options


@click.command("chat")
@agent_options
@tape_options
@limit_options
@config_option
@asynchronous
async def command(
    flags: AgentFlags, tape: str | None, again: bool, config: Config, **limits: Any
) -> None:
    """Talk with an agent, on one tape. Type /help there for its commands and keys."""
    if not all(map(is_terminal, (sys.stdin, sys.stdout, sys.stderr))):
        raise tk.UsageError('chat needs a terminal: in a script, use "turnkit run"')
    from turnkit.app.chat.conversation import Conversation

    manner = Manner(**limits, in_chat=True)
    async with (
        (existing_tapes if again else tk.Tapes)(config.store) as tapes,
        open_agents(config, (), tapes=tapes) as agents,
    ):
        tape, _, choice = await take_up(config, tapes, flags, tape, again)
        await Conversation(agents, flags, choice, tape, manner).hold()
