"""The JSON-RPC endpoint: the SDK's, with a shorter way for the call that carries the load."""

from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import create_jsonrpc_routes
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.responses import Response

from turnkit.a2a.guard import Checked, Contexts
from turnkit.a2a.handler import Handler
from turnkit.core.value import encode


class Rpc:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        [route] = create_jsonrpc_routes(handler, "/", Contexts(), enable_v0_3_compat=True)
        self._sdk = route.endpoint

    async def __call__(self, request: Checked) -> Response:
        """The SDK's dispatch costs a fifth of a SendMessage, mostly in spans that nobody reads."""
        if (params := _plain_send(request)) is None:
            response: Response = await self._sdk(request)
            return response
        id = request.parsed["id"]
        try:
            sent = await self._handler.on_message_send(params, request.context)
        except A2AError as error:
            reply = build_error_response(id, error)
        else:
            result = {"task" if isinstance(sent, pb.Task) else "message": MessageToDict(sent)}
            reply = {"jsonrpc": "2.0", "id": id, "result": result}
        return Response(encode(reply), media_type="application/json")


def _plain_send(request: Checked) -> pb.SendMessageRequest | None:
    """None for anything but a well-formed SendMessage, so that the SDK words each mistake."""
    match request.version, request.parsed:
        case "1.0", {"jsonrpc": "2.0", "method": "SendMessage", "id": id, "params": params}:
            if type(id) in (str, int):
                try:
                    return ParseDict(params, pb.SendMessageRequest(), ignore_unknown_fields=True)
                except Exception:
                    return None
    return None
