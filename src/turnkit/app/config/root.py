"""The whole config, and the checks between its tables."""

import os
import re
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import field

import turnkit as tk
from turnkit.app.config.agents import EMBEDDED, AgentConfig, ModelConfig, PluginConfig
from turnkit.app.config.cron import CronConfig
from turnkit.app.config.sections import Count, Mistake, Secret, Section, Text, unknown
from turnkit.app.config.server import ServerConfig
from turnkit.app.config.temporal import TemporalConfig

if TYPE_CHECKING:
    from turnkit.fleet.schedules import Schedule

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,47}")


class TapeConfig(Section, frozen=True):
    store: Text | Secret | None = None


class Tables(Section, frozen=True):
    """What the file holds."""

    agent: Text | None = None
    concurrency_limit: Count | None = None
    models: tuple[ModelConfig, ...] = ()
    agents: dict[str, AgentConfig] = field(default_factory=dict)
    plugins: tuple[PluginConfig, ...] = ()
    tape: TapeConfig = TapeConfig()
    server: ServerConfig = ServerConfig()
    cron: tuple[CronConfig, ...] = ()
    temporal: TemporalConfig | None = None

    def check(self) -> None:
        for key in ("models", "plugins", "cron"):
            names = [each.name for each in getattr(self, key)]
            if len(set(names)) < len(names):
                raise Mistake(key, f"two have the name {max(names, key=names.count)!r}")
        for name, agent in self.agents.items():
            try:
                self._check_agent(name, agent)
            except Mistake as mistake:
                raise Mistake(f"agents.{name}{mistake.key}", mistake.problem) from None
        self._check_names("agent", [self.agent] if self.agent else [])
        for number, job in enumerate(self.cron, 1):
            self._check_names(f"cron[{number}].agent", [job.agent])
        needs = {n: (a.fallback or ()) + (a.delegates or ()) for n, a in self.agents.items()}
        _check_no_circle("agents", needs)
        labels = {model.name for model in self.models}
        _check_no_circle("models", {m.name: labels & {*m.fallbacks} for m in self.models})

    def _check_agent(self, name: str, agent: AgentConfig) -> None:
        if not _NAME.fullmatch(name):  # It becomes part of a tool's name and of a URL.
            raise Mistake("", 'a name has up to 48 small letters, digits, "_" and "-"')
        agent.check()
        if agent.kind == "cli" and agent.provider not in (known := providers()):
            raise Mistake(".provider", unknown("provider", agent.provider or "", known))
        self._check_names(".fallback", agent.fallback or ())
        for member in agent.fallback or ():
            if self.agents[member].fallback:
                raise Mistake(".fallback", f"{member!r} is a chain too: list its agents here")
        self._check_names(".delegates", agent.delegates or ())

    def _check_names(self, key: str, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.agents:
                raise Mistake(key, unknown("agent", name, self.agents))


class Config(Tables, frozen=True):
    """The file's tables, with where they came from and the store that is in force."""

    path: Path | None = None
    store: str = "memory://"

    def __repr__(self) -> str:  # The store's URL may hold a password.
        return f"Config({self.path})"

    def named(self, name: str) -> AgentConfig:
        if name not in self.agents:
            where = f"in {self.path}" if self.path else 'and no config (see "turnkit init")'
            raise tk.UsageError(f"{unknown('agent', name, self.agents)}, {where}")
        return self.agents[name]

    def can_place(self, model: str, base_url: str | None) -> bool:
        """Whether anything says where a model of this name is served."""
        listed = any(each.name == model for each in self.models)
        return bool(listed or ":" in model or base_url or os.environ.get("AI_API_BASE"))

    def first_of(self, agent: AgentConfig) -> AgentConfig:
        """The agent itself or, for a chain, the one that is tried first."""
        return self.named(agent.fallback[0]) | agent.for_members if agent.fallback else agent

    def delegates_of(self, agent: AgentConfig) -> Iterator[tuple[str, AgentConfig]]:
        """Each agent that it may give a task to, at any depth. A chain stands for its agents."""
        waiting, seen = [agent], set[str]()
        while waiting:
            above = waiting.pop()
            waiting += map(self.named, above.fallback or ())
            for name in sorted({*(above.delegates or ())} - seen):
                seen.add(name)
                waiting.append(spec := self.named(name))
                for each in spec.fallback or (name,):
                    yield each, self.named(each) | spec.for_members

    def schedules_of(self, agent: str) -> "list[Schedule]":
        return [job.make() for job in self.cron if job.agent == agent]

    def turn_options(self, agent: str | AgentConfig) -> dict[str, Any]:
        """The `budget` and `timeout` that an agent sets, as keywords for `run` or `a2a.app`."""
        agent = self.named(agent) if isinstance(agent, str) else agent
        options = {"budget": agent.budget and agent.budget.make(), "timeout": agent.timeout}
        first = self.turn_options(agent.fallback[0]) if agent.fallback else {}
        return first | {key: value for key, value in options.items() if value is not None}


def providers() -> list[str]:
    return [*tk.Runtime.providers(), EMBEDDED]


def _check_no_circle(key: str, needs: dict[str, Any]) -> None:
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        raise Mistake(key, f"these name each other: {' → '.join(error.args[1])}") from None
