"""HTTP to a remote agent: where its card is, who gets the token, and what a failure means."""

from collections.abc import AsyncIterator, Mapping
from functools import cache
from ipaddress import ip_address
from ssl import SSLCertVerificationError, SSLContext

import httpx
from a2a.client import A2ACardResolver, AgentCardResolutionError
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import A2AError, InternalError
from yarl import URL

from turnkit.a2a.settings import origin_of
from turnkit.core.errors import ModelError, NotLoggedIn, ProtocolError, RateLimited, TurnError
from turnkit.tape.view import shorten

CONNECT_TIMEOUT = 15.0
"""Seconds to open a connection."""
STALL_TIMEOUT = 300.0
"""Seconds that the server may stay silent. A silent stream is then opened again."""
MAX_REPLY_BYTES = 128 * 1024 * 1024
"""The size of one reply or stream."""
MAX_QUOTED = 500
"""The characters of a server's own words in an error."""

BINDINGS = ["JSONRPC", "HTTP+JSON"]

default_tls = cache(httpx.create_ssl_context)


def check_size(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise ProtocolError(f"the remote agent sent more than {MAX_REPLY_BYTES:,} bytes")


def check_encoding(headers: Mapping[str, str]) -> None:
    if headers.get("content-encoding", "identity") != "identity":
        raise ProtocolError("the remote agent compressed a reply, which it was asked not to")


class _Bounded(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            check_size(size := size + len(chunk))
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def open_http(base: URL, token: str | None, tls: SSLContext | None) -> httpx.AsyncClient:
    """A client that follows no redirect, and shows the token to one origin."""

    async def sign(request: httpx.Request) -> None:
        if token and origin_of(URL(str(request.url))) == origin_of(base):
            request.headers["Authorization"] = f"Bearer {token}"

    async def bound(response: httpx.Response) -> None:
        check_encoding(response.headers)
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _Bounded(response.stream)

    return httpx.AsyncClient(
        headers={"Accept-Encoding": "identity"},  # So that the bound is on what is held.
        timeout=httpx.Timeout(STALL_TIMEOUT, connect=CONNECT_TIMEOUT),
        verify=tls or default_tls(),
        trust_env=base.host not in ("localhost", "127.0.0.1", "::1"),
        event_hooks={"request": [sign], "response": [bound]},
    )


async def find_card(http: httpx.AsyncClient, base: URL, *, has_token: bool) -> pb.AgentCard:
    """The card under the URL's path or else at its origin, with the interfaces that can be used."""
    try:
        card = await A2ACardResolver(http, str(base.with_query(None))).get_agent_card()
    except AgentCardResolutionError as error:
        if base.path == "/" or isinstance(error.__cause__, httpx.TransportError):
            raise
        card = await A2ACardResolver(http, str(base.origin())).get_agent_card()
    offered = [each for each in card.supported_interfaces if each.protocol_binding in BINDINGS]
    if not offered:
        raise ProtocolError(f"the agent at {base} offers neither JSON-RPC nor HTTP+JSON")
    usable = [each for each in offered if origin_of(URL(each.url)) == origin_of(base)]
    for each in () if usable else offered:
        if _is_address((url := URL(each.url)).host):
            # A server that knows only its socket, which may be behind a name or a mapped port.
            each.url = str(base.with_path(url.raw_path, encoded=True))
            usable.append(each)
    if has_token and not usable:
        raise NotLoggedIn(
            f"the card at {base} points to {URL(offered[0].url).origin()}, which will not be sent "
            "the token: give RemoteAgent that origin if you trust it"
        )
    del card.supported_interfaces[:]
    card.supported_interfaces.extend(usable or offered)
    return card


def _is_address(host: str | None) -> bool:
    try:
        ip_address(host or "")
    except ValueError:
        return False
    return True


def failure(name: str, error: Exception) -> TurnError:
    """One of the SDK's errors as ours. `delivered` says whether a message may have been taken."""
    cause = error.__cause__ or error.__context__
    found: TurnError
    if isinstance(cause, httpx.HTTPStatusError) and (
        (status := cause.response.status_code) not in (400, 404) or not isinstance(error, A2AError)
    ):
        return refusal(name, status, cause.response.headers)
    if isinstance(cause, httpx.ConnectTimeout):
        return unreachable(name, "timed out")
    if isinstance(cause, httpx.ConnectError):
        return unreachable(name, cause)
    if isinstance(cause, httpx.TransportError):
        return broken(name, cause)
    if isinstance(error, A2AError):
        internal = isinstance(error, InternalError) or "SSE stream error" in error.message
        found = ModelError(f"{name} refused: {quoted(error.message)}", retryable=internal)
        found.delivered = internal
    else:
        found = ProtocolError(f"{name} sent what is not A2A ({type(error).__name__})")
        found.delivered = True
    return found


def refusal(name: str, status: int, headers: Mapping[str, str]) -> TurnError:
    found: TurnError
    if status in (401, 403):
        return NotLoggedIn(f"{name} answered HTTP {status}: check its token")
    if status == 429:
        found = RateLimited(f"{name} has too many of this caller's tasks (HTTP 429)")
    else:
        found = ModelError(f"{name} answered HTTP {status}", retryable=status >= 500)
    found.delivered = status >= 500
    if (wait := headers.get("retry-after", "")).isdecimal():
        found.retry_after = float(wait)
    return found


def unreachable(name: str, reason: object) -> TurnError:
    cause = reason
    while isinstance(cause, BaseException):
        if isinstance(cause, SSLCertVerificationError):
            advice = "pass certificates= to trust a private authority"
            return ModelError(f"{name} is not trusted ({cause}): {advice}")
        cause = cause.__cause__ or cause.__context__
    return ModelError(f"{name} cannot be reached: {reason}", retryable=True)


def broken(name: str, cause: Exception) -> TurnError:
    found = ModelError(f"{name} broke the connection ({type(cause).__name__})", retryable=True)
    found.delivered = True
    return found


def quoted(text: str) -> str:
    return repr(shorten(text, MAX_QUOTED))
