"""The console over HTTP: the page's files, signing in, and the calls of `Api`."""

import asyncio
import inspect
import mimetypes
from collections.abc import Awaitable, Callable, Collection, Mapping
from pathlib import Path
from urllib.parse import quote

import msgspec
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

import turnkit as tk
from turnkit.app.console.access import HEADERS, HostGuard, Sessions, is_cross_origin
from turnkit.app.console.api import Api
from turnkit.app.console.served import Schedules, Served
from turnkit.process.managed import Processes

MAX_BODY = 1024 * 1024
"""Bytes in one request, and so in a prompt."""
BODY_TIMEOUT = 30.0
"""Seconds for a request's body to arrive."""

_STATUSES = {tk.NotFound: 404, tk.AlreadyDecided: 409, tk.UsageError: 400, tk.TurnkitError: 503}

Method = Callable[[bytes], Awaitable[object]]


def _json(value: object, status: int = 200) -> Response:
    return Response(tk.to_json(value), status, media_type="application/json")


def _refusal(status: int, message: str) -> Response:
    return _json({"error": message}, status)


def _method(function: Callable[..., Awaitable[object]]) -> Method:
    """Calls `function` with the fields of a JSON object, checked against its signature."""
    fields = [
        (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default)
        for p in inspect.signature(function).parameters.values()
    ]
    decoder = msgspec.json.Decoder(msgspec.defstruct("Fields", fields, forbid_unknown_fields=True))

    def call(body: bytes) -> Awaitable[object]:
        try:
            return function(**msgspec.structs.asdict(decoder.decode(body)))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise tk.UsageError(f"the request is malformed: {error}") from None

    return call


async def _body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY:
                    raise tk.UsageError(f"the console takes at most {MAX_BODY:,} bytes at a time")
    except (ClientDisconnect, TimeoutError):
        raise tk.UsageError("the request did not arrive whole") from None
    return bytes(body)


class Console:
    """`app` answers `/` and all below `/console/`. It needs no lifespan events."""

    def __init__(
        self,
        tapes: tk.Tapes,
        agents: Mapping[str, Served],
        *,
        token: str,
        hosts: Collection[str],
        schedules: Schedules | None = None,
        processes: Processes | None = None,
    ) -> None:
        if not token.strip():
            raise tk.UsageError("the console's token is empty")
        self._token, self._sessions = token, Sessions(token)
        api = Api(tapes, agents, schedules, processes or Processes())
        self._methods = {name: _method(getattr(api, name)) for name in dir(api) if name[0] != "_"}
        files = Path(__file__).with_name("static").iterdir()
        self._files = {file.name: file.read_bytes() for file in files}
        routes = [
            Route("/", self._file),
            Route("/console/{name}", self._file),
            Route("/console/api/{name}", self._call, methods=["POST"]),
        ]
        self.app: ASGIApp = HostGuard(Starlette(routes=routes), hosts)

    def link(self, url: str) -> str:
        """Signs a browser in. The token is in the fragment, which reaches no log."""
        return f"{url.rstrip('/')}/#token={quote(self._token, safe='')}"

    async def _file(self, request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        if name not in self._files:
            return Response(status_code=404)
        return Response(self._files[name], 200, HEADERS, mimetypes.guess_type(name)[0])

    async def _call(self, request: Request) -> Response:
        try:
            response = await self._answer(request, request.path_params["name"])
        except tk.TurnkitError as error:
            status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
            response = _refusal(status, str(error))
        response.headers.update(HEADERS)
        return response

    async def _answer(self, request: Request, name: str) -> Response:
        if is_cross_origin(request):
            return _refusal(403, "the console answers only its own page")
        if name == "sign_in":
            if self._sessions.knows(await _body(request)):
                return self._sessions.begin(request)
            return _refusal(401, "that is not this server's token")
        if not self._sessions.admits(request):
            return _refusal(401, "sign in with the link that the server printed")
        if name == "sign_out":
            return self._sessions.end(request)
        if name not in self._methods:
            raise tk.NotFound(f"the console cannot {name!r}")
        return _json(await self._methods[name](await _body(request)))
