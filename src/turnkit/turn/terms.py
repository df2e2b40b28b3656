"""The terms on which a turn began: kept in its first entry, and binding on whoever resumes it."""

from typing import TYPE_CHECKING, Any, cast

import msgspec

from turnkit.core.interactions import Defer
from turnkit.tape.records import Started
from turnkit.turn.budget import Budget
from turnkit.turn.options import TurnOptions
from turnkit.turn.output import Expected

if TYPE_CHECKING:
    from turnkit.turn.agent import Agent
    from turnkit.turn.turn import Turn

_TIMEOUTS = ("timeout", "interaction_timeout")


def settings_of(turn: "Turn", digest: str | None, ticket: str | None) -> dict[str, Any]:
    setup, options = turn.setup, turn.options
    handler = options.get("interactions")
    settings = {
        **turn.agent.settings(),
        "cwd": turn.cwd,
        "policy": setup.policy.to_dict(),
        "sandbox": setup.sandbox and setup.sandbox.to_dict(),
        "defer": handler if isinstance(handler, Defer) else None,
        "guarded": setup.guarded or None,
        "caller": options.get("caller"),
        "budget": options.get("budget"),
        "output": turn.expected and turn.expected.name,
        "parent": turn.parent and turn.parent.tape,
        "digest": digest,
        "recoverable": None if options.get("recoverable", True) else False,
    }
    if ticket:
        settings |= {name: options.get(name) for name in _TIMEOUTS} | {"ticket": ticket}
    return {name: value for name, value in settings.items() if value is not None}


def restored_options(settings: dict[str, Any], given: TurnOptions) -> TurnOptions:
    """The options that the turn began with, under those that its resumer gives."""
    plain = msgspec.to_builtins(settings)
    options = {
        "interactions": msgspec.convert(plain.get("defer"), Defer | None),
        "budget": msgspec.convert(plain.get("budget"), Budget | None),
        "caller": plain.get("caller"),
        **{name: plain[name] for name in _TIMEOUTS if name in plain},
        **{name: value for name, value in given.items() if value is not None},
    }
    return cast(TurnOptions, options)


def as_defaults(options: TurnOptions, settings: dict[str, Any]) -> TurnOptions:
    """Options that are meant for any turn must not lift the cap that this one was given."""
    return options | {"budget": None} if "budget" in settings else options


def difference(
    first: Started, tape: str, agent: "Agent", cwd: str, given: TurnOptions
) -> str | None:
    """What shows that an id has been used again for other work, if anything does."""
    settings = first.settings
    if settings.get("caller") != given.get("caller"):
        return "caller"
    if given.get("tape"):  # The turn is named twice over, so its agent or folder may have changed.
        return None if given["tape"] == tape else "tape"
    if first.agent != agent.name:
        return "agent"
    return None if settings["cwd"] == cwd else "folder"


def is_left_to(agent: "Agent", first: Started) -> bool:
    """Whether a turn is the agent's to resume unasked, and not its caller's or a batch's."""
    settings = first.settings
    return first.agent == agent.name and "parent" not in settings and "recoverable" not in settings


def misfit(agent: "Agent", first: Started, expected: Expected | None) -> str | None:
    """Why the agent must not resume a turn of its name unasked."""
    settings = first.settings
    if settings.get("output") not in (None, expected and expected.name):
        return f"it has output={settings['output']}"
    return vendor_change(agent, settings, "provider", "base_url")


def vendor_change(agent: "Agent", settings: dict[str, Any], *names: str) -> str | None:
    """A conversation is not moved to another vendor unasked. `names` are the settings that tell."""
    own = agent.settings()
    for name in names:
        if settings.get(name) != own.get(name):
            return f"it began with another {name}: resume its tape to move it"
    return None
