"""What every request passes before the SDK sees it: authentication, then the limits."""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from a2a.server.context import ServerCallContext
from a2a.server.routes import ServerCallContextBuilder
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from turnkit.a2a.auth import Authenticator, Caller
from turnkit.a2a.errors import Refusal
from turnkit.a2a.settings import Settings
from turnkit.core.value import encode

MAX_DEPTH = 32
"""Arrays and objects inside each other, in one request."""
MAX_VALUES = 50_000
"""JSON values in one request. Converting each takes the event loop several microseconds."""
BODY_TIMEOUT = 60.0
"""Seconds for a request's body to arrive."""
REQUESTS_PER_TASK = 2
"""A caller may have this many requests and streams open, for each task that it may have."""
SPARE_REQUESTS = 64
"""Open requests beyond those, so that a caller with few tasks can still get and cancel them."""

_A2A_JSON = "application/a2a+json"
_VERSIONS = re.compile(r"(1\.0|0\.3)(\.\d+)?")
_REASONS = {-32005: "CONTENT_TYPE_NOT_SUPPORTED", -32009: "VERSION_NOT_SUPPORTED"}
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


def version_of(request: Request) -> str:
    return request.headers.get("a2a-version") or request.query_params.get("A2A-Version") or "0.3"


class Checked(Request):
    """A request whose caller is known, and whose body has been read within the limits."""

    caller: Caller
    context: ServerCallContext
    version: str
    content = b""
    parsed: Any = None

    async def body(self) -> bytes:
        return self.content

    async def json(self) -> Any:
        return self.parsed


class Contexts(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        assert isinstance(request, Checked)
        return request.context


Endpoint = Callable[[Checked], Awaitable[Response]]


class Guard:
    def __init__(self, auth: Authenticator, settings: Settings, wake: Callable[[], None]) -> None:
        self._auth, self._wake = auth, wake
        self._max_bytes = settings.max_body_bytes
        self._max_requests = REQUESTS_PER_TASK * settings.max_tasks_per_caller + SPARE_REQUESTS
        self._requests: Counter[str] = Counter()

    def __call__(self, endpoint: Endpoint, *, rpc: bool = False) -> ASGIApp:
        return _Guarded(self, endpoint, rpc)

    async def serve(self, request: Checked, send: Send, endpoint: Endpoint, rpc: bool) -> None:
        self._wake()
        name = None
        try:
            try:
                request.caller = await self._admit(request)
                self._requests[name := request.caller.name] += 1
                if request.method == "POST":
                    await self._read(request, rpc)
                response = await self._answer(request, endpoint)
            except Refusal as refusal:
                response = _refused(refusal, request, rpc)
            except ClientDisconnect:
                return
            if response.media_type == _A2A_JSON and not _names_a2a_json(request):
                response.headers["content-type"] = "application/json"
            await response(request.scope, request.receive, send)
        finally:
            if name is not None:
                self._requests[name] -= 1
                if not self._requests[name]:
                    del self._requests[name]

    async def _admit(self, request: Checked) -> Caller:
        if (caller := await self._auth(request.headers.get("authorization", ""))) is None:
            raise Refusal(401, "Send a valid token, as `Authorization: Bearer <token>`.")
        if self._requests[caller.name] >= self._max_requests:
            raise Refusal(429, f"You have {self._max_requests:,} requests and streams open.")
        return caller

    async def _read(self, request: Checked, rpc: bool) -> None:
        too_large = Refusal(413, f"The request is larger than {self._max_bytes:,} bytes.")
        length = request.headers.get("content-length", "")
        if length.isdecimal() and float(length) > self._max_bytes:
            raise too_large
        chunks, size = [], 0
        try:
            async with asyncio.timeout(BODY_TIMEOUT):
                async for chunk in request.stream():
                    if (size := size + len(chunk)) > self._max_bytes:
                        raise too_large
                    chunks.append(chunk)
        except TimeoutError:
            raise Refusal(408, f"The request did not arrive in {BODY_TIMEOUT:g} s.") from None
        request.content = b"".join(chunks).removeprefix(b"\xef\xbb\xbf")
        if not (request.content or rpc):
            return
        # This also keeps a web page from posting here without the browser asking first.
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind not in ("application/json", _A2A_JSON):
            raise Refusal(415, "Send `Content-Type: application/json`.", -32005)
        request.parsed = _parse(request.content)

    async def _answer(self, request: Checked, endpoint: Endpoint) -> Response:
        if not (known := _VERSIONS.fullmatch(version_of(request))):  # The SDK checks the major.
            raise Refusal(400, "A2A-Version must be 1.0 or 0.3.", -32009)
        request.version = known[1]
        request.context = context = ServerCallContext()
        context.state.update(
            headers={"a2a-version": request.version},
            caller=request.caller,
            scope=request.scope,
            body=request.parsed,
        )
        response = await endpoint(request)
        if refusal := context.state.get("refusal"):
            raise refusal
        return response


class _Guarded:
    """A class, because Starlette takes a function for a handler of requests."""

    def __init__(self, guard: Guard, endpoint: Endpoint, rpc: bool) -> None:
        self._guard, self._endpoint, self._rpc = guard, endpoint, rpc

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._guard.serve(Checked(scope, receive), send, self._endpoint, self._rpc)


def _parse(body: bytes) -> Any:
    too_deep = f"The request is nested more than {MAX_DEPTH} deep."
    try:
        parsed = msgspec.json.decode(body)
    except RecursionError:
        raise Refusal(400, too_deep) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refusal(400, f"The request is not valid JSON: {error}.", -32700) from None
    level, values = [parsed], 0
    for _ in range(MAX_DEPTH + 1):
        nested = [each for each in level if type(each) in (dict, list)]
        if not nested:
            return parsed
        if (values := values + sum(map(len, nested))) > MAX_VALUES:
            raise Refusal(413, f"The request has more than {MAX_VALUES:,} JSON values.")
        level = [v for each in nested for v in (each.values() if type(each) is dict else each)]
    raise Refusal(400, too_deep)


def _names_a2a_json(request: Request) -> bool:
    """Version 1.0.0 prescribed `application/json`, so other clients may know nothing else."""
    return any(_A2A_JSON in request.headers.get(name, "") for name in ("accept", "content-type"))


def _refused(refusal: Refusal, request: Checked, rpc: bool) -> Response:
    status, message = refusal.status, refusal.message
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if status in (429, 503):
        headers["Retry-After"] = "1"
    details = []
    if reason := _REASONS.get(refusal.code):
        kind = "type.googleapis.com/google.rpc.ErrorInfo"
        details.append({"@type": kind, "reason": reason, "domain": "a2a-protocol.org"})
    if not rpc:
        name = "FAILED_PRECONDITION" if refusal.code == -32009 else "INVALID_ARGUMENT"
        name = _STATUSES.get(status, name)
        error = {"code": status, "status": name, "message": message, "details": details}
        return Response(encode({"error": error}), status, headers, _A2A_JSON)
    id = request.parsed.get("id") if isinstance(request.parsed, dict) else None
    error = {"code": refusal.code, "message": message, "data": details}
    body = encode({"jsonrpc": "2.0", "id": id, "error": error})
    # JSON-RPC reports what is wrong with a message in the body alone.
    return Response(body, 200 if status == 400 else status, headers, "application/json")
