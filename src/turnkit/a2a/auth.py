"""Who is calling."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Literal

from turnkit.core.errors import UsageError
from turnkit.core.value import Value


class Caller(Value, frozen=True):
    """Tasks and contexts belong to a name. An `approver` also decides on everyone's tool calls."""

    name: str
    approver: bool = False


Identify = Callable[[str], Awaitable[Caller | str | None]]
Auth = Mapping[str, Caller | str] | Identify | Literal["none"]

ANYONE = Caller("")


class Authenticator:
    def __init__(self, auth: Auth) -> None:
        self.required = auth != "none"
        self._identify: Identify | None = None
        self._callers: dict[bytes, Caller] = {}
        if isinstance(auth, Mapping) and auth:
            for token, caller in auth.items():
                self._callers[_digest(checked_token(token))] = _caller(caller)
        elif callable(auth):
            self._identify = auth
        elif self.required:
            raise UsageError(
                'auth must be {"token": "caller"}, an async function from a token to its caller, '
                'or "none" to let anyone in'
            )

    async def __call__(self, authorization: str) -> Caller | None:
        if not self.required:
            return ANYONE
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            return None
        if self._identify is None:
            return self._callers.get(_digest(token))
        found = await self._identify(token)
        return None if found is None else _caller(found)


def checked_token(token: object) -> str:
    """Without the line end that a token read from a file has."""
    text = token.strip() if isinstance(token, str) else ""
    if not (text and text.isascii() and text.isprintable()):
        raise UsageError("a token must be a string of printable ASCII that is not empty")
    return text


def _digest(token: str) -> bytes:
    """Looking up a digest takes no time that depends on how much of a token is right."""
    return hashlib.sha256(token.encode()).digest()


def _caller(found: object) -> Caller:
    caller = Caller(found) if isinstance(found, str) else found
    if not (isinstance(caller, Caller) and isinstance(caller.name, str) and caller.name):
        raise UsageError("a caller must be a name that is not empty, or a turnkit.a2a.Caller")
    return caller
