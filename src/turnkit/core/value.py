"""The base of turnkit's immutable values, and their one JSON encoding."""

from typing import Any, ClassVar

import msgspec


class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """An immutable record whose `repr` leaves out the fields named in `_sensitive`."""

    _sensitive: ClassVar[tuple[str, ...]] = ()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"{type(self).__name__}({fields})"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        names = (name for name in self.__struct_fields__ if name not in self._sensitive)
        return [(name, getattr(self, name)) for name in names]


def snake_case(name: str) -> str:
    """Turn a class name into its JSON tag."""
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in name).lstrip("_")


def _builtin(value: object) -> object:
    if dump := getattr(value, "model_dump", None):  # A pydantic model, without importing pydantic.
        return dump(mode="json", by_alias=True)
    return str(value)


def _scrubbed(value: Any) -> Any:
    match value:
        case str():
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case dict():
            return {_scrubbed(key): _scrubbed(item) for key, item in value.items()}
        case list() | tuple():
            return [_scrubbed(item) for item in value]
    return value


_encode = msgspec.json.Encoder(enc_hook=_builtin).encode


def encode(value: object) -> bytes:
    """Encode as JSON. Lone surrogates become U+FFFD, and NaN and the infinities become null."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(_scrubbed(msgspec.to_builtins(value, enc_hook=_builtin)))


def to_json(value: object) -> str:
    """An event, result or request as one line of JSON, tool inputs and outputs included."""
    return encode(value).decode()
