"""`[agents.NAME]`, `[[models]]` and `[[plugins]]`."""

from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, Self

from msgspec import field
from msgspec.structs import replace

import turnkit as tk
from turnkit.app.config.sections import (
    Count,
    Mistake,
    Option,
    Program,
    Seconds,
    Secret,
    Section,
    Text,
    unknown,
)

EMBEDDED = "embedded"

Mode = Literal["plan", "ask", "edit", "full"]
Kind = Literal["embedded", "cli", "remote", "fallback"]


class ModelConfig(Section, frozen=True):
    name: Text
    model: Text
    base_url: Text | None = None
    api_key: Secret | None = None
    wire: Literal["completions", "responses", "messages"] | None = None
    context_window: Count | None = None
    fallbacks: tuple[Text, ...] = ()
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: Count | None = None
    reasoning_effort: Text | None = None
    extra_body: dict[str, Any] = field(default_factory=dict)
    extra_headers: dict[str, str | Secret] = field(default_factory=dict)


class PluginConfig(Section, frozen=True):
    name: Text
    use: Text | None = None
    """The plugin, if `name` only labels one of several uses of it."""
    options: dict[str, Option] = field(default_factory=dict)


class PolicyConfig(Section, frozen=True):
    mode: Mode | None = None
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.make()

    def make(self) -> "tk.Policy":
        return tk.Policy(self.mode or "ask", allow=self.allow, ask=self.ask, deny=self.deny)

    def __or__(self, top: "PolicyConfig") -> "PolicyConfig":
        rules = self.allow + top.allow, self.ask + top.ask, self.deny + top.deny
        return PolicyConfig(top.mode or self.mode, *rules)


class BudgetConfig(Section, frozen=True):
    tokens: int | None = None
    cost: float | None = None
    tool_calls: int | None = None
    name: Text | None = None

    def __post_init__(self) -> None:
        self.make()

    def make(self) -> "tk.Budget":
        return tk.Budget(
            tokens=self.tokens, cost=self.cost, tool_calls=self.tool_calls, name=self.name
        )


_EVERY = {"description", "budget", "timeout"}
_PLACE = {"workspace", "instructions", "policy", "sandbox", "env"}
_LOCAL = _EVERY | _PLACE | {"provider", "model", "plugins", "delegates"}
_KEYS: dict[Kind, tuple[str, set[str]]] = {
    "embedded": ("the embedded agent", _LOCAL | {"base_url", "max_steps"}),
    "cli": ("a CLI", _LOCAL | {"executable", "trust_project"}),
    "remote": ("a remote agent", _EVERY | {"url", "token", "plugins"}),
    "fallback": ("a fallback chain", _EVERY | _PLACE | {"fallback"}),
}


class AgentConfig(Section, frozen=True):
    """An agent as data, whether it came from the file, from flags or from a tape."""

    provider: Text | None = None
    model: Text | None = None
    base_url: Text | None = None
    url: Text | None = None
    token: Secret | None = None
    fallback: tuple[Text, ...] | None = None
    description: Text | None = None
    workspace: Path | None = None
    instructions: str | None = None
    policy: PolicyConfig | None = None
    sandbox: str | dict[str, Any] | None = None
    budget: BudgetConfig | None = None
    timeout: Seconds | None = None
    env: dict[str, str | Secret] | None = None
    plugins: tuple[Text, ...] | None = None
    delegates: tuple[Text, ...] | None = None
    max_steps: Count | None = None
    executable: Program | None = None
    trust_project: bool | None = None

    @property
    def kind(self) -> Kind:
        if self.fallback is not None:
            return "fallback"
        if self.url is not None:
            return "remote"
        return "embedded" if self.provider in (None, EMBEDDED) else "cli"

    @property
    def summary(self) -> str:
        """A few words for a list of agents."""
        if self.description or self.kind == "remote":
            return self.description or "remote"
        return ", then ".join(self.fallback or ()) or " ".join(
            filter(None, (self.provider, self.model))
        )

    @property
    def given(self) -> dict[str, Any]:
        values = {key: getattr(self, key) for key in self.__struct_fields__}
        return {key: value for key, value in values.items() if value is not None}

    def check(self) -> None:
        """A policy or a sandbox that was silently ignored would fail open."""
        words, keys = _KEYS[self.kind]
        for key in self.given:
            if key not in keys:
                raise Mistake("", f"{words} takes no {key}")
        if self.fallback == ():
            raise Mistake(".fallback", "name at least one agent")
        if self.sandbox is not None:
            _check_sandbox(self.sandbox)

    def __or__(self, top: "AgentConfig") -> Self:
        """This agent with what `top` sets. Rules and variables add up, and the rest replace."""
        changes = top.given
        for key in ("policy", "env"):
            if key in changes and (own := getattr(self, key)) is not None:
                changes[key] = own | changes[key]
        if self.kind == "remote":  # It works in a folder of its own.
            changes.pop("workspace", None)
        return replace(self, **changes)

    def under(self, above: "AgentConfig") -> Self:
        """This agent as it works for another, with that one's folder and sandbox by default."""
        if self.kind in ("remote", "fallback"):  # A chain passes `above` on to its agents.
            return self
        sandbox = above.sandbox if self.sandbox is None else self.sandbox
        return replace(self, workspace=self.workspace or above.workspace, sandbox=sandbox)

    @property
    def for_members(self) -> "AgentConfig":
        """What a fallback chain lays over each of its agents."""
        return AgentConfig(**{key: value for key, value in self.given.items() if key in _PLACE})


def _check_sandbox(sandbox: str | dict[str, Any]) -> None:
    if isinstance(sandbox, dict):
        known = {each.name for each in fields(tk.Sandbox)}
        if strays := sandbox.keys() - known:
            raise Mistake(".sandbox", unknown("key", min(strays), known))
    try:
        tk.Sandbox.of(sandbox)
    except tk.UsageError as error:
        raise Mistake(".sandbox", str(error)) from None
