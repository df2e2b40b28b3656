"""Serves a script over HTTP."""

import asyncio
import math
import socket
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import msgspec
from aiohttp import web

from turnkit.core.value import encode
from turnkit.testing.actions import Fail, Hang, Raw
from turnkit.testing.reply import Reply
from turnkit.testing.request import Item, Request, WireName
from turnkit.testing.script import Script, refusal
from turnkit.testing.wires import chat, embeddings, messages, responses
from turnkit.testing.wires.common import Frames, Wire

MAX_REQUEST_BYTES = 256 * 1024 * 1024
"""The largest request body."""

WRITE_BYTES = 64 * 1024
"""Unpaced frames are gathered into writes of this size."""

_WIRES: dict[str, tuple[WireName, Wire]] = {
    "completions": ("chat", chat),
    "responses": ("responses", responses),
    "messages": ("messages", messages),
    "embeddings": ("embeddings", chat),  # Only for the form of its errors.
}
"""By the last part of the path, so that any base path works."""


class Server:
    """Answers from the current `script`, and passes on each request that is part of it."""

    def __init__(self, script: Callable[[], Script], record: Callable[[Request], None]) -> None:
        self._script, self._record = script, record

    async def run(self, listener: socket.socket, stop: Future[None]) -> None:
        """Serve until `stop` is set, then drop every connection."""
        handler = web.Server(self._handle, handler_cancellation=True, access_log=None)
        async with await asyncio.get_running_loop().create_server(
            handler, sock=listener, backlog=socket.SOMAXCONN
        ):
            await asyncio.wrap_future(stop)
            for connection in handler.connections:
                if connection.transport:
                    connection.transport.abort()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        endpoint = http.path.rpartition("/")[2]
        if http.method != "POST" or endpoint not in _WIRES:
            return _failure(chat, Fail(404, f"the scripted model does not serve {http.path}"))
        name, wire = _WIRES[endpoint]
        data = await http.clone(client_max_size=MAX_REQUEST_BYTES).read()
        script = self._script()
        try:
            body = msgspec.json.decode(data, type=dict[str, Any])
            if name == "embeddings":
                history = [Item("user", text) for text in embeddings.texts(body)]
                self._record(Request(name, http.path, http.headers, body, history, []))
                return _json(embeddings.whole(body, script.usage))
            history, tools = list(wire.history(body)), list(wire.tools(body))
            reply = self._reply(
                script, Request(name, http.path, http.headers, body, history, tools)
            )
        except Exception as error:  # A malformed body can fail in any way.
            return _failure(wire, refusal(error))

        streaming = bool(body.get("stream") and (reply.parts or not reply.fault))
        match reply.fault:
            case Raw(raw, status, headers):
                return _raw(raw.encode() if isinstance(raw, str) else raw, status, dict(headers))
            case Fail() if not streaming:
                return _failure(wire, reply.fault)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            if streaming:
                await response.prepare(http)
                await _send(wire.stream(reply, body), response)
        except ConnectionError:
            return response
        if isinstance(reply.fault, Hang):
            await asyncio.Event().wait()  # The client's leaving cancels this handler.
        return response if streaming else _json(wire.whole(reply, body))

    def _reply(self, script: Script, request: Request) -> Reply:
        if reply := script.aside(request):
            return reply
        self._record(request)
        return script.reply(request)


async def _send(frames: Frames, response: web.StreamResponse) -> None:
    pending = bytearray()
    for frame in frames:
        if isinstance(frame, bytes):
            pending += frame
            if len(pending) < WRITE_BYTES:
                continue
        await response.write(bytes(pending))
        pending.clear()
        await asyncio.sleep(0 if isinstance(frame, bytes) else frame)
    await response.write(bytes(pending))


def _raw(body: bytes, status: int, headers: dict[str, str]) -> web.Response:
    response = web.Response(body=body, status=status, headers=headers)
    is_stream = body.startswith((b"data:", b"event:", b":"))
    kind = "text/event-stream" if is_stream else "application/json"
    response.headers.setdefault("Content-Type", kind)
    return response


def _json(value: object) -> web.Response:
    return _raw(encode(value), 200, {})


def _failure(wire: Wire, fail: Fail) -> web.Response:
    status, body = wire.error(fail)
    headers = {}
    if (wait := fail.retry_after) is not None:  # Retry-After takes only whole seconds.
        headers = {"Retry-After": str(math.ceil(wait)), "Retry-After-Ms": str(round(wait * 1000))}
    return _raw(encode(body), status, headers)
