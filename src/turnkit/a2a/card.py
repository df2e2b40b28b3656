"""The agent card."""

import time
from collections.abc import Mapping
from email.utils import formatdate
from typing import Any

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import a2a_pb2 as pb
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope
from yarl import URL

from turnkit.a2a.errors import Refusal
from turnkit.a2a.guard import version_of
from turnkit.a2a.register import digest
from turnkit.a2a.settings import URL_VARIABLE, ServerOptions, Settings
from turnkit.core.errors import UsageError
from turnkit.core.value import encode

MAX_AGE = 300
"""Seconds for which a client may keep the card."""

INPUT_MODES = (
    *("text/plain", "text/*", "application/json", "application/pdf"),
    *("image/png", "image/jpeg", "image/gif", "image/webp"),
)
_INTERFACES = (("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"))
_DERIVED = ("capabilities", "supportedInterfaces", "supported_interfaces")
_BEARER = {
    "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
    "securityRequirements": [{"schemes": {"bearer": {}}}],
}


class Cards:
    def __init__(
        self, name: str, settings: Settings, options: ServerOptions, secured: bool
    ) -> None:
        self._settings = settings
        self._modified = formatdate(time.time(), usegmt=True)
        given, extra = options.get("card") or {}, options.get("extended_card")
        if extra is not None and not secured:
            raise UsageError('extended_card is for authenticated callers, and auth is "none"')
        for field in _DERIVED:
            if field in given or field in (extra or {}):
                raise UsageError(f"a card cannot set {field}, which says what the server does")
        name = given.get("name", name)
        description = given.get("description", f"The agent {name}.")
        default = {
            "name": name,
            "description": description,
            "version": "1.0.0",
            "defaultInputModes": list(INPUT_MODES),
            "defaultOutputModes": ["text/plain" if settings.output is None else "application/json"],
            "skills": [{"id": "run", "name": name, "description": description, "tags": ["agent"]}],
            "capabilities": {
                "streaming": True,
                "pushNotifications": bool(settings.push_allow),
                "extendedAgentCard": extra is not None,
            },
            **(_BEARER if secured else {}),
        }
        self.public = _card(default, given)
        self.extended = None if extra is None else _card(default, given, extra)
        self.input_modes = [mode.lower() for mode in self.public.default_input_modes]

    def addressed(self, card: pb.AgentCard, scope: Scope) -> pb.AgentCard:
        url = self._settings.public_url or self._bound_url(scope)
        addressed = pb.AgentCard()
        for binding, version in _INTERFACES:
            addressed.supported_interfaces.add(
                url=url, protocol_binding=binding, protocol_version=version
            )
        addressed.MergeFrom(card)
        return addressed

    def _bound_url(self, scope: Scope) -> str:
        """From the socket, since a Host header says whatever the client likes."""
        host, port = scope.get("server") or ("", None)
        if host[:1] in ("", "/"):
            raise Refusal(
                500, f"The server has no address: set public_invoke_url or {URL_VARIABLE}."
            )
        path = scope.get("root_path", "") + self._settings.mount_path
        return str(URL.build(scheme=scope["scheme"], host=host, port=port, path=path))

    async def serve(self, request: Request) -> Response:
        try:
            addressed = self.addressed(self.public, request.scope)
        except Refusal as refusal:
            return Response(refusal.message, refusal.status, media_type="text/plain")
        # A client that names no version is one of 0.3, and needs that version's fields as well.
        current = version_of(request).startswith("1.")
        card = MessageToDict(addressed) if current else agent_card_to_dict(addressed)
        tag = f'"{digest(card)}"'
        headers = {
            "Cache-Control": f"max-age={MAX_AGE}",
            "ETag": tag,
            "Last-Modified": self._modified,
            "Vary": "A2A-Version",
        }
        if tag in request.headers.get("if-none-match", ""):
            return Response(None, 304, headers)
        return Response(encode(card), 200, headers, "application/json")


def _card(*layers: Mapping[str, Any]) -> pb.AgentCard:
    """A later layer's field replaces an earlier one's."""
    card = pb.AgentCard()
    for layer in layers:
        try:
            fields = ParseDict(dict(layer), pb.AgentCard())
        except (ParseError, TypeError) as error:
            raise UsageError(f"the agent card is not valid: {error}") from None
        for field, _ in fields.ListFields():
            card.ClearField(field.name)
        card.MergeFrom(fields)
    return card
