"""Carries connections between a sandbox's network and the host's."""

# ruff: noqa: SIM105  # contextlib is not built in.

import _socket
import _thread
import posix
import time

from turnkit.process.sandboxes.nono.kernel import load_nono

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Dial = Callable[[_socket.socket], _socket.socket]
    """Given a client, connects to where it should be led."""

MAX_CONNECTIONS = 256
"""The connections that one port carries at once. Any more are closed."""
MAX_HEAD = 64 * 1024
"""The bytes of a request's line and headers, and of one read."""
MAX_BODY = 16 * 1024 * 1024
"""The bytes of a request's body that nono adds a key to."""
THREAD_STACK = 1024 * 1024
"""Bytes. A connection takes two threads, and at the usual size a full port would reserve 4 GiB."""
CONNECT_TIMEOUT = 30.0
"""Seconds for a connection to be made, and for a request's headers to arrive."""

PROXY_PORT = 900
LOOPBACK = ("127.0.0.1", "::1")

_ACCEPT_PAUSE = 0.05


def tcp(host: str) -> _socket.socket:
    return _socket.socket(_socket.AF_INET6 if ":" in host else _socket.AF_INET)


def listen(host: str, port: int) -> _socket.socket:
    listener = tcp(host)
    listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    listener.bind((host.encode(), port))  # A str would load the IDNA codec.
    listener.listen(MAX_CONNECTIONS)
    return listener


def connect(
    hosts: tuple[str, ...], port: int, make: "Callable[[str], _socket.socket]" = tcp
) -> _socket.socket:
    """To the first of `hosts` that answers."""
    server = make(hosts[0])
    server.settimeout(CONNECT_TIMEOUT)
    if server.connect_ex((hosts[0].encode(), port)) == 0:
        return server
    server.close()
    if not hosts[1:]:
        raise ConnectionRefusedError
    return connect(hosts[1:], port, make)


def serve(listener: _socket.socket, dial: "Dial") -> None:
    """Relay each client in the background, until `listener` is shut down."""
    clients: set[_socket.socket] = set()

    def accept() -> None:
        while listener.getsockopt(_socket.SOL_SOCKET, _socket.SO_ACCEPTCONN):
            try:
                client = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
            except OSError:
                time.sleep(_ACCEPT_PAUSE)
                continue
            if len(clients) < MAX_CONNECTIONS:
                clients.add(client)
                try:
                    _thread.start_new_thread(carry, (client,))
                except RuntimeError:  # No thread is to be had, which costs only this connection.
                    clients.discard(client)
            del client  # A socket closes with its last reference.

    def carry(client: _socket.socket) -> None:
        try:
            server = dial(client)
            for end in (client, server):
                end.settimeout(None)
                end.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
            _thread.start_new_thread(_pour, (client, server))
            _pour(server, client)
        except (OSError, RuntimeError):
            pass
        finally:
            clients.discard(client)

    _thread.start_new_thread(accept, ())


def _pour(source: _socket.socket, sink: _socket.socket) -> None:
    how = _socket.SHUT_WR
    try:
        while data := source.recv(MAX_HEAD):
            sink.sendall(data)
    except OSError:
        how = _socket.SHUT_RDWR
    try:
        sink.shutdown(how)
    except OSError:
        pass


class Proxy:
    """One of nono's proxies. Starting takes 5 ms, so it waits until it is asked for."""

    def __init__(self, library: str, configure: "Callable[[Any], Any]") -> None:
        self._library = library
        self._configure = configure
        self._handle: Any = None

    def handle(self) -> "Any":
        with _LOADING:
            if self._handle is None:
                nono = _LOADED.get(self._library) or load_nono(self._library)
                _LOADED[self._library] = nono
                self._handle = nono.start_proxy(self._configure(nono))
        return self._handle

    def token(self) -> bytes:
        return str(self.handle().env_vars()["NONO_PROXY_TOKEN"]).encode()

    def send(self, request: bytes) -> _socket.socket:
        server = connect(LOOPBACK[:1], self.handle().port)
        server.sendall(request)
        return server

    def refused(self) -> list[str]:
        events = self._handle.drain_audit_events() if self._handle else ()
        denied = (event for event in events if event["denial_category"] == "host_denied")
        return [f"{event['target']}:{event['port']}" for event in denied]


_LOADING = _thread.allocate_lock()
_LOADED: "dict[str, Any]" = {}


def to_hosts(library: str, hosts: tuple[str, ...]) -> "tuple[Proxy, Dial]":
    proxy = Proxy(library, lambda nono: nono.ProxyConfig(allowed_hosts=list(hosts)))

    def dial(client: _socket.socket) -> _socket.socket:
        line, _, rest = _head(client).partition(b"\r\n")
        return proxy.send(
            b"%s\r\nProxy-Authorization: Bearer %s\r\n%s" % (line, proxy.token(), rest)
        )

    return proxy, dial


def to_origin(library: str, routes: "list[Any]") -> "tuple[Proxy, Dial]":
    """`routes` are those of one port, as tables."""

    def configure(nono: "Any") -> "Any":
        configs = []
        for index, route in enumerate(routes):
            posix.putenv(f"KEY_{index}", route["key"])
            configs.append(
                nono.RouteConfig(
                    f"api{index}",
                    route["origin"],
                    f"env://KEY_{index}",
                    inject_header=route["header"],
                    credential_format="Bearer {}" if route["header"] == "Authorization" else "{}",
                    tls_ca=route["ca_file"],
                )
            )
        return nono.ProxyConfig(routes=configs)

    proxy = Proxy(library, configure)

    def dial(client: _socket.socket) -> _socket.socket:
        head, gap, body = _head(client).partition(b"\r\n\r\n")
        line, *headers = head.split(b"\r\n")
        method, _, target = line.partition(b" ")
        # This proxy would open a tunnel to any port of the origin's host.
        if not method.isalpha() or method.upper() == b"CONNECT" or not target.startswith(b"/"):
            raise ConnectionRefusedError
        if any(header.lower().startswith(b"upgrade:") for header in headers):
            # Nono has no WebSockets. On this status alone Codex falls back without retrying.
            client.sendall(b"HTTP/1.1 426 Upgrade Required\r\nContent-Length: 0\r\n\r\n")
            raise ConnectionRefusedError
        if (length := _length(headers)) > MAX_BODY:
            _refuse_body(client, length - len(body))
            raise ConnectionRefusedError
        chosen = 0
        for index, route in enumerate(routes):
            name, stand_in = route["header"].lower().encode() + b":", route["stand_in"].encode()
            for place, header in enumerate(headers):
                if header.lower().startswith(name) and stand_in in header:
                    chosen, headers[place] = index, header.replace(stand_in, proxy.token())
        proxy.refused()  # Its log would otherwise fill up.
        line = b"%s /api%d%s" % (method, chosen, target)
        return proxy.send(b"\r\n".join([line, *headers]) + gap + body)

    return proxy, dial


def _length(headers: list[bytes]) -> int:
    for name, _, value in (header.partition(b":") for header in headers):
        if name.lower() == b"content-length" and value.strip().isdigit():
            return int(value.strip()[:20])
    return 0


def _refuse_body(client: _socket.socket, unread: int) -> None:
    """Nono hangs up while the client still sends, so that it never sees why, and tries again."""
    said = b"turnkit's sandbox passes on requests of at most %d MiB" % (MAX_BODY >> 20)
    head = b"HTTP/1.1 413 Content Too Large\r\nConnection: close\r\nContent-Length: %d" % len(said)
    client.sendall(head + b"\r\n\r\n" + said)
    while unread > 0 and (data := client.recv(MAX_HEAD)):
        unread -= len(data)


def _head(client: _socket.socket) -> bytes:
    """A request's line and headers, and as much of its body as came with them."""
    client.settimeout(CONNECT_TIMEOUT)
    data = b""
    while b"\r\n\r\n" not in data:
        if len(data) > MAX_HEAD or not (more := client.recv(MAX_HEAD)):
            raise ConnectionAbortedError
        data += more
    return data
