"""The JSON-RPC endpoint: the SDK's, with a shorter way for the calls that carry the load."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from a2a.server.events import Event
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import create_jsonrpc_routes
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import A2AError
from sse_starlette import EventSourceResponse
from starlette.responses import Response

from turnkit.a2a.guard import Checked, Contexts
from turnkit.a2a.handler import Handler
from turnkit.a2a.protojson import Json, as_json, from_json
from turnkit.core.value import encode

Method = Callable[[Any, Checked], Awaitable[Json | Response]]

_PAYLOADS = {
    pb.Task: "task",
    pb.Message: "message",
    pb.TaskStatusUpdateEvent: "statusUpdate",
    pb.TaskArtifactUpdateEvent: "artifactUpdate",
}


class Rpc:
    """The SDK's dispatch costs more than many a call, in conversions and in spans."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        [route] = create_jsonrpc_routes(handler, "/", Contexts(), enable_v0_3_compat=True)
        self._sdk = route.endpoint
        self._methods: dict[str, tuple[type[Any], Method]] = {
            "SendMessage": (pb.SendMessageRequest, self._send),
            "SendStreamingMessage": (pb.SendMessageRequest, self._stream),
            "GetTask": (pb.GetTaskRequest, self._get),
            "ListTasks": (pb.ListTasksRequest, self._list),
        }

    async def __call__(self, request: Checked) -> Response:
        if (call := self._plain(request)) is None:
            response: Response = await self._sdk(request)
            return response
        (method, params), id = call, request.parsed["id"]
        try:
            result = await method(params, request)
        except A2AError as error:
            return Response(encode(build_error_response(id, error)), media_type="application/json")
        if isinstance(result, Response):
            return result
        return Response(_reply(id, result), media_type="application/json")

    def _plain(self, request: Checked) -> tuple[Method, Any] | None:
        """None for all but a well-formed call of ours, so that the SDK words each mistake."""
        match request.version, request.parsed:
            case "1.0", {"jsonrpc": "2.0", "method": str(name), "id": id, "params": dict(params)}:
                if type(id) in (str, int) and name in self._methods:
                    kind, method = self._methods[name]
                    try:
                        return method, from_json(params, kind)
                    except Exception:
                        return None
        return None

    async def _send(self, params: pb.SendMessageRequest, request: Checked) -> Json:
        return _payload(await self._handler.on_message_send(params, request.context))

    async def _get(self, params: pb.GetTaskRequest, request: Checked) -> Json:
        return as_json(await self._handler.on_get_task(params, request.context))

    async def _list(self, params: pb.ListTasksRequest, request: Checked) -> Json:
        page = as_json(await self._handler.on_list_tasks(params, request.context))
        for task in page.get("tasks", ()) if params.include_artifacts else ():
            task.setdefault("artifacts", [])
        return {"tasks": [], "nextPageToken": "", "totalSize": 0} | page

    async def _stream(self, params: pb.SendMessageRequest, request: Checked) -> Response:
        events = self._handler.on_message_send_stream(params, request.context)
        first = await anext(events)  # Before the headers, so that a refusal has its own status.
        return EventSourceResponse(_frames(request.parsed["id"], first, events))


async def _frames(
    id: str | int, first: Event, rest: AsyncGenerator[Event]
) -> AsyncGenerator[bytes]:
    async with aclosing(rest):
        yield b"data: %b\r\n\r\n" % _reply(id, _payload(first))
        try:
            async for event in rest:
                yield b"data: %b\r\n\r\n" % _reply(id, _payload(event))
        except A2AError as error:
            yield b"event: error\r\ndata: %b\r\n\r\n" % encode(build_error_response(id, error))


def _payload(event: Event) -> Json:
    return {_PAYLOADS[type(event)]: as_json(event)}


def _reply(id: str | int, result: Json) -> bytes:
    return encode({"jsonrpc": "2.0", "id": id, "result": result})
