"""One connection to an MCP server, through the official SDK. Importing this imports the SDK."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from turnkit.core.errors import NotInstalled, NotLoggedIn, TurnError
from turnkit.core.value import encode
from turnkit.process import Child, environment
from turnkit.turn.mcp import McpServer

CONNECT_TIMEOUT = 60.0
"""Seconds for a server to start and answer, and again to list its tools. `npx` may download it."""

CLOSE_TIMEOUT = 2.0
"""Seconds for a server to exit before it is killed."""

LISTEN_RETRY = 5.0
"""Seconds before subscribing again to changes of the tool list, once the subscription is lost."""

MAX_TOOLS = 2000
"""How many tools, and pages of tools, one server may list."""

MAX_EVENT_BYTES = 32 * 1024 * 1024
"""The largest message in an HTTP server's event stream."""

Spawn = Callable[..., Awaitable[Child]]


class NotDelivered(TurnError):
    """The server did not take the call, so a new connection may."""


class Connection:
    """The SDK's scopes must be left by the task that entered them, so one task owns them."""

    def __init__(
        self, name: str, server: McpServer, cwd: str, spawn: Spawn, changed: Callable[[], None]
    ) -> None:
        self._label = f"the MCP server {name}"
        self._server, self._cwd, self._spawn, self._changed = server, cwd, spawn, changed
        self._client: Client | None = None
        self._child: Child | None = None
        self._status: int | None = None
        self._error: BaseException | None = None
        self._settled = asyncio.Event()
        self._life = anyio.CancelScope()
        self.task = asyncio.create_task(self._own(), name=f"turnkit mcp {name}")
        self.task.add_done_callback(lambda _: self._settled.set())

    @property
    def ended(self) -> bool:
        return self._life.cancel_called or self.task.done()

    def end(self) -> None:
        """Begin to close. `task` is done once nothing is left running."""
        self._life.cancel()

    async def _own(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                transport = await (self._stdio if self._server.command else self._http)(stack)
                with self._life:
                    self._life.deadline = anyio.current_time() + CONNECT_TIMEOUT
                    async with Client(
                        transport,
                        message_handler=self._notice,
                        cache=None,
                        validate_tool_results=False,  # By then the call has had its effect.
                    ) as client:
                        self._life.deadline = float("inf")
                        self._client = client
                        self._settled.set()
                        await self._watch(client)
        except Exception as error:
            self._error = error

    async def _http(self, stack: AsyncExitStack) -> Any:
        async def note(response: httpx2.Response) -> None:  # The SDK's errors omit the status.
            if response.request.method == "POST":
                self._status = response.status_code if response.is_error else None

        http = httpx2.AsyncClient(
            headers=dict(self._server.headers),
            timeout=httpx2.Timeout(CONNECT_TIMEOUT, read=None),  # Each request has a deadline.
            event_hooks={"response": [note]},
        )
        return streamable_http_client(
            self._server.url or "",
            http_client=await stack.enter_async_context(http),
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )

    async def _stdio(self, stack: AsyncExitStack) -> Any:
        argv = [self._server.command, *self._server.args]
        env = environment(self._cwd, extra=self._server.env)
        child = self._child = await self._spawn(argv, cwd=self._cwd, env=env)
        stack.push_async_callback(child.finish, keep=False, grace=CLOSE_TIMEOUT)
        return _pipes(child, self.end)

    async def _notice(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changed()

    async def _watch(self, client: Client) -> None:
        """Follow changes of the tool list until cancelled. Older servers send them unasked."""
        tools = client.server_capabilities.tools
        while tools and tools.list_changed and client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            with suppress(MCPError, RuntimeError, TimeoutError):
                async with client.listen(tools_list_changed=True) as changes:
                    self._changed()  # What came before the subscription is not replayed.
                    async for _ in changes:
                        self._changed()
            await anyio.sleep(LISTEN_RETRY)
        await anyio.sleep_forever()

    async def _ready(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise self._failure(self._error)
        return self._client

    def _failure(self, error: BaseException | None) -> TurnError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, OSError) and self._server.command and not self._child:
            return NotInstalled(f"{self._label} cannot be started: {error}")
        if self._status in (401, 403):
            return NotLoggedIn(f"{self._label} answered HTTP {self._status}: check its headers")
        if self._status:
            cause = f"it answered HTTP {self._status}"
        elif error is not None:
            cause = str(error) or type(error).__name__
        else:
            cause = f"it ended, or gave no answer within {CONNECT_TIMEOUT:g} s"
        if self._child and (said := self._child.stderr_tail.strip()):
            cause += f". Its last output:\n{said}"
        return TurnError(f"{self._label} is not available: {cause}", retryable=True)

    async def list_tools(self) -> list[types.Tool]:
        client = await self._ready()
        tools: list[types.Tool] = []
        if client.server_capabilities.tools is None:
            return tools
        cursor = None
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                for _ in range(MAX_TOOLS):
                    page = await client.list_tools(cursor=cursor)
                    tools += page.tools
                    if len(tools) > MAX_TOOLS:
                        break
                    if not (cursor := page.next_cursor):
                        return tools
        except (MCPError, RuntimeError, TimeoutError, ValueError) as error:
            if isinstance(error, SessionNotFoundError):
                self.end()
            raise self._failure(error) from None
        raise TurnError(f"{self._label} lists more than {MAX_TOOLS:,} tools or pages")

    async def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The result, as the protocol spells it. Raises `TurnError` if there is none."""
        client = await self._ready()
        if self.ended:
            raise NotDelivered(f"{self._label} has ended")
        try:
            result = await client.call_tool(name, arguments)
        except SessionNotFoundError:
            self.end()
            raise NotDelivered(f"{self._label} has lost its session") from None
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, httpx2.ConnectError):
                raise TurnError(f"{self._label} cannot be reached; the call was not sent") from None
            raise TurnError(
                f"{self._label} went away during the call, so its outcome is unknown. "
                "Check whether it took effect before you repeat it."
            ) from None
        except MCPError as error:
            raise TurnError(f"{self._label} answered with an error: {error}") from None
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)


@asynccontextmanager
async def _pipes(child: Child, ended: Callable[[], None]) -> AsyncIterator[Any]:
    """The SDK's stdio transport, on a child that turnkit supervises."""
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, queued = anyio.create_memory_object_stream[SessionMessage]()

    async def receive() -> None:
        try:
            while lines := await child.read_lines():
                for line in lines:
                    with suppress(ValueError):  # Servers print banners and logs on stdout.
                        data = json.loads(line.decode(errors="replace"))
                        message = types.jsonrpc_message_adapter.validate_json(encode(data))
                        await deliver.send(SessionMessage(message))
        finally:
            ended()

    async def send() -> None:
        async for item in queued:
            child.write(encode(item.message.model_dump(by_alias=True, exclude_unset=True)) + b"\n")

    with deliver, incoming, outgoing, queued:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(receive)
            tasks.start_soon(send)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()
