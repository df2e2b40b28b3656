"""The checks that tell when a program is ready."""

import re
import socket
from contextlib import closing, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from turnkit.core.errors import UsageError

PROBE_TIMEOUT = 5.0
"""Seconds that a port or a URL has to answer one probe."""

_LOOPBACK = ("127.0.0.1", "::1")

Ready = int | str | re.Pattern[str] | None


@dataclass(frozen=True)
class Port:
    port: int

    def __str__(self) -> str:
        return f"port {self.port}"

    def answers(self) -> bool:
        for host in _LOOPBACK:
            with suppress(OSError), socket.create_connection((host, self.port), PROBE_TIMEOUT) as s:
                if s.getsockname() != s.getpeername():  # A probe can be given the very port.
                    return True
        return False


@dataclass(frozen=True)
class Url:
    https: bool
    host: str
    port: int
    target: str

    def __str__(self) -> str:
        return f"the URL at {self.host}:{self.port}"  # The rest may hold a token.

    def answers(self) -> bool:
        from http.client import HTTPConnection, HTTPException, HTTPSConnection

        connect = HTTPSConnection if self.https else HTTPConnection
        try:
            with closing(connect(self.host, self.port, timeout=PROBE_TIMEOUT)) as connection:
                connection.request("GET", self.target)
                return connection.getresponse().status < 400
        except (OSError, HTTPException):
            return False


Check = Port | Url | re.Pattern[str] | None


def check_for(ready: Ready) -> Check:
    match ready:
        case int() if 0 < ready < 2**16 and not isinstance(ready, bool):
            return Port(ready)
        case str() if ready.lower().startswith(("http://", "https://")):
            return _url(ready)
        case str() if ready.strip() and "\n" not in ready and not ready.isdigit():
            return re.compile(re.escape(ready))
        case None | re.Pattern(pattern=str()):
            return ready
    raise UsageError(
        "ready must be a port (an int from 1 to 65535), a URL, or text or a compiled pattern "
        "to find in one line of output"
    )


def local_port(check: Check) -> int | None:
    """The port of this machine that the check waits for."""
    match check:
        case Port(port) | Url(host="localhost" | "127.0.0.1" | "::1", port=port):
            return port
    return None


def _url(text: str) -> Url:
    with suppress(ValueError):
        url = urlsplit(text)
        if url.hostname and not url.username and re.fullmatch(r"[!-~]+", text):
            url.hostname.encode("idna")  # As a probe would, which fails on an empty or long label.
            https = url.scheme == "https"
            target = (url.path or "/") + (f"?{url.query}" if url.query else "")
            return Url(https, url.hostname, url.port or (443 if https else 80), target)
    raise UsageError("the URL in ready must be in ASCII, with a host, a valid port and no login")
