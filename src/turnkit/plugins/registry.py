"""Plugins by name, with options from a config file."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from turnkit import plugins
from turnkit.core.errors import MissingExtra, UsageError
from turnkit.turn.hooks import Hooks
from turnkit.turn.options import check_names

ENTRY_POINT_GROUP = "turnkit.plugins"

PACKAGED = {
    "a2a": "A2A",
    "delegate": "Delegation",
    "mcp": "McpServers",
    "otel": "Telemetry",
    "planner": "Planner",
    "processes": "ProcessTools",
    "skills": "Skills",
    "tapes": "TapeTools",
    "web": "WebFetch",
    "workspace": "Workspace",
}


def load(name: str, options: Mapping[str, Any] | None = None, folder: str | Path = ".") -> Hooks:
    """Make a packaged plugin, or one that an installed distribution registers under this name.

    An option whose type is `Path` starts at `folder`.
    """
    make = getattr(plugins, PACKAGED[name]) if name in PACKAGED else _installed(name)
    try:
        plugin = make(**_checked(make, options or {}, folder))
    except MissingExtra:
        raise
    except UsageError as error:
        raise UsageError(f"plugin {name!r}: {error}") from None
    if not isinstance(plugin, Hooks):
        raise UsageError(f"plugin {name!r} gave a {type(plugin).__name__}, not a tk.Hooks")
    return plugin


def _installed(name: str) -> Callable[..., object]:
    from importlib.metadata import entry_points

    registered = entry_points(group=ENTRY_POINT_GROUP)
    found = {entry.value: entry for entry in registered if entry.name == name}
    if not found:
        hint = _hint(name, sorted({*PACKAGED, *registered.names}), "the plugins")
        raise UsageError(f"unknown plugin {name!r}: {hint}")
    if len(found) > 1:
        raise UsageError(f"plugin {name!r} is registered twice: by {' and '.join(sorted(found))}")
    [(target, entry)] = found.items()
    try:
        make: Callable[..., object] = entry.load()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"plugin {name!r} cannot be loaded from {target} ({cause})") from error
    if not callable(make):
        raise UsageError(f"plugin {name!r}: {target} must be a class or a function")
    return make


def _checked(
    make: Callable[..., object], options: Mapping[str, Any], folder: str | Path
) -> dict[str, Any]:
    try:
        parameters = inspect.signature(make, eval_str=True).parameters.values()
    except NameError:  # An annotation names a type that is imported only for type checkers.
        parameters = inspect.signature(make).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        check_names(options, named)
    checked = dict(options)
    for name, parameter in named.items():
        if name not in options:
            if parameter.default is parameter.empty:
                raise UsageError(f"the option {name!r} is required")
        elif parameter.annotation is not parameter.empty:
            checked[name] = _converted(name, options[name], parameter.annotation, folder)
    return checked


def _converted(name: str, value: object, annotation: Any, folder: str | Path) -> object:
    """Types matter here: `allow_private = "false"` would otherwise be true."""

    def as_path(kind: type, given: object) -> object:
        is_path = kind is Path and isinstance(given, str)
        return Path(folder, os.path.expanduser(str(given))) if is_path else given

    mistakes = []
    for choice in _choices(annotation):
        try:
            return msgspec.convert(value, choice, dec_hook=as_path)
        except msgspec.ValidationError as mistake:
            mistakes.append(str(mistake))
        except (TypeError, NameError):  # No type of plain data, so the plugin must check it.
            return value
    if get_origin(annotation) is Literal:
        mistakes = [_hint(str(value), list(map(str, get_args(annotation))), "the values")]
    raise UsageError(f"the option {name!r} has a wrong value: {mistakes[0]}")


def _hint(wrong: str, known: list[str], what: str) -> str:
    from difflib import get_close_matches

    near = get_close_matches(wrong.lower(), known, n=1)
    return f"try {near[0]!r}" if near else f"{what} are {', '.join(known)}"


def _choices(annotation: Any) -> Iterable[Any]:
    """One at a time, since msgspec takes no union of data with a class such as `os.PathLike`."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
