"""Which configs their user has accepted. A config can run programs and send keys anywhere."""

import hashlib
import os
from pathlib import Path


def home() -> Path:
    """The folder of the user's own config."""
    return Path.home() / ".turnkit"


def in_repository(path: Path) -> bool:
    return any(os.path.lexists(each / ".git") for each in {*path.parents, *path.resolve().parents})


def is_known(path: Path) -> bool:
    """Whether some version of the file was trusted."""
    return _record(path).exists()


def holds(path: Path, text: str) -> bool:
    return is_known(path) and _record(path).read_text() == _digest(text)


def grant(path: Path, text: str) -> None:
    home().mkdir(mode=0o700, exist_ok=True)
    _record(path).parent.mkdir(mode=0o700, exist_ok=True)
    _record(path).write_text(_digest(text))


def revoke(path: Path) -> None:
    _record(path).unlink(missing_ok=True)


def _record(path: Path) -> Path:
    # The last link is not followed: one to a trusted file must not borrow its standing.
    return home() / "trusted" / _digest(str(path.parent.resolve() / path.name))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
