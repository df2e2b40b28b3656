"""Who may use the server."""

import os
import re
import secrets
import shlex
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import turnkit as tk
from turnkit.a2a import Caller
from turnkit.app.config import Secret, home
from turnkit.app.config.server import OWNER, ServerConfig
from turnkit.app.server.mistakes import at_key

MIN_TOKEN_LENGTH = 16
"""The characters of a token. Nothing slows down someone who guesses."""


@dataclass(frozen=True)
class Tokens:
    owner: str = field(repr=False)
    """Opens the console, and is an approver's over A2A."""
    callers: dict[str, Caller] = field(repr=False)
    source: Secret
    new: bool


def load_tokens(settings: ServerConfig) -> Tokens:
    source, new = settings.token, False
    if source is None:
        new = _make(path := home() / "token")
        if path.stat().st_mode & 0o077:
            raise tk.UsageError(
                f"others can read the token: run chmod 600 {shlex.quote(str(path))}"
            )
        source = Secret(file=path)
    with at_key("token"):
        owner = _reveal(source)
    callers = {owner: Caller(OWNER, approver=True)}
    for number, caller in enumerate(settings.callers, 1):
        with at_key(f"callers[{number}].token"):
            if (token := _reveal(caller.token)) in callers:
                raise tk.UsageError(f"{callers[token].name!r} has the same token")
        callers[token] = Caller(caller.name, caller.approver)
    return Tokens(owner, callers, source, new)


def _reveal(secret: Secret) -> str:
    if not re.fullmatch(f"[ -~]{{{MIN_TOKEN_LENGTH},}}", token := secret.reveal()):
        raise tk.UsageError(
            f"a token has at least {MIN_TOKEN_LENGTH} characters, all printable ASCII"
        )
    return token


def _make(path: Path) -> bool:
    """Whether this made it. The file appears whole, so servers that start together agree."""
    if path.exists():
        return False
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secrets.token_urlsafe(32), file=draft, flush=True)
        os.fsync(draft.fileno())
        os.link(draft.name, path)
        return True
    return False
