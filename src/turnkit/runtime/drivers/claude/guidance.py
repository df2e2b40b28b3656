"""An untrusted repository's CLAUDE.md, read here since the CLI would follow links out of it."""

import re
from collections import deque
from collections.abc import Iterator
from os.path import realpath
from pathlib import Path

MAX_GUIDANCE_BYTES = 256 * 1024
"""How much of a repository's instruction files, all together, is shown to the model."""
MAX_GUIDANCE_FILES = 200
"""How many instruction files and imports are looked at."""

_IMPORT = re.compile(r"(?<!\S)@([\w./-]+\.md)\b", re.IGNORECASE)


def guidance(cwd: str) -> Iterator[str]:
    """Each instruction file from the repository's root down to `cwd`, and then their imports."""
    here = Path(realpath(cwd))
    lineage = [here, *here.parents]
    root = next((folder for folder in lineage if (folder / ".git").exists()), here)
    queue = deque(file for folder in lineage[lineage.index(root) :: -1] for file in _files(folder))
    seen: set[Path] = set()
    room = MAX_GUIDANCE_BYTES
    while queue and room and len(seen) < MAX_GUIDANCE_FILES:
        if (path := Path(realpath(queue.popleft()))) in seen:
            continue
        seen.add(path)
        # No gate sees this read, so a link must not lead outside, or to a file such as .env.
        if (
            path.is_relative_to(root)
            and path.suffix.lower() == ".md"
            and (data := _head(path, room))
        ):
            room -= len(data)
            text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
            queue += (path.parent / name for name in _IMPORT.findall(text))
            cut = "" if room else "\n[Cut here: read the file for the rest.]"
            yield f"The project's instructions in {path}:\n\n{text}{cut}"


def _files(folder: Path) -> Iterator[Path]:
    for name in ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"):
        yield folder / name
    yield from sorted(folder.glob(".claude/rules/*.md"))


def _head(path: Path, size: int) -> bytes:
    try:
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size)
    except OSError:
        pass
    return b""
