"""The server's socket, and uvicorn on it."""

import asyncio
import errno
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

import uvicorn
from starlette.types import ASGIApp
from yarl import URL

import turnkit as tk

CLOSE_TIMEOUT = 2
"""Seconds that open requests get to end, once the turns have drained."""


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
        listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except (socket.gaierror, UnicodeError):
        raise tk.TurnkitError(f"cannot listen on {host}: there is no such host") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise tk.TurnkitError(
                f"port {port} is in use: stop what has it, or give --port"
            ) from None
        why = os.strerror(error.errno or 0).lower()
        raise tk.TurnkitError(f"cannot listen on {host}, port {port}: {why}") from None
    # Connections inherit this. asyncio sets it only on those of sockets that it made.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return str(URL.build(scheme="http", host=host, port=port))


class _Uvicorn(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """uvicorn would close the port at a signal, and callers need it while turns drain."""
        return nullcontext()


@asynccontextmanager
async def answering(listener: socket.socket, app: ASGIApp) -> AsyncIterator[asyncio.Task[None]]:
    """The task ends early only if uvicorn fails."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=CLOSE_TIMEOUT,
    )
    task = asyncio.create_task((server := _Uvicorn(config)).serve([listener]))
    try:
        yield task
    finally:
        server.handle_exit(signal.SIGTERM, None)  # Which also ends the event streams.
        await task
