"""The plugin that gives any agent the tools of MCP servers, through a search if they are many."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

from turnkit import process
from turnkit.core.errors import MissingExtra, UsageError
from turnkit.core.messages import ToolSpec
from turnkit.core.schema import ShapeError
from turnkit.core.value import to_json
from turnkit.tape.words import text_words
from turnkit.turn.context import Context
from turnkit.turn.hooks import Hooks
from turnkit.turn.mcp import mcp_servers
from turnkit.turn.mcp_client import McpTools
from turnkit.turn.tools import BookkeepingTool, FunctionTool, Tool

if TYPE_CHECKING:
    from turnkit.turn.mcp_connection import Spawn

SEARCH_ABOVE = 30
"""With more tools than this, the model is given a search instead of the list."""

MAX_FOUND = 8
"""The tools that one search describes."""

_PREFIX = "mcp__"
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


class McpServers(Hooks):
    """`servers` is as `mcp_servers`. They start on first use, and run until `close`."""

    def __init__(self, servers: Mapping[str, Any], *, search_above: int = SEARCH_ABOVE) -> None:
        if find_spec("mcp") is None:
            raise MissingExtra("mcp", "the mcp plugin")
        if search_above < 0:
            raise UsageError(f"search_above must be 0 or more, not {search_above}")
        self._servers, self._search_above = mcp_servers(servers), search_above
        self._clients: dict[tuple[str, ...], McpTools] = {}
        """One for each agent's folder and sandbox."""
        self._offers: dict[McpTools, tuple[Sequence[Tool], Sequence[Tool]]] = {}
        """What the servers last listed, and what was made of it."""

    async def current_tools(self, ctx: Context[Any]) -> Sequence[Tool]:
        tools = await (client := self._client(ctx)).tools()
        if client not in self._offers or self._offers[client][0] is not tools:
            self._offers[client] = tools, (*tools, *self._fronts(tools))
        return self._offers[client][1]

    def _client(self, ctx: Context[Any]) -> McpTools:
        cwd = ctx.turn.setup.cwd if ctx.turn_id else ctx.cwd
        key: tuple[str, ...] = (cwd,)
        spawn: Spawn = process.spawn
        if ctx.turn_id and (sandbox := ctx.turn.setup.sandbox):
            from turnkit.turn.boundary import server_spawner, store_folders

            key += (repr(sandbox), *store_folders(ctx.turn.tapes))
            spawn = server_spawner(sandbox, ctx.turn.tapes)
        if key not in self._clients:
            self._clients[key] = McpTools(self._servers, cwd=cwd, spawn=spawn)
        return self._clients[key]

    def _fronts(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        """What the model is told of. Codex keeps names with the prefix for its own servers."""
        for tool in tools:
            tool.listed = False
        aliases = [_Alias(tool) for tool in tools]
        if len(tools) <= self._search_above:
            return aliases
        description = (
            f"Find tools, and their arguments, among {len(tools)} from these servers: "
            f"{', '.join(self._servers)}. Then use them through call_tool."
        )
        catalog = _Catalog(aliases)
        search = BookkeepingTool(catalog.search_tools, description=description, idempotent=True)
        return search, _Dispatcher(aliases)

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self._clients.values()))


class _Alias(Tool):
    def __init__(self, tool: Tool) -> None:
        spec, self._tool = tool.spec, tool
        super().__init__(ToolSpec(spec.name.removeprefix(_PREFIX), spec.description, spec.schema))

    def forward(self, input: dict[str, Any]) -> tuple[Tool, dict[str, Any]]:
        return self._tool, input


def call_tool(name: str, arguments: dict[str, Any] | None = None) -> None:
    """Call a tool that search_tools has found, with arguments that fit its schema."""


class _Dispatcher(FunctionTool):
    """Never reaches the gate itself: the call is that of the tool it names."""

    def __init__(self, aliases: Sequence[Tool]) -> None:
        super().__init__(call_tool)
        self._aliases = {alias.spec.name: alias for alias in aliases}

    def forward(self, input: dict[str, Any]) -> tuple[Tool, dict[str, Any]]:
        given = self.signature.arguments(input)
        name = given["name"]
        alias = self._aliases.get(name) or self._aliases.get(name.removeprefix(_PREFIX))
        if alias is None:
            raise ShapeError("There is no such tool. Find its name with search_tools.")
        return alias.forward(given["arguments"] or {})


class _Catalog:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._entries = [
            (tool.spec, _terms(tool.spec.name), _terms(f"{tool.spec.name} {tool.spec.description}"))
            for tool in tools
        ]
        counts = Counter(term for *_, terms in self._entries for term in terms)
        self._rarity = {term: math.log(1 + len(tools) / count) for term, count in counts.items()}

    async def search_tools(
        self, query: Annotated[str, "A few keywords, or a name. Empty lists every name."] = ""
    ) -> str:
        if not (wanted := _terms(query)):
            return "\n".join(spec.name for spec, *_ in self._entries)
        scored = [
            (sum(self._rarity[term] for term in (*wanted & named, *wanted & terms)), spec)
            for spec, named, terms in self._entries
            if wanted & terms
        ]
        # Of equals the shortest name comes first, so that a tool is found by its exact name.
        scored.sort(key=lambda pair: (-round(pair[0], 6), len(pair[1].name)))
        found = "\n".join(to_json(spec) for _, spec in scored[:MAX_FOUND])
        return found or "No tool matches. Try other words, or an empty query."


def _terms(text: str) -> set[str]:
    return {word.removesuffix("s") for word in text_words(_CAMEL_HUMP.sub(" ", text))}
