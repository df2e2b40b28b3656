"""Who may talk to the console."""

import hmac
import secrets
import time
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

SESSION_SECONDS = 30 * 24 * 3600
"""How long a browser stays signed in."""

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cache-Control": "no-store",
}


def _host_name(authority: str) -> str | None:
    bare_ipv6 = authority.count(":") > 1 and "[" not in authority
    try:
        parts = urlsplit(f"//[{authority}]" if bare_ipv6 else f"//{authority}")
        _ = parts.port  # Raises unless it is a number.
    except ValueError:
        return None
    return None if "@" in authority or parts.path else parts.hostname


class HostGuard:
    """Refuses a request whose `Host` is none of `hosts`, which is what DNS rebinding sends.

    Only names are compared, since a tunnel or a proxy may change the port.
    """

    def __init__(self, app: ASGIApp, hosts: Collection[str]) -> None:
        self._app, self._names = app, {_host_name(host) for host in hosts} - {None}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan" and (
            _host_name(Headers(scope=scope).get("host", "")) not in self._names
        ):
            app = PlainTextResponse("This server does not answer to that host name.", 421)
        await app(scope, receive, send)


def is_cross_origin(request: Request) -> bool:
    """A page on another port of this host is of the same site, so the site is not enough."""
    if (site := request.headers.get("sec-fetch-site")) is not None:
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")  # Browsers send only this to plain HTTP on a network.
    return origin is not None and origin.partition("://")[2] != request.headers["host"]


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(), wanted.encode())


class Sessions:
    """A session has two halves, both derived from the token, so it outlives a restart.

    Scripts cannot read the cookie, but a browser sends it to every port of the host. The key is
    in the page's storage, which other ports cannot read. Neither opens the console alone.
    """

    def __init__(self, token: str) -> None:
        self._token = token

    def _sign(self, half: str, session: str) -> str:
        return hmac.new(self._token.encode(), f"{half} {session}".encode(), "sha256").hexdigest()

    @staticmethod
    def _cookie(request: Request) -> str:
        """Servers on different ports must not replace each other's."""
        return f"turnkit-{request.url.port or 0}"

    def knows(self, token: bytes) -> bool:
        return hmac.compare_digest(token, self._token.encode())

    def begin(self, request: Request) -> Response:
        session = f"{int(time.time()) + SESSION_SECONDS}-{secrets.token_hex(16)}"
        response = JSONResponse({"key": self._sign("key", session)})
        response.set_cookie(
            self._cookie(request),
            f"{session}.{self._sign('cookie', session)}",
            max_age=SESSION_SECONDS,
            path=None,  # The API's own folder, also behind a proxy that adds a prefix.
            secure=request.headers.get("origin", "").startswith("https:"),
            httponly=True,
            samesite="strict",
        )
        return response

    def end(self, request: Request) -> Response:
        response = JSONResponse(None)
        response.set_cookie(self._cookie(request), max_age=0, path=None)
        return response

    def admits(self, request: Request) -> bool:
        session, _, signature = request.cookies.get(self._cookie(request), "").partition(".")
        return (
            _same(signature, self._sign("cookie", session))
            and _same(request.headers.get("turnkit-key", ""), self._sign("key", session))
            and int(session.partition("-")[0]) > time.time()
        )
