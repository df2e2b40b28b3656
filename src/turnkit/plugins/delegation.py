"""The plugin that lets an agent give tasks to others."""

from collections.abc import Mapping

from turnkit.core.errors import UsageError
from turnkit.turn.agent import Agent
from turnkit.turn.hooks import Hooks
from turnkit.turn.tools import Tool


class Delegation(Hooks):
    """Gives a tool `ask_NAME` for each agent. `descriptions` tell the model what each is for."""

    def __init__(
        self, agents: Mapping[str, Agent], descriptions: Mapping[str, str] | None = None
    ) -> None:
        descriptions = descriptions or {}
        if strays := descriptions.keys() - agents.keys():
            raise UsageError(f"descriptions has {min(strays)!r}, which is none of {list(agents)}")
        self._tools = [
            agent.as_tool(f"ask_{name}", descriptions.get(name, f"Give the agent {name} a task."))
            for name, agent in agents.items()
        ]

    def tools(self) -> list[Tool]:
        return self._tools
