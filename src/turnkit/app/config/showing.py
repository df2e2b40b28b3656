"""A config as plain data with no secret in it, and as TOML."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from turnkit.app.config.root import Config
from turnkit.app.config.sections import Secret

HIDDEN = "(hidden)"

_SENSITIVE = re.compile(
    r"key|token|secret|passw|auth|credential|^(env|args|(extra_)?headers)$", re.IGNORECASE
)
"""Keys under which people write secrets out, whatever they are told."""
_URL = re.compile(r"([\w+]+://)(.*@)?([^/?#]*)([^?#]*)(.*)", re.DOTALL)
_BARE = re.compile(r"[A-Za-z0-9_-]+")


def public(config: Config) -> dict[str, Any]:
    """What is set, with the store that is in force."""
    data: dict[str, Any] = _public(config, "", hide=False)
    data.pop("path", None)
    data.pop("store", None)
    data["tape"] = {"store": _without_credentials(config.store, path=True)}
    return data


def _public(value: Any, key: str, hide: bool) -> Any:
    hide = hide or _SENSITIVE.search(key) is not None
    match value:
        case Secret():
            return {"env": value.env} if value.env else {"file": str(value.file)}
        case msgspec.Struct():
            pairs = ((each, getattr(value, each.name)) for each in msgspec.structs.fields(value))
            given = {f.name: item for f, item in pairs if item != f.default and item != {}}
            return {name: _public(item, name, hide=False) for name, item in given.items()}
        case dict():
            return {name: _public(item, name, hide) for name, item in value.items()}
        case list() | tuple():
            return [_public(item, key, hide) for item in value]
        case bool() | int() | float():
            return value
    # The path of a webhook's or an MCP server's address is often its key.
    return HIDDEN if hide else _without_credentials(str(value), path=key != "url")


def _without_credentials(text: str, *, path: bool) -> str:
    if (url := _URL.fullmatch(text)) is None or text.startswith(("sqlite:", "jsonl:")):
        return text
    scheme, user, host, rest, query = url.groups()
    rest = rest if path or len(rest) < 2 else f"/{HIDDEN}"
    return scheme + (f"{HIDDEN}@" if user else "") + host + rest + (query and f"?{HIDDEN}")


def as_toml(data: dict[str, Any]) -> str:
    return "\n".join(filter(None, _tables(data)))


def _tables(data: dict[str, Any]) -> Iterator[str]:
    yield _pairs({key: value for key, value in data.items() if not isinstance(value, dict | list)})
    for key, value in data.items():
        if key == "agents":
            yield from (f"[agents.{name}]\n{_pairs(table)}" for name, table in value.items())
        elif isinstance(value, list):
            yield from (f"[[{key}]]\n{_pairs(table)}" for table in value)
        elif isinstance(value, dict):
            yield f"[{key}]\n{_pairs(value)}"


def _pairs(table: dict[str, Any]) -> str:
    return "".join(f"{_pair(*pair)}\n" for pair in table.items())


def _pair(key: str, value: Any) -> str:
    return f"{key if _BARE.fullmatch(key) else _inline(key)} = {_inline(value)}"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pair(*pair) for pair in value.items())} }}" if value else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return json.dumps(value, ensure_ascii=False)
