"""Which agent a command runs: from its flags, from the config or from a tape."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

import turnkit as tk
from turnkit.app.completion import agent_names, model_names, sandbox_names
from turnkit.app.config import EMBEDDED, AgentConfig, Config, open_agents
from turnkit.app.config.agents import BudgetConfig, Mode, PolicyConfig
from turnkit.app.config.root import providers
from turnkit.app.config.sections import unknown
from turnkit.app.display.text import dim, echo
from turnkit.tape.records import Started

_LISTED = f"{EMBEDDED}:"
"""Before a listed model's name, it names the embedded agent that `-m` makes of that model."""


@dataclass(frozen=True)
class AgentFlags:
    """What `agent_options` passes as `flags`."""

    agent: str | None = None
    model: str | None = None
    base_url: str | None = None
    folder: Path | None = None
    mode: Mode | None = None
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    sandbox: str | None = None
    trust_project: bool = False

    def overlay(self) -> AgentConfig:
        policy = PolicyConfig(self.mode, self.allow, (), self.deny)
        return AgentConfig(
            model=self.model,
            base_url=self.base_url,
            workspace=self.folder,
            policy=None if policy == PolicyConfig() else policy,
            sandbox=self.sandbox,
            trust_project=self.trust_project or None,
        )


def folder_option(help: str) -> Callable[[Any], Any]:
    kind = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
    return click.option("-C", "folder", metavar="DIR", type=kind, help=help)


_OPTIONS = (
    click.option(
        "-a",
        "--agent",
        metavar="AGENT",
        shell_complete=agent_names,
        help="One of the config's, or claude, codex, opencode or embedded. By default, the tape's,"
        " TURNKIT_AGENT, the config's or the first that is ready.",
    ),
    click.option(
        "-m",
        "--model",
        metavar="MODEL",
        shell_complete=model_names,
        help="With -a, that agent's model. Alone, the embedded agent's, such as openai:gpt-5.",
    ),
    click.option("--base-url", metavar="URL", help="Where the embedded agent's model is served."),
    folder_option("The folder to work in. By default, the tape's, the agent's or this one."),
    click.option(
        "--mode",
        type=click.Choice(get_args(Mode), case_sensitive=False),
        help="plan only reads; ask (the default) asks for more; edit also edits; full runs all.",
    ),
    click.option("--allow", metavar="RULE", multiple=True, help="Run unasked: 'shell(pytest *)'."),
    click.option("--deny", metavar="RULE", multiple=True, help="Never run: 'shell(git push *)'."),
    click.option(
        "--sandbox",
        metavar="NAME",
        shell_complete=sandbox_names,
        help="Confine the agent: nono, read-only or git.",
    ),
    click.option(
        "--trust-project", is_flag=True, help="Let a CLI load the repository's own settings."
    ),
)


def agent_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags that choose and shape an agent, and pass them together as `flags`."""

    @wraps(command)
    def gathered(*args: Any, **given: Any) -> Any:
        flags = AgentFlags(**{field.name: given.pop(field.name) for field in fields(AgentFlags)})
        flags.overlay()  # Raises for a malformed rule, before anything is opened.
        return command(*args, flags=flags, **given)

    decorated: Callable[..., Any] = gathered
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


@dataclass(frozen=True)
class Choice:
    """An agent that is not yet made. Without a name, it goes by its model's."""

    config: Config
    name: str
    spec: AgentConfig

    @property
    def cwd(self) -> str:
        return os.path.realpath(self.config.first_of(self.spec).workspace or os.curdir)

    @property
    def turn_options(self) -> dict[str, Any]:
        return self.config.turn_options(self.spec)

    @asynccontextmanager
    async def open(
        self, tapes: "tk.Tapes", *, warm: bool = False, concurrency_limit: int | None = None
    ) -> AsyncIterator["tk.Agent"]:
        """Leaving the block ends the agent's turns and processes."""
        async with open_agents(
            self.config, (), tapes=tapes, warm=warm, concurrency_limit=concurrency_limit
        ) as agents:
            yield agents.make(self.name, self.spec)


async def choose(config: Config, flags: AgentFlags, last: Started | None = None) -> Choice:
    """The agent for a new turn, on a tape whose last turn began as `last`."""
    name, spec = await _base(config, flags, last)
    if flags.base_url and spec.kind != "embedded":
        raise tk.UsageError(f"--base-url is for the embedded agent: {name} has its own address")
    alone = None if flags.agent or spec.kind != "embedded" else flags.model
    if alone and not config.can_place(alone, flags.base_url or spec.base_url):
        raise tk.UsageError(
            f"{unknown('model', alone, (each.name for each in config.models))}. -m alone takes "
            f"VENDOR:NAME or --base-url. For a CLI's model, add its agent: -a claude -m {alone}"
        )
    has_own = config.first_of(spec).workspace is not None
    if last and not flags.folder and spec.kind != "remote" and (name == last.agent or not has_own):
        spec |= AgentConfig(workspace=_folder_of(last))
    confined = last and last.settings.get("sandbox")
    if confined and spec.kind != "remote" and config.first_of(spec).sandbox is None:
        spec |= AgentConfig(sandbox=confined)  # Forgetting a flag must not lift the boundary.
    if flags.sandbox:
        _check_delegates(config, spec, tk.Sandbox.of(flags.sandbox))
    return Choice(config, name, spec | flags.overlay())


def _folder_of(started: Started) -> Path:
    if not (folder := Path(started.settings["cwd"])).is_dir():
        raise tk.UsageError(f"the tape's folder, {folder}, is gone: say where it is with -C DIR")
    return folder


def _check_delegates(config: Config, spec: AgentConfig, sandbox: "tk.Sandbox") -> None:
    """A delegate takes its caller's sandbox only if it has none. Replacing one could widen it."""
    for name, delegate in config.delegates_of(spec):
        own = delegate.sandbox is not None and tk.Sandbox.of(delegate.sandbox) != sandbox
        if own or delegate.kind == "remote":
            why = "has another sandbox" if own else "is remote"
            raise tk.UsageError(
                f"--sandbox cannot bind the delegate {name}, which {why}: "
                "give each agent its sandbox in the config"
            )


async def _base(config: Config, flags: AgentFlags, last: Started | None) -> tuple[str, AgentConfig]:
    name = flags.agent.strip().lower() if flags.agent else None
    if flags.model or flags.base_url:
        name = name or EMBEDDED
    elif last and name is None and (spec := _configured(config, last)):
        return last.agent, _with_model(config, spec, last)
    elif last and (provider := last.settings.get("provider")) in providers():
        its_own = name == provider and name not in config.agents
        if name is None or its_own:
            return last.agent, _with_model(config, AgentConfig(provider), last)
    if (name := name or default_name(config)) is None:
        name = await _first_ready()
        echo(dim(f"Using {name}, the first agent that is ready."), err=True)
    if name in config.agents:
        return name, config.agents[name]
    if name not in providers():
        raise tk.UsageError(unknown("agent", name, {*config.agents, *providers()}))
    if name != EMBEDDED:
        return name, AgentConfig(name)
    listed = any(model.name == flags.model for model in config.models)
    return f"{_LISTED}{flags.model}" if listed else "", AgentConfig(EMBEDDED)


def default_name(config: Config) -> str | None:
    return os.environ.get("TURNKIT_AGENT", "").strip().lower() or config.agent


async def _first_ready() -> str:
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


def recorded(config: Config, started: Started, folder: Path | None = None) -> Choice:
    """The agent that began a turn: the config's of that name, under what the tape records."""
    settings, spec = started.settings, _configured(config, started)
    if spec is None and settings.get("provider") not in providers():
        raise tk.UsageError(
            f"this turn's agent, {started.agent}, is not in the config: "
            "give its --config, or resume it from the program that began it"
        )
    spec = spec or AgentConfig(settings["provider"])
    if spec.kind != "remote":
        spec |= AgentConfig(workspace=folder or _folder_of(started))
    if budget := settings.get("budget"):  # It may have come from flags.
        spec |= AgentConfig(budget=msgspec.convert(budget, BudgetConfig, from_attributes=True))
    confined, own = settings.get("sandbox"), config.first_of(spec).sandbox
    if confined and not (own and tk.Sandbox.of(own) == tk.Sandbox.of(confined)):
        spec |= AgentConfig(sandbox=confined)  # Else a chain's agents each keep their own.
    if spec.kind in ("embedded", "cli"):  # A chain's record is of its first agent alone.
        rules = {key: tuple(settings["policy"][key]) for key in ("allow", "ask", "deny")}
        policy = PolicyConfig(settings["policy"]["mode"], **rules)
        top = AgentConfig(policy=policy, trust_project=settings.get("trust_project") or None)
        spec |= top
    return Choice(config, started.agent, _with_model(config, spec, started))


def _configured(config: Config, started: Started) -> AgentConfig | None:
    """A program may have used the same name for an agent of another kind."""
    if (spec := config.agents.get(started.agent)) is None:
        return None
    provider = started.settings.get("provider", "")
    match spec.kind:
        case "fallback":
            same = "fallback" in started.settings
        case "remote":
            same = provider.startswith("a2a:")
        case _:
            same = provider == (spec.provider or EMBEDDED)
    return spec if same else None


def _with_model(config: Config, spec: AgentConfig, started: Started) -> AgentConfig:
    """A tape has a model's own name and address. Its key and settings are in the config."""
    model, url = started.settings.get("model"), started.settings.get("base_url")
    wanted = spec.model or started.agent.removeprefix(_LISTED)
    for listed in sorted(config.models, key=lambda each: each.name != wanted) if url else ():
        here = (
            listed.base_url.partition("?")[0] == url if listed.base_url else listed.name == wanted
        )
        if listed.model == model and here:
            fixed = listed.base_url or listed.api_key
            return spec | AgentConfig(model=listed.name, base_url=None if fixed else url)
    return spec | AgentConfig(model=model, base_url=url)
