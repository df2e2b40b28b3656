"""The options of an agent and of a turn, each declared once, and their checks."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypedDict

from turnkit.core.errors import UsageError
from turnkit.core.events import Sink
from turnkit.core.interactions import Defer, Interactions
from turnkit.core.messages import Attachment, ToolSpec
from turnkit.core.schema import Shape
from turnkit.policy import Policy
from turnkit.turn.budget import Budget
from turnkit.turn.context import Context
from turnkit.turn.hooks import Hooks, PluginManager
from turnkit.turn.mcp import McpServer, mcp_servers
from turnkit.turn.tools import Tool, toolset

if TYPE_CHECKING:
    from turnkit.process.sandboxes import Sandbox

TURN_TIMEOUT = 30 * 60.0
"""Seconds for a turn, from when it holds its slot and its lease."""
INTERACTION_TIMEOUT = 10 * 60.0
"""Seconds for a handler to reply to one request."""

SANDBOX_ACCESS = "sandbox_access"
"""The name of the call in a request to widen the sandbox."""

NEEDS_STORE = 'deferring needs a store that was chosen explicitly, such as store="sqlite:///t.db"'

Folder = str | os.PathLike[str]


class AgentOptions(TypedDict, total=False):
    """What every kind of agent takes."""

    name: str
    instructions: str | None
    tools: Iterable[Tool | Callable[..., Any]]
    mcp_servers: Mapping[str, McpServer | Mapping[str, Any]]
    hooks: Hooks | Iterable[Hooks] | None
    policy: Policy | None
    sandbox: "Sandbox | str | Mapping[str, Any] | None"
    env: Mapping[str, str | None] | None
    keep_processes: bool


class ResumeOptions(TypedDict, total=False):
    """What `resume` takes, besides `output`."""

    sink: Sink | None
    interactions: Interactions | None
    id: str | None
    deps: Any
    caller: str | None
    cwd: Folder | None
    budget: Budget | None
    timeout: float
    interaction_timeout: float


class TurnOptions(ResumeOptions, total=False):
    """What `run`, `stream` and `start` take, besides `output`."""

    tape: str | None
    recoverable: bool


@dataclass(frozen=True, slots=True)
class Setup:
    """An agent's options, checked."""

    cwd: str
    instructions: str
    tools: dict[str, Tool]
    mcp_servers: dict[str, McpServer]
    hooks: Hooks
    policy: Policy
    sandbox: "Sandbox | None"
    env: dict[str, str | None]
    keep_processes: bool
    hooked: bool
    """False where there are no hooks, so that a step need not make contexts for them."""

    @property
    def guarded(self) -> bool:
        """Whether a hook can refuse calls or hide secrets."""
        return _guards(self.hooks)

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self.tools.values() if tool.listed)

    async def with_current_tools(self, context: Context[Any]) -> "Setup":
        found = {tool.spec.name: tool for tool in await self.hooks.current_tools(context)}
        return replace(self, tools=found | self.tools) if found else self

    async def all_instructions(self, context: Context[Any]) -> str:
        """The caller's instructions, then the hooks' fragments."""
        fragments = await self.hooks.instructions(context)
        return "\n\n".join(filter(None, (self.instructions, fragments)))

    @classmethod
    def of(cls, cwd: Folder, options: AgentOptions) -> "Setup":
        hooks = options.get("hooks") or Hooks()
        if not isinstance(hooks, Hooks):
            hooks = PluginManager(hooks)
        policy = options.get("policy") or Policy()
        if not isinstance(policy, Policy):
            raise UsageError('policy must be a tk.Policy, such as tk.Policy("edit")')
        env = dict(options.get("env") or {})
        for name, value in env.items():
            if not isinstance(value, str | None):
                raise UsageError(f"env[{name!r}] must be a string, or None to leave it out")
        return cls(
            cwd=folder(cwd),
            instructions=options.get("instructions") or "",
            tools=toolset(options.get("tools") or (), hooks.tools()),
            mcp_servers=mcp_servers(options.get("mcp_servers") or {}),
            hooks=hooks,
            hooked=type(hooks) is not Hooks,
            policy=policy,
            sandbox=_sandbox(options.get("sandbox")),
            env=env,
            keep_processes=options.get("keep_processes", True),
        )


@dataclass(frozen=True, slots=True)
class Demand:
    """What one turn needs of its agent."""

    cwd: str
    output: Shape[Any] | None = None
    caps_cost: bool = False
    attachments: tuple[Attachment, ...] = ()
    resuming: bool = False
    """A failure would then end work that is under way, so check all that can be checked."""


def _guards(hooks: Hooks) -> bool:
    if isinstance(hooks, PluginManager):
        return any(map(_guards, hooks.plugins))
    kind = type(hooks)
    return kind.before_call is not Hooks.before_call or kind.secrets is not Hooks.secrets


def _sandbox(given: "Sandbox | str | Mapping[str, Any] | None") -> "Sandbox | None":
    if given is None:
        return None
    from turnkit.process.sandboxes import Sandbox

    return Sandbox.of(given)


def folder(path: Folder) -> str:
    resolved = os.path.realpath(os.path.expanduser(path))
    if not os.path.isdir(resolved):
        raise UsageError(f"the folder {os.fspath(path)!r} does not exist")
    return resolved


def check_names(options: Iterable[str], known: Iterable[str]) -> None:
    """A misspelt `policy=` that was silently ignored would fail open."""
    for name in options:
        if name not in known:
            from difflib import get_close_matches

            near = get_close_matches(name, list(known), n=1)
            raise UsageError(f"unknown option {name!r}" + (f": try {near[0]!r}" if near else ""))


def check_turn_options(options: TurnOptions, may_defer: bool) -> None:
    check_names(options, TurnOptions.__optional_keys__)
    for name in ("timeout", "interaction_timeout"):
        seconds = options.get(name, 1)
        if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
            raise UsageError(f"{name} must be a number of seconds above zero, not {seconds!r}")
    for name in ("tape", "id"):
        if (value := options.get(name)) is not None and not (isinstance(value, str) and value):
            raise UsageError(f"{name} must be a string that is not empty, not {value!r}")
    if (sink := options.get("sink")) is not None and not callable(sink):
        raise UsageError("sink must be an async function that takes an event")
    if not isinstance(options.get("budget"), Budget | None):
        raise UsageError("budget must be a tk.Budget, such as tk.Budget(cost=2.50)")
    handler = options.get("interactions")
    if isinstance(handler, Defer):
        if not may_defer:
            raise UsageError(NEEDS_STORE)
    elif isinstance(handler, type) or not (
        handler is None or callable(handler) or hasattr(handler, "approve")
    ):
        raise UsageError("interactions must be a handler, an async function or tk.Defer()")
