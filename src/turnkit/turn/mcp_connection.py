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

from turnkit.core.errors import NotInstalled, NotLoggedIn, ProtocolError, TurnError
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

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
"""The largest message from an HTTP server, as a body or as an event."""

Spawn = Callable[..., Awaitable[Child]]


class Unanswered(TurnError):
    """The server got a call, and went away."""


class NotDelivered(TurnError):
    """The server did not take the call, so a new connection may."""


class _Bounded(httpx2.AsyncByteStream):
    """A body that the SDK will read whole."""

    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room = MAX_MESSAGE_BYTES
        async for chunk in self._body:
            if (room := room - len(chunk)) < 0:
                raise httpx2.StreamError(f"it is over {MAX_MESSAGE_BYTES >> 20} MiB")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


async def _bound(response: httpx2.Response) -> None:
    is_events = response.headers.get("content-type", "").lower().startswith("text/event-stream")
    if not is_events and isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _Bounded(response.stream)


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
        self._fault: ProtocolError | None = None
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
            # The bound on a body counts its bytes as they arrive, before any are unpacked.
            headers={"Accept-Encoding": "identity", **self._server.headers},
            timeout=httpx2.Timeout(CONNECT_TIMEOUT, read=None),  # Each request has a deadline.
            event_hooks={"response": [note, _bound]},
        )
        return streamable_http_client(
            self._server.url or "",
            http_client=await stack.enter_async_context(http),
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,
        )

    async def _stdio(self, stack: AsyncExitStack) -> Any:
        argv = [self._server.command, *self._server.args]
        env = environment(self._cwd, extra=self._server.env)
        child = self._child = await self._spawn(argv, cwd=self._cwd, env=env)
        stack.push_async_callback(child.finish, keep=False, grace=CLOSE_TIMEOUT)
        return _pipes(child, self._output_ended)

    def _output_ended(self, fault: ProtocolError | None) -> None:
        self._fault = fault
        self.end()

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
        elif self._fault:
            cause = str(self._fault)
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
            how = f"was stopped ({self._fault})" if self._fault else "went away"
            raise Unanswered(
                f"{self._label} {how} during the call, so its outcome is unknown. "
                "Check whether it took effect before you repeat it."
            ) from None
        except MCPError as error:
            raise TurnError(f"{self._label} answered with an error: {error}") from None
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)


def _message(line: bytes) -> types.JSONRPCMessage | None:
    """None for what is no message: servers print banners and logs on stdout."""
    data = None
    try:
        data = json.loads(line.decode(errors="replace"))
        return types.jsonrpc_message_adapter.validate_json(encode(data))
    except RecursionError:
        raise ProtocolError("it wrote a line that is nested too deeply") from None
    except ValueError:
        match data:  # A reply that was only dropped would leave its call waiting.
            case {"jsonrpc": _, "id": int() as id, **rest} if "method" not in rest:
                cause = "its reply is malformed, or nested too deeply"
                error = types.ErrorData(code=types.PARSE_ERROR, message=cause)
                return types.JSONRPCError(jsonrpc="2.0", id=int(id), error=error)
    return None


@asynccontextmanager
async def _pipes(child: Child, ended: Callable[[ProtocolError | None], None]) -> AsyncIterator[Any]:
    """The SDK's stdio transport, on a child that turnkit supervises."""
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, queued = anyio.create_memory_object_stream[SessionMessage]()

    async def receive() -> None:
        fault = None
        try:
            while lines := await child.read_lines():
                for message in filter(None, map(_message, lines)):
                    await deliver.send(SessionMessage(message))
        except ProtocolError as error:
            fault = error
        finally:
            ended(fault)

    async def send() -> None:
        async for item in queued:
            child.write(encode(item.message.model_dump(by_alias=True, exclude_unset=True)) + b"\n")

    with deliver, incoming, outgoing, queued:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(receive)
            tasks.start_soon(send)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()
