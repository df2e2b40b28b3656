"""A repository's instruction files. No gate sees these reads, so links are not trusted."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from os.path import exists, realpath
from pathlib import Path

MAX_GUIDANCE_BYTES = 256 * 1024
"""How much of a repository's instruction files, all together, is shown to the model."""
MAX_GUIDANCE_FILES = 200
"""How many instruction files and imports are looked at."""

_IMPORT = re.compile(r"(?<!\S)@([\w./-]+\.md)\b", re.IGNORECASE)


def guidance(cwd: str, patterns: Sequence[str], *, first_only: bool = False) -> Iterator[str]:
    """The files that match in each folder from the root down to `cwd`, and then their imports.

    With `first_only`, a folder's first match overrides its others.
    """
    folders = project_folders(cwd)
    queue: deque[Path] = deque()
    for folder in folders:
        found = [file for pattern in patterns for file in sorted(folder.glob(pattern))]
        queue += found[:1] if first_only else found
    seen: set[Path] = set()
    room = MAX_GUIDANCE_BYTES
    while queue and room and len(seen) < MAX_GUIDANCE_FILES:
        if (path := Path(realpath(queue.popleft()))) in seen:
            continue
        seen.add(path)
        # A link may lead to other prose in the repository, but not out of it or to `.env`.
        is_prose = path.is_relative_to(folders[0]) and path.suffix.lower() == ".md"
        if is_prose and (data := _head(path, room)):
            room -= len(data)
            text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()
            if "\0" in text:
                text = "[They cannot be shown, as the file is not UTF-8. Tell the user so.]"
            queue += (path.parent / name for name in _IMPORT.findall(text))
            cut = "" if room else "\n[Cut here: read the file for the rest.]"
            yield f"The project's instructions in {path}:\n\n{text}{cut}"


def project_folders(cwd: str) -> list[Path]:
    """From the repository's root down to `cwd`, or `cwd` alone outside a repository."""
    here = Path(realpath(cwd))
    upward = [here, *here.parents]
    depth = next((n for n, folder in enumerate(upward) if exists(folder / ".git")), 0)
    return upward[depth::-1]


def _head(path: Path, size: int) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size)
    return b""
