"""Takes secrets out of text, values and streams of deltas."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from turnkit.core.value import encode

T = TypeVar("T")

REDACTED = "[redacted]"
MIN_KEY_LENGTH = 16
"""A shorter API key is a placeholder such as "ollama", and hiding it would mangle plain text."""

_IDS = ("id", "call_id", "request_id", "turn_id", "tape", "parent", "key", "grant")
_STRUCTURAL = frozenset((*_IDS, "kind", "status", "role", "standing", "action", "code"))


class Redactor:
    def __init__(self, secrets: frozenset[str]) -> None:
        self.secrets = secrets
        # Tool arguments are JSON text, in which a secret may stand escaped.
        escaped = {msgspec.json.encode(secret).decode()[1:-1] for secret in secrets}
        self._forms = sorted(secrets | escaped, key=len, reverse=True)
        self._encoded = [msgspec.json.encode(secret)[1:-1] for secret in self._forms]
        self._whole = re.compile("|".join(map(re.escape, self._forms)))
        self.suspect = re.compile("|".join({_opening(s[:4]) for s in self._forms})).search
        """Quickly finds whatever may be the start of a secret, also at the very end of a delta."""

    def text(self, text: str) -> str:
        for secret in self._forms:
            if secret in text:
                return self._whole.sub(REDACTED, text)
        return text

    def value(self, value: T, data: bytes = b"") -> T:
        """The value without secrets; the very same object if it holds none. `data` is its JSON."""
        # Encoding is far quicker than walking the value, which is seldom needed.
        data = data or encode(value)
        for secret in self._encoded:
            if secret in data:
                return self._walk(value)
        return value

    def _walk(self, value: T) -> T:
        found: Any = value
        if isinstance(found, str):
            found = self.text(found)
        elif isinstance(found, msgspec.Struct):
            changes = {
                name: clean
                for name in found.__struct_fields__
                if (item := getattr(found, name))
                and name not in _STRUCTURAL
                and (clean := self._walk(item)) is not item
            }
            found = msgspec.structs.replace(found, **changes) if changes else found
        elif isinstance(found, dict):
            pairs = list(found.items())
            found = found if (clean := self._walk(pairs)) is pairs else dict(clean)
        elif isinstance(found, list | tuple):
            items = [self._walk(item) for item in found]
            if any(new is not old for new, old in zip(items, found, strict=True)):
                found = items if isinstance(found, list) else tuple(items)
        return found  # type: ignore[no-any-return]

    def split(self, text: str) -> tuple[str, str]:
        """What of a stream can be shown now, and the end that a secret may still grow from."""
        start = max(0, len(text) - len(self._forms[0]) + 1)
        inside = [match.span() for match in self._whole.finditer(text)]
        while match := self.suspect(text, start):
            at, start = match.start(), match.start() + 1
            rest = text[at:]
            if not any(begin < at < end for begin, end in inside) and any(
                secret != rest and secret.startswith(rest) for secret in self._forms
            ):
                return self.text(text[:at]), rest
        return self.text(text), ""


def _opening(prefix: str) -> str:
    first, rest = re.escape(prefix[0]), prefix[1:]
    return f"{first}(?:{_opening(rest)}|\\Z)" if rest else first


_cached = lru_cache(maxsize=64)(Redactor)


def redactor(secrets: Iterable[str], keys: Iterable[str]) -> Redactor | None:
    """For the secrets that hooks name and the keys that turnkit holds; None if there are none."""
    found = frozenset((*filter(None, secrets), *(k for k in keys if len(k) >= MIN_KEY_LENGTH)))
    return _cached(found) if found else None
