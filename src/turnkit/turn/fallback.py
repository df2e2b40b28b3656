"""Agents that stand in for each other."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

from turnkit.core.errors import NotInstalled, NotLoggedIn, QuotaExceeded, UsageError
from turnkit.core.events import Notice
from turnkit.turn.agent import Agent
from turnkit.turn.options import Demand
from turnkit.turn.turn import Turn


class Fallback(Agent):
    """When one agent is out of quota, not logged in or not installed, the next takes the turn on.

    It is one turn on one tape, in the first agent's folder. Each agent brings its own tools and
    hooks, and the first one's policy binds them all, beside their own.
    """

    def __init__(self, *agents: Agent, name: str | None = None) -> None:
        if not agents or not all(isinstance(agent, Agent) for agent in agents):
            raise UsageError("tk.Fallback takes agents, such as tk.Fallback(claude, kit.agent)")
        first = agents[0]
        for agent in agents:
            if isinstance(agent, Fallback):
                raise UsageError("a tk.Fallback cannot hold another: pass *its.agents instead")
            if not first.tapes.shares_store(agent.tapes):
                raise UsageError(f"{first.name} and {agent.name} must be given the same store=")
        for before, agent in combinations(agents, 2):
            if before.setup.sandbox:
                require_sandbox(agent, f"stands in for {before.name}, which is confined")
        super().__init__(name or "|".join(a.name for a in agents), first.tapes, first.setup)
        self.agents = agents

    def check(self, demand: Demand) -> None:
        missing = []
        for agent in self.agents:
            try:
                agent.check(demand)
            except NotInstalled as error:
                missing.append(error)
        if len(missing) == len(self.agents):
            raise missing[0]

    def settings(self) -> dict[str, Any]:
        return {"fallback": [agent.settings() for agent in self.agents]}

    def keys(self, cwd: str) -> Iterable[str]:
        return [key for agent in self.agents for key in agent.keys(cwd)]

    def secrets(self) -> Iterable[str]:
        return [secret for agent in self.agents for secret in agent.secrets()]

    async def rest(self) -> None:
        for agent in self.agents:
            await agent.rest()

    async def drive(self, turn: Turn) -> None:
        for agent in self.agents:  # So that closing its kit or runtime stops the turn.
            agent.turns[turn] = turn.agent.turns[turn]
        try:
            await self._drive(turn)
        finally:
            for agent in self.agents:
                agent.turns.pop(turn, None)

    async def _drive(self, turn: Turn) -> None:
        # A resumed turn goes back to the agent that had it.
        *earlier, last = self.agents[turn.ledger.fallbacks :] or self.agents[-1:]
        turn.gate.also(self.setup.policy)
        for agent in earlier:
            turn.setup = agent.setup
            try:
                return await agent.drive(turn)
            except (NotInstalled, NotLoggedIn, QuotaExceeded) as error:
                turn.outlet.restart()
                if turn.used_boundary:
                    turn.used_boundary.watched = None
                await turn.note(Notice("fallback", f"{error}; the next agent takes over"))
        turn.setup = last.setup
        return await last.drive(turn)


def members_of(agent: Agent) -> tuple[Agent, ...]:
    """The agents that may run its turn."""
    return agent.agents if isinstance(agent, Fallback) else (agent,)


def require_sandbox(agent: Agent, role: str) -> None:
    """For one that takes on a confined agent's work. A remote one runs nothing on this machine."""
    for each in members_of(agent):
        if each.setup.sandbox is None and not each.provider.startswith("a2a:"):
            from turnkit.process.sandboxes import SandboxError

            raise SandboxError(f"{each.name} {role}, but has no sandbox: give it sandbox= too")
