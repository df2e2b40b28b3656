"""A client for JSON-RPC 1.0, which most servers offer. It costs far less CPU than the SDK's."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from ssl import SSLContext
from typing import Any, TypeVar

import aiohttp
import msgspec
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import JSON_RPC_ERROR_CODE_MAP, A2AError, InternalError
from google.protobuf.message import Message
from yarl import URL

from turnkit.a2a import connection
from turnkit.a2a.mirror import Chunk, Update
from turnkit.a2a.protojson import as_json, from_json
from turnkit.a2a.settings import origin_of
from turnkit.chat.http import Sessions, linger, payload, route
from turnkit.chat.wires.sse import Frames
from turnkit.core.errors import UsageError
from turnkit.core.ids import new_id
from turnkit.core.value import encode

T = TypeVar("T")

KEEP_ALIVE = 1.0
"""Seconds that an idle connection is kept. Servers keep theirs longer, so a message, which cannot
be sent again, never meets one that is being closed."""
LINGER = 0.05
"""Seconds to wait, after a stream's last update, for the end that frees its connection."""

_ERRORS = {str(code): kind for kind, code in JSON_RPC_ERROR_CODE_MAP.items()}


class _ChunkResult(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    artifact_update: Chunk


class _ChunkReply(msgspec.Struct):
    result: _ChunkResult
    error: None = None


_decode_chunk = msgspec.json.Decoder(_ChunkReply).decode


def new_session(tls: SSLContext | None) -> aiohttp.ClientSession:
    tls = tls or connection.default_tls()
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=tls, keepalive_timeout=KEEP_ALIVE),
        # A balancer may pin a task's replica, and would not know its cookie in quotes.
        cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),
        timeout=aiohttp.ClientTimeout(
            sock_connect=connection.CONNECT_TIMEOUT, sock_read=connection.STALL_TIMEOUT
        ),
        auto_decompress=False,
    )


class DirectClient:
    """The methods of the SDK's client that a conversation uses."""

    def __init__(
        self, name: str, sessions: Sessions, url: str, token: str | None, streams: bool
    ) -> None:
        self._name, self._sessions, self._streams = name, sessions, streams
        self._url, self._proxy = route(url, None)
        self._headers = {
            "A2A-Version": "1.0",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "Accept-Encoding": "identity",  # So that the bound is on what is held.
            **({"Authorization": f"Bearer {token}"} if token else {}),
        }

    @classmethod
    def of(
        cls, card: pb.AgentCard, name: str, sessions: Sessions, base: URL, token: str | None
    ) -> "DirectClient | None":
        """None unless the card prefers plain JSON-RPC 1.0, at the origin that may see the token."""
        first = card.supported_interfaces[0]
        if (first.protocol_binding, first.protocol_version, first.tenant) == ("JSONRPC", "1.0", ""):
            url = URL(first.url)
            if origin_of(url) == origin_of(base) and url.user is url.password is None:
                with suppress(UsageError):  # A kind of proxy that only httpx has.
                    return cls(name, sessions, first.url, token, card.capabilities.streaming)
        return None

    def send_message(self, request: pb.SendMessageRequest) -> AsyncGenerator[Update]:
        if self._streams:
            return self._call("SendStreamingMessage", request, self._update)
        request.configuration.return_immediately = True
        return self._call("SendMessage", request, self._update)

    def subscribe(self, request: pb.SubscribeToTaskRequest) -> AsyncGenerator[Update]:
        return self._call("SubscribeToTask", request, self._update)

    async def get_task(self, request: pb.GetTaskRequest) -> pb.Task:
        [task] = [task async for task in self._call("GetTask", request, self._task)]
        return task

    async def cancel_task(self, request: pb.CancelTaskRequest) -> pb.Task:
        [task] = [task async for task in self._call("CancelTask", request, self._task)]
        return task

    async def _call(
        self, method: str, params: Message, read: Callable[[bytes, aiohttp.ClientResponse], T]
    ) -> AsyncGenerator[T]:
        call = {"jsonrpc": "2.0", "id": new_id(), "method": method, "params": as_json(params)}
        session = await self._sessions.current()
        data, headers = payload((encode(call),), self._headers)
        try:
            async with asyncio.timeout(connection.STALL_TIMEOUT):  # aiohttp bounds no write.
                response = await session.post(
                    self._url, data=data, headers=headers, proxy=self._proxy, allow_redirects=False
                )
            async with response:
                # Some servers send the protocol's errors under these two.
                if (status := response.status) >= 300 and status not in (400, 404):
                    raise connection.refusal(self._name, status, response.headers)
                connection.check_encoding(response.headers)
                frames, size, content = Frames(), 0, response.content
                while True:
                    connection.check_size(size := size + len(chunk := await content.readany()))
                    for frame in frames.feed(chunk):
                        try:
                            yield read(frame, response)
                        except GeneratorExit:
                            await linger(content, LINGER)
                            raise
                    if not chunk:
                        break
                if status >= 300:
                    raise connection.refusal(self._name, status, response.headers)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            reason = getattr(error, "os_error", "timed out")
            raise connection.unreachable(self._name, reason) from None
        except aiohttp.ClientHttpProxyError as error:
            reason = f"the proxy answered HTTP {error.status}"
            raise connection.unreachable(self._name, reason) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise connection.broken(self._name, error) from None

    def _update(self, frame: bytes, response: aiohttp.ClientResponse) -> Update:
        if response.status == 200:
            try:
                return _decode_chunk(frame).result.artifact_update
            except (ValueError, RecursionError):
                pass
        return from_json(self._result(frame, response), pb.StreamResponse)

    def _task(self, frame: bytes, response: aiohttp.ClientResponse) -> pb.Task:
        return from_json(self._result(frame, response), pb.Task)

    def _result(self, frame: bytes, response: aiohttp.ClientResponse) -> Any:
        reply = None
        with suppress(ValueError, RecursionError):
            reply = msgspec.json.decode(frame)
        match reply:
            case {"error": dict(error)}:
                kind = _ERRORS.get(str(error.get("code")), A2AError)
                raise kind(str(error.get("message", error)))
            case _ if response.status >= 300:
                raise connection.refusal(self._name, response.status, response.headers)
            case {"result": dict(result)}:
                return result
            case _ if response.content_type == "text/event-stream":  # The task may be fine.
                raise InternalError(frame[: connection.MAX_QUOTED].decode(errors="replace"))
        raise ValueError("not a JSON-RPC reply")
