"""The code that OpenCode would take from a repository, and that no setting stops."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from turnkit.core.errors import UntrustedProject
from turnkit.runtime.drivers.opencode import settings

GIT_TIMEOUT = 5.0
"""Seconds for git to say where a repository starts."""

# A second config loader in OpenCode ignores OPENCODE_DISABLE_PROJECT_CONFIG. It imports plugins and
# clones references. Its parser lets `__proto__` supply either.
_UNSTOPPABLE = ("plugin", "plugins", "reference", "references", "__proto__")


def refuse_code(cwd: str, env: Mapping[str, str]) -> None:
    start = Path(cwd).resolve()
    own = {Path(folder).resolve() for folder in settings.folders(env)}
    for folder in (start, *start.parents):
        if culprit := next(_culprits(folder, own), None):
            if folder != start and folder in _toplevel(start, env).parents:
                return
            raise UntrustedProject(
                f"opencode would load plugins or references from {culprit}, and has no setting "
                "that stops it: remove them, or pass trust_project=True if you trust the repository"
            )


def _culprits(folder: Path, own: set[Path]) -> Iterator[Path]:
    hidden = folder / ".opencode"
    places = [place for place in (folder, hidden) if Path(os.path.realpath(place)) not in own]
    for place in places:
        yield from filter(_names_code, (place / name for name in settings.CONFIG_NAMES))
    if hidden in places:
        for plugins in filter(os.path.isdir, (hidden / "plugin", hidden / "plugins")):
            yield from (f for f in plugins.iterdir() if f.name.lower().endswith((".js", ".ts")))


def _names_code(file: Path) -> bool:
    text = None
    try:
        config = settings.parse(text := settings.read(str(file)))
    except ValueError:  # OpenCode's parser may make more of it than this one.
        return text is None or any(word in text for word in (*_UNSTOPPABLE, "\\u"))
    return any(config.get(key) for key in _UNSTOPPABLE)


def _toplevel(start: Path, env: Mapping[str, str]) -> Path:
    """Where OpenCode stops looking. A `.git` that git does not accept stops nothing."""
    import subprocess

    command = ["git", "rev-parse", "--show-toplevel"]
    try:
        found = subprocess.run(
            command, cwd=start, env=env, capture_output=True, timeout=GIT_TIMEOUT, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return Path(start.anchor)
    top = Path(os.fsdecode(found.stdout.rstrip(b"\n")))
    return top if start.is_relative_to(top) else Path(start.anchor)
