"""Connections, and the bounds on every wait for a server."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Protocol, cast
from weakref import WeakKeyDictionary

from turnkit.chat.body import COPIED_BYTES, Base64, Body, slices
from turnkit.chat.faults import Cut, Fault, refusal
from turnkit.core.errors import UsageError

if TYPE_CHECKING:
    from ssl import SSLContext

    from aiohttp import ClientResponse, ClientSession, StreamReader
    from yarl import URL

STALL_TIMEOUT = 300.0
"""Seconds that a server may stay silent. Reasoning models think for minutes without a word."""
CONNECT_TIMEOUT = 15.0
"""Seconds to open a connection."""
MAX_REPLY_SECONDS = 3600.0
"""How long one reply may stream, so that endless keep-alives end too."""
MAX_REPLY_BYTES = 128 * 1024 * 1024
"""The size of one reply on the wire."""
MAX_REFUSAL_BYTES = 64 * 1024
"""How much of an error's body is read."""
WATCH_SECONDS = 0.5
"""How late a stall may be noticed."""
LINGER = 0.25
"""Seconds to wait, after a reply's last frame, for the end that frees its connection for reuse."""

_open_sessions: set["ClientSession"] = set()
"""Keeps a forgotten client's session from being collected before its generator has closed it."""


class Receiver(Protocol):
    async def __call__(self, chunk: bytes, /) -> bool:
        """Take the next bytes of a body, or `b""` at its end. Return whether that is enough."""


class Sessions:
    """A session for each event loop that asks for one."""

    def __init__(self, make: Callable[[], "ClientSession"]) -> None:
        self._make = make
        self._open: dict[object, tuple[ClientSession, AsyncGenerator[ClientSession, None]]] = {}

    async def current(self) -> "ClientSession":
        if (loop := asyncio.get_running_loop()) not in self._open:
            scope = self._scope(loop)
            self._open[loop] = await anext(scope), scope
        return self._open[loop][0]

    async def close(self) -> None:
        if found := self._open.get(asyncio.get_running_loop()):
            await found[1].aclose()

    async def _scope(self, loop: object) -> AsyncGenerator["ClientSession", None]:
        """A generator, because `asyncio.run` closes those: no connection outlives its loop."""
        _open_sessions.add(session := self._make())
        try:
            yield session
        finally:
            _open_sessions.remove(session)
            del self._open[loop]
            await session.close()


class Http:
    """A pool of connections for each event loop that uses it."""

    def __init__(
        self,
        stall_timeout: float,
        proxy: str | None,
        certificates: "str | os.PathLike[str] | SSLContext | None",
    ) -> None:
        if not stall_timeout > 0:
            raise UsageError("stall_timeout must be more than 0 seconds")
        self.stall_timeout = stall_timeout
        self._proxy = proxy
        self._tls = None if certificates is None else tls_context(certificates)
        self._routes: dict[str, tuple[URL, URL | None]] = {}
        self._sessions = Sessions(self._session)
        self._watchdogs: WeakKeyDictionary[ClientSession, _Watchdog] = WeakKeyDictionary()

    async def post(
        self, url: str, headers: Mapping[str, str], body: Body, receive: Receiver
    ) -> None:
        """Send a request, and hand the body of a successful response to `receive`."""
        session = await self._sessions.current()
        if (watchdog := self._watchdogs.get(session)) is None:
            watchdog = self._watchdogs[session] = _Watchdog(self.stall_timeout)
        if url not in self._routes:
            self._routes[url] = route(url, self._proxy)
        address, proxy = self._routes[url]
        data, headers = payload(body, headers)
        response, wait = None, watchdog.watch()
        try:
            try:
                async with wait.headers:
                    response = await session.post(
                        address, data=data, headers=headers, proxy=proxy, allow_redirects=False
                    )
            except Exception as error:
                raise self._fault(error) from None
            if response.status >= 300:
                raise await self._refusal(response, wait)
            await self._read(response.content, wait, receive)
        finally:
            watchdog.waits.discard(wait)
            if response is not None and not response.closed:
                response.release()  # The body has not ended, so this closes its connection.

    async def disconnect(self) -> None:
        await self._sessions.close()

    def _session(self) -> "ClientSession":
        import aiohttp

        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls or True),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
        )

    async def _read(self, content: "StreamReader", wait: "_Wait", receive: Receiver) -> None:
        wait.content, size, enough = content, 0, False
        while not enough:
            wait.since = monotonic()
            try:
                chunk = await content.readany()
            except Exception as error:
                raise self._fault(error) from None
            wait.since = None
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise Fault(f"sent more than {MAX_REPLY_BYTES:,} bytes in one reply")
            enough = await receive(chunk) or not chunk
        await linger(content, LINGER)

    async def _refusal(self, response: "ClientResponse", wait: "_Wait") -> Fault:
        body = bytearray()

        async def receive(chunk: bytes) -> bool:
            body.extend(chunk)
            return len(body) > MAX_REFUSAL_BYTES

        with suppress(Fault):  # The status says enough.
            await self._read(response.content, wait, receive)
        return refusal(response.status, response.headers, bytes(body[:MAX_REFUSAL_BYTES]))

    def _fault(self, error: Exception) -> Exception:
        """Say it in our own words: aiohttp's errors carry the request's headers and proxy URL."""
        import aiohttp

        match error:
            case aiohttp.ClientConnectorCertificateError():
                advice = "pass certificates= to trust a private authority"
                fault = Fault(f"is not trusted ({error.certificate_error}): {advice}")
            case aiohttp.ClientHttpProxyError():
                text = f"cannot be reached: the proxy answered HTTP {error.status}"
                fault = Fault(text, retryable=error.status >= 500)
            case aiohttp.ClientConnectorError():
                text = f"cannot be reached at {error.host}:{error.port}: {error.os_error}"
                fault = Fault(text, retryable=not isinstance(error, aiohttp.ClientSSLError))
            case aiohttp.ConnectionTimeoutError():
                fault = Fault(f"cannot be reached in {CONNECT_TIMEOUT:g} s", retryable=True)
            case TimeoutError():
                return Cut(f"sent nothing for {self.stall_timeout:g} s", retryable=True)
            case aiohttp.ClientError() | aiohttp.http.HttpProcessingError() | OSError():
                return Cut(f"broke the connection ({type(error).__name__})", retryable=True)
            case _:
                return error
        fault.delivered = False
        return fault


def payload(
    body: Body, headers: Mapping[str, str]
) -> tuple[bytes | AsyncIterator[bytes | memoryview], Mapping[str, str]]:
    """A body as aiohttp takes it, and the headers to go with it. A large one goes in slices."""
    if (size := sum(map(len, body))) > COPIED_BYTES or Base64 in map(type, body):
        return _streamed(slices(body)), {**headers, "content-length": str(size)}
    return b"".join(cast("tuple[bytes, ...]", body)), headers


async def linger(content: "StreamReader", seconds: float) -> None:
    """Wait for the end of a body, which frees its connection for reuse."""
    if not content.is_eof():
        with suppress(Exception):  # The reader has enough, whatever becomes of the connection.
            async with asyncio.timeout(seconds):
                await content.wait_eof()


async def _streamed(chunks: Iterator[bytes | memoryview]) -> AsyncIterator[bytes | memoryview]:
    for chunk in chunks:
        yield chunk


class _Wait:
    """One request's wait for its headers, and then for each piece of its content."""

    def __init__(self) -> None:
        self.began = monotonic()
        self.since: float | None = self.began
        """`None` while the receiver works: a slow sink is not the server's silence."""
        self.headers = asyncio.Timeout(None)
        self.content: StreamReader | None = None


class _Watchdog:
    """Fails the waits that last too long, with one timer for all requests and their chunks."""

    def __init__(self, timeout: float) -> None:
        self.waits: set[_Wait] = set()
        self._loop, self._timeout = asyncio.get_running_loop(), timeout
        self._ticking = False

    def watch(self) -> _Wait:
        self.waits.add(wait := _Wait())
        if not self._ticking:
            self._sleep()
        return wait

    def _sleep(self) -> None:
        self._ticking = True
        self._loop.call_later(min(self._timeout / 10, WATCH_SECONDS), self._check)

    def _check(self) -> None:
        now = monotonic()
        for wait in self.waits:
            stalled = wait.since is not None and now - wait.since >= self._timeout
            if wait.content is None:
                if stalled and wait.headers.when() is None:
                    wait.headers.reschedule(0)
            elif now - wait.began >= MAX_REPLY_SECONDS:
                wait.content.set_exception(Fault(f"did not finish in {MAX_REPLY_SECONDS:g} s"))
            elif stalled:
                wait.content.set_exception(TimeoutError())
        self._ticking = False
        if self.waits:
            self._sleep()


def route(url: str, proxy: str | None) -> tuple["URL", "URL | None"]:
    """Parse an address and find its proxy, once: aiohttp would do both on every request."""
    from urllib.request import getproxies, proxy_bypass

    from yarl import URL

    address = URL(url)
    local = address.host in ("localhost", "127.0.0.1", "::1")
    if proxy is None and not local and not proxy_bypass(address.host_port_subcomponent or ""):
        proxies = getproxies()
        proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy:
        return address, None
    with suppress(ValueError):
        through = URL(proxy if "://" in proxy else f"http://{proxy}")
        if through.scheme in ("http", "https") and through.host:
            return address, through
    raise UsageError('the proxy must be an http:// or https:// URL; proxy="" uses none')


def tls_context(certificates: "str | os.PathLike[str] | SSLContext") -> "SSLContext":
    import ssl

    if isinstance(certificates, ssl.SSLContext):
        return certificates
    try:
        return ssl.create_default_context(cafile=certificates)
    except OSError as error:
        raise UsageError(f"cannot load certificates from {certificates}: {error}") from None
