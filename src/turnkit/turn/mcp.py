"""How to reach an MCP server. Every kind of agent takes these; none needs the SDK for it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from turnkit.core.errors import UsageError

_SERVER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[\t -~]*", re.ASCII)
_TRANSPORTS = (None, "stdio", "http", "streamable-http", "streamable_http")


@dataclass(frozen=True, repr=False)
class McpServer:
    """A program that speaks MCP on stdio (`command`), or a streamable HTTP endpoint (`url`)."""

    command: str | None = None
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise UsageError("an MCP server has either a command or a url")
        if isinstance(self.args, str) or not isinstance(self.args, Sequence):
            raise UsageError("args is a list of strings")
        settled = {
            "command": _text("command", self.command) if self.command else None,
            "args": tuple(_text("each of args", word) for word in self.args),
            "env": _texts("env", self.env),
            "headers": _texts("headers", self.headers),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        if self.headers if self.command else self.args or self.env:
            raise UsageError("args and env go with a command, and headers with a url")
        if self.url and not _origin(_text("url", self.url)):
            raise UsageError("url must be an http:// or https:// address")
        for name, value in self.headers.items():
            if not _HEADER.fullmatch(f"{name}:{value}"):
                raise UsageError(f"the header {name!r} has a line break or another bad character")

    def __repr__(self) -> str:
        # Arguments and a URL's path and query carry keys as often as `env` and `headers` do.
        return f"McpServer({self.command or _origin(self.url or '')!r})"


def _origin(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    valid = parts.scheme in ("http", "https") and parts.hostname
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if valid else None


def _text(what: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{what} must be a string, not {type(value).__name__}")
    return os.fspath(value)


def _texts(what: str, values: object) -> dict[str, str]:
    if not isinstance(values, Mapping):
        raise UsageError(f"{what} maps names to strings")
    return {_text(f"a name in {what}", k): _text(f"{what}[{k!r}]", v) for k, v in values.items()}


def mcp_servers(
    servers: Mapping[str, McpServer | Mapping[str, Any]] | None,
) -> dict[str, McpServer]:
    """Check the `mcp_servers` option. A server may be a dict, as in an `.mcp.json` file."""
    if servers is None:
        return {}
    if not isinstance(servers, Mapping):
        raise UsageError('mcp_servers maps names to servers, as in {"docs": {"url": ...}}')
    checked = {}
    for name, server in servers.items():
        try:
            if not isinstance(name, str) or not _SERVER_NAME.fullmatch(name):
                raise UsageError('a name has only letters, digits, "_" and "-"')
            checked[name] = server if isinstance(server, McpServer) else _from_dict(server)
        except UsageError as error:
            raise UsageError(f"MCP server {name!r}: {error}") from None
    return checked


def _from_dict(server: object) -> McpServer:
    if not isinstance(server, Mapping):
        raise UsageError('give a tk.McpServer, or a dict with "command" or "url"')
    fields = {key: value for key, value in server.items() if value is not None}
    if (transport := fields.pop("type", None)) not in _TRANSPORTS:
        raise UsageError(f'the type {transport!r} is not supported: use "stdio" or "http"')
    if unknown := [key for key in fields if key not in McpServer.__annotations__]:
        known = ", ".join(McpServer.__annotations__)
        raise UsageError(f"{unknown[0]!r} is not a setting; the settings are {known}")
    return McpServer(**fields)
