"""From a call to its effects."""

import os
import re
from collections.abc import Iterator

from turnkit.core.calls import Call
from turnkit.policy.effects import Effect, Fetch, Sweep, Unclear, Unknown
from turnkit.policy.paths import accesses, sweep_of

MAX_PATHS = 5000
"""The most paths that one call may name."""

# Stricter than any URL parser, since parsers disagree about backslashes, escapes and user names.
_HOST = re.compile(r"https?://(?:([\w.-]+?)\.?|\[([\da-f:]+)\])(?::\d*)?(?:[/?#]|\Z)", re.A | re.I)


def effects_of(call: Call, root: str) -> list[Effect]:
    """All that `call` would do, which is never nothing."""
    effects: list[Effect] = []
    try:
        for effect in _effects(call, os.path.join(root, call.cwd or "")):
            effects.append(effect)
    except Unclear as unclear:
        effects.append(Unknown(call.kind, why=str(unclear)))
    except (ValueError, OSError, RecursionError):  # A NUL, a lone surrogate, a chain of links.
        effects.append(Unknown(call.kind, why="it holds a name that cannot be resolved"))
    return effects


def host_of(url: str) -> str | None:
    found = _HOST.match(url)
    return (found[1] or found[2]).lower() if found else None


def _effects(call: Call, cwd: str) -> Iterator[Effect]:
    match call.kind:
        case "shell":
            if not call.command or call.command.isspace():
                raise Unclear("it names no command")
            from turnkit.policy.shell import effects_of_line

            yield from effects_of_line(call.command, cwd)
            if call.cwd:
                yield from accesses("read", ".", cwd)
        case "read" | "search" | "edit":
            if call.kind == "edit" and not call.paths:
                raise Unclear("it names no file")
            if len(call.paths) > MAX_PATHS:
                raise Unclear(f"it names more than {MAX_PATHS} paths")
            for given in call.paths or (".",):
                for path in _alternatives(given) if call.kind == "search" else [given]:
                    # Some tools expand a tilde and some do not.
                    for reading in dict.fromkeys((path, os.path.expanduser(path))):
                        found = accesses(call.kind, reading, cwd)
                        yield from found
                        if call.name.lower() == "grep":
                            yield from (_grepped(each.real) for each in found if each.real)
        case "fetch":
            yield Fetch("fetch", host=host_of(call.url or ""))
        case _:
            yield Effect(call.kind)


def _grepped(path: str) -> Sweep:
    """What a CLI's grep tool reads. As in `rg -g`, a glob reaches ignored files too."""
    folder = path
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return sweep_of(folder, [] if folder == path else [os.path.basename(path)])


def _alternatives(pattern: str) -> list[str]:
    """A search's glob as paths. A wildcard can stand as a name, for it stays in its folder."""
    patterns = [pattern]
    if "{" in pattern:
        from turnkit.policy.words import braces

        patterns += braces(pattern)
    if any(".." in each.partition("**")[2].split("/") for each in patterns):
        raise Unclear("its pattern climbs out of a wildcard")
    return patterns
