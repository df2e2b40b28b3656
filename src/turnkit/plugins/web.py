"""The plugin that lets any agent read web pages, under the gate."""

import asyncio
import ipaddress
import re
import socket
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from turnkit.core.calls import Call
from turnkit.core.errors import UsageError
from turnkit.core.ids import new_id
from turnkit.core.interactions import Deny
from turnkit.core.schema import ShapeError
from turnkit.plugins.readable import readable
from turnkit.policy.calls import host_of
from turnkit.turn.context import Context
from turnkit.turn.hooks import Hooks
from turnkit.turn.threads import in_thread
from turnkit.turn.tools import FunctionTool, Tool, ToolError

if TYPE_CHECKING:
    from aiohttp import AddrInfoType, ClientResponse, ClientSession
    from yarl import URL

FETCH_TIMEOUT = 30.0
"""Seconds for a fetch, with all its redirects."""

MAX_BYTES = 4 * 1024 * 1024
"""How much of a body is read, after decompression."""

MAX_REDIRECTS = 10
"""In one fetch."""

PAGE_CHARACTERS = 30_000
"""How much text one call returns."""

_NAME = "web_fetch"
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"User-Agent": "turnkit", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|xml|javascript|(x-)?yaml|toml)")

_UNICAST_V6 = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_SPECIAL = [
    ipaddress.ip_network(network)
    for network in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "3fff::/20")
]
"""Not public, though some or all versions of Python say so. The single address is Azure's host."""


def is_public(address: str) -> bool:
    """Whether an IP address, or the IPv4 address that it wraps, is on the public internet."""
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, ipaddress.IPv6Address):
        if ip in _NAT64:
            ip = ipaddress.IPv4Address(ip.packed[-4:])
        elif wrapped := ip.ipv4_mapped or ip.sixtofour:
            ip = wrapped
        elif ip not in _UNICAST_V6:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in each for each in _SPECIAL)


class WebFetch(Hooks):
    """Gives `web_fetch`, which reaches only public addresses unless `allow_private` is set."""

    def __init__(
        self,
        *,
        allow_private: bool = False,
        timeout: float = FETCH_TIMEOUT,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        if not (timeout > 0 and max_bytes > 0):
            raise UsageError("timeout and max_bytes must be above zero")
        self._allow_private, self._timeout, self._max_bytes = allow_private, timeout, max_bytes

    def tools(self) -> list[Tool]:
        return [_FetchTool(self._fetch, name=_NAME, kind="fetch", idempotent=True)]

    async def _fetch(
        self,
        ctx: Context[Any],
        url: Annotated[str, "An http:// or https:// address."],
        offset: Annotated[int, Meta(ge=0), "Where to go on in a long page, in characters."] = 0,
    ) -> str:
        """Read a web page or a text file from the internet. HTML comes as plain Markdown."""
        import aiohttp

        refused: list[str] = []

        def open_socket(info: "AddrInfoType") -> socket.socket:
            # Here, and not on the name: a name can resolve otherwise the second time.
            family, kind, protocol, _, (address, *_) = info
            if not (self._allow_private or is_public(str(address))):
                refused.append(str(address))
                raise PermissionError
            return socket.socket(family, kind, protocol)

        connector = aiohttp.TCPConnector(socket_factory=open_socket)
        unlimited = aiohttp.ClientTimeout()
        try:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=unlimited) as session,
                asyncio.timeout(self._timeout),
            ):
                heading, text = await self._follow(ctx, session, _parsed(url))
        except TimeoutError:
            raise ToolError(f"The page did not arrive in {self._timeout:g} s.") from None
        except aiohttp.ClientError as error:
            if refused and isinstance(error, aiohttp.ClientConnectorError):
                raise ToolError("Not fetched: the host's address is not a public one.") from None
            raise ToolError(f"Not fetched: {type(error).__name__}: {error}") from None
        end = offset + PAGE_CHARACTERS
        more = f"\n[There is more: read on with offset={end}.]" if len(text) > end else ""
        return f"{heading}\n\n{text[offset:end]}{more}"

    async def _follow(
        self, ctx: Context[Any], session: "ClientSession", url: "URL"
    ) -> tuple[str, str]:
        for _ in range(MAX_REDIRECTS + 1):
            if boundary := ctx.turn.boundary:
                await boundary.check_url(str(url))
            async with session.get(url, headers=_HEADERS, allow_redirects=False) as response:
                location = response.headers.get("Location")
                if response.status not in _REDIRECTS or location is None:
                    return await self._read(response)
            try:
                target = _parsed(location, base=url)
            except ShapeError:
                raise ToolError("It redirects to an address that cannot be fetched.") from None
            if target.host != url.host:
                await _judge_redirect(ctx, target)
            url = target
        raise ToolError(f"It redirects more than {MAX_REDIRECTS} times.")

    async def _read(self, response: "ClientResponse") -> tuple[str, str]:
        url, kind = str(response.url), response.content_type
        if response.status >= 400:
            raise ToolError(f"{url} answered with HTTP status {response.status}.")
        if "Content-Type" in response.headers and not _TEXT.fullmatch(kind):
            raise ToolError(f"{url} is {kind}, and only text can be read.")
        body = bytearray()
        while len(body) <= self._max_bytes and (chunk := await response.content.readany()):
            body += chunk
        text = body[: self._max_bytes].decode(response.charset or "utf-8-sig", "replace")
        if kind in ("text/html", "application/xhtml+xml"):
            text = await in_thread(lambda: readable(text, url))
        cut = f", cut after {self._max_bytes:,} bytes" if len(body) > self._max_bytes else ""
        return f"[{url}{cut}]", text


class _FetchTool(FunctionTool):
    def describe(self, call_id: str, input: dict[str, Any], cwd: str) -> Call:
        url = _parsed(self.signature.arguments(input)["url"])
        return Call(call_id, _NAME, "fetch", input, url=str(url))


def _parsed(text: str, base: "URL | None" = None) -> "URL":
    """The one spelling that both the gate and the connection get."""
    from yarl import URL

    try:
        url = (base.join(URL(text)) if base else URL(text.strip())).with_fragment(None)
    except ValueError:
        url = URL()
    if host_of(str(url)) is None:
        raise ShapeError("Give a whole http:// or https:// address, without a user name.")
    return url


async def _judge_redirect(ctx: Context[Any], url: "URL") -> None:
    """Pass the gate as a call of its own. If that would ask, the model must make the call."""
    turn = ctx.turn
    call = Call(new_id(), _NAME, "fetch", {"url": str(url)}, url=str(url), parent=ctx.call_id)
    if objection := turn.gate.objection(call):
        raise ToolError(
            f"It redirects to {url}, which was not fetched: {objection}. Fetching that address "
            "is a call of its own."
        )
    verdict = await turn.gate(call, idempotent=True)
    if not isinstance(verdict, Call):
        reason = verdict.reason if isinstance(verdict, Deny) else "it waits for approval"
        raise ToolError(f"It redirects to {url}, which was not fetched: {reason}")
    await turn.finish(call.id, "completed", "The redirect is followed.")
