"""Who may talk to the console."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def _host_name(authority: str) -> str | None:
    bare_ipv6 = authority.count(":") > 1 and "[" not in authority
    try:
        parts = urlsplit(f"//[{authority}]" if bare_ipv6 else f"//{authority}")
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
