"""The one place where the command makes an agent."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import turnkit as tk
from turnkit.tape.records import Started

EMBEDDED = "embedded"


@dataclass(frozen=True)
class AgentSpec:
    """An agent as data, whether it came from flags or from a tape."""

    provider: str
    model: str | None = None
    base_url: str | None = None
    cwd: str = "."
    policy: tk.Policy = field(default_factory=tk.Policy)
    trust_project: bool = False
    name: str | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    api_key: str | None = field(default=None, repr=False)

    @classmethod
    def recorded(cls, started: Started) -> Self:
        """The agent that began a turn, from its `turn_started` entry."""
        settings = started.settings
        if "provider" not in settings:
            raise tk.UsageError("this turn's agent exists only in the program that began it")
        return cls(
            settings["provider"],
            settings.get("model"),
            settings.get("base_url"),
            settings["cwd"],
            tk.Policy(**settings["policy"]),
            settings.get("trust_project", False),
            started.agent,
        )


@asynccontextmanager
async def open_agent(spec: AgentSpec, tapes: tk.Tapes) -> AsyncIterator[tk.Agent]:
    """Leaving the block ends the agent's turns and processes."""
    shared: dict[str, Any] = {"cwd": spec.cwd, "policy": spec.policy, "env": spec.env}
    if spec.name:
        shared["name"] = spec.name
    if spec.provider == EMBEDDED:
        from turnkit.plugins import Workspace
        from turnkit.plugins.planner import Planner

        async with tk.build(
            spec.model,
            base_url=spec.base_url,
            api_key=spec.api_key,
            store=tapes,
            hooks=[Workspace(), Planner()],
            **shared,
        ) as kit:
            yield kit.agent
        return
    if spec.provider not in (known := [*tk.Runtime.providers(), EMBEDDED]):
        raise tk.UsageError(f"unknown agent {spec.provider!r}: choose from {', '.join(known)}")
    if spec.base_url:
        raise tk.UsageError(
            f"--base-url is for the embedded agent: {spec.provider} has its own setting for that"
        )
    async with tk.Runtime(store=tapes, warm=False) as runtime:
        yield runtime.agent(
            spec.provider, model=spec.model, trust_project=spec.trust_project, **shared
        )


async def first_ready() -> str:
    """The first CLI that is installed and logged in, or else the embedded agent on `AI_MODEL`."""
    async with tk.Runtime() as runtime:
        for provider in runtime.providers():
            if (await runtime.readiness(provider)).ready:
                return provider
    if os.environ.get("AI_MODEL"):
        return EMBEDDED
    raise tk.NotInstalled(
        'no agent is ready: see "turnkit doctor", or name a model, as in -m openai:gpt-5'
    )
