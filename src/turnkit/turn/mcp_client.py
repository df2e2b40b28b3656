"""The tools of MCP servers, as tools of the embedded loop."""

import asyncio
import base64
import importlib.util
import re
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from turnkit import process
from turnkit.core.errors import MissingExtra, TurnError
from turnkit.core.messages import Attachment, File, Image, ToolSpec
from turnkit.core.value import encode, to_json
from turnkit.turn.context import Context
from turnkit.turn.mcp import McpServer
from turnkit.turn.threads import in_thread
from turnkit.turn.tools import MAX_NAME_LENGTH, Tool, ToolError, ToolOutput

if TYPE_CHECKING:
    from turnkit.turn.mcp_connection import Connection, Spawn

CALL_TIMEOUT = 10 * 60.0
"""Seconds for a server to answer a call."""

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class _Server:
    """A server across its connections. It has at most one live connection in each event loop."""

    def __init__(self, name: str, server: McpServer, cwd: str, spawn: "Spawn") -> None:
        self.name = name
        self.specs: list[ToolSpec] | None = None
        self.stale = True
        self._settings = (server, cwd, spawn)
        self._connections: list[Connection] = []

    def _changed(self) -> None:
        self.stale = True

    def _here(self) -> list["Connection"]:
        self._connections = [each for each in self._connections if not each.task.done()]
        loop = asyncio.get_running_loop()
        return [each for each in self._connections if each.task.get_loop() is loop]

    def _connection(self) -> "Connection":
        from turnkit.turn.mcp_connection import Connection

        connection = next((each for each in self._here() if not each.ended), None)
        if connection is None:
            connection = Connection(self.name, *self._settings, self._changed)
            self._connections.append(connection)
        return connection

    async def refresh(self) -> None:
        connection = self._connection()
        self.stale = False  # Before asking, so that a change meanwhile is not missed.
        try:
            listed = await connection.list_tools()
        except BaseException as error:
            # An outage need not end the turn once the tools are known: their calls will say so.
            if isinstance(error, TurnError) and self.specs is not None:
                return
            self.stale = True
            raise
        blank = {"type": "object", "properties": {}}  # Some model APIs insist on both.
        self.specs = [ToolSpec(t.name, t.description or "", blank | t.input_schema) for t in listed]

    async def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        from turnkit.turn.mcp_connection import NotDelivered

        known = self._here()
        try:
            try:
                return await self._connection().call(name, arguments)
            except NotDelivered:
                return await self._connection().call(name, arguments)
        finally:
            if self._here() != known:  # A restarted server may have other tools.
                self._changed()

    def end(self) -> list[asyncio.Task[None]]:
        self.specs, self.stale = None, True
        for connection in (connections := self._here()):
            connection.end()
        return [connection.task for connection in connections]


class _McpTool(Tool):
    def __init__(self, name: str, server: _Server, listed: ToolSpec) -> None:
        super().__init__(ToolSpec(name, listed.description, listed.schema), timeout=CALL_TIMEOUT)
        self._server, self._name = server, listed.name

    async def run(self, input: dict[str, Any], context: Context[Any]) -> ToolOutput:
        from turnkit.turn.mcp_connection import Unanswered

        try:
            return _output(await self._server.call(self._name, input))
        except Unanswered as error:
            return ToolOutput(str(error), failed=True, lost=True)
        except TurnError as error:
            raise ToolError(str(error)) from None


def _output(result: dict[str, Any]) -> ToolOutput:
    texts: list[str] = []
    attachments: list[Attachment] = []
    for block in result.get("content", ()):
        match block.get("resource", block):
            case {"text": text}:
                texts.append(text)
            case {"data": data, "mimeType": kind} | {"blob": data, "mimeType": kind} if (
                kind in _IMAGE_TYPES
            ):
                attachments.append(Image(base64.b64decode(data), kind))
            case {"blob": data, "mimeType": "application/pdf" as kind}:
                attachments.append(File(base64.b64decode(data), kind))
            case other:  # A link, or media that would make a model's API refuse the request.
                texts.append(to_json({k: v for k, v in other.items() if k not in ("data", "blob")}))
    if not texts and "structuredContent" in result:
        texts.append(to_json(result["structuredContent"]))
    return ToolOutput("\n".join(texts), tuple(attachments), result.get("isError", False))


def _named(servers: list[_Server]) -> tuple[Tool, ...]:
    listed = [(server, spec) for server in servers for spec in server.specs or ()]
    tools: dict[str, Tool] = {}
    exact = {f"mcp__{server.name}__{spec.name}" for server, spec in listed}
    for server, spec in listed:
        wanted = f"mcp__{server.name}__{spec.name}"
        name = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)
        # Rules go by name, so a mended name must never take another tool's own.
        if len(name) > MAX_NAME_LENGTH or name in tools or (name != wanted and name in exact):
            suffix = f"_{zlib.crc32(encode([server.name, spec.name])):08x}"
            name = name[: MAX_NAME_LENGTH - len(suffix)] + suffix
        tools[name] = _McpTool(name, server, spec)
    return tuple(tools.values())


class McpTools:
    """The tools of some servers, which start on first use and again after they die."""

    def __init__(
        self, servers: Mapping[str, McpServer], *, cwd: str, spawn: "Spawn" = process.spawn
    ) -> None:
        if servers and importlib.util.find_spec("mcp") is None:
            raise MissingExtra("mcp", "mcp_servers")
        self._servers = [_Server(name, server, cwd, spawn) for name, server in servers.items()]
        self._listed: list[list[ToolSpec] | None] = []
        self._tools: tuple[Tool, ...] = ()

    async def tools(self) -> tuple[Tool, ...]:
        """The same tuple until a list changes. Raises `TurnError` if a server does not start."""
        if due := [server for server in self._servers if server.stale or server.specs is None]:
            # The SDK takes most of a second to import, which other turns should not wait for.
            await in_thread(lambda: importlib.import_module("turnkit.turn.mcp_connection"))
            errors = await asyncio.gather(*(s.refresh() for s in due), return_exceptions=True)
            for error in filter(None, errors):
                raise error
        if (listed := [server.specs for server in self._servers]) != self._listed:
            self._listed, self._tools = listed, _named(self._servers)
        return self._tools

    async def close(self) -> None:
        """Stop the servers. A later use starts them again."""
        if tasks := [task for server in self._servers for task in server.end()]:
            await asyncio.wait(tasks)
