"""TLS in front of a server on loopback."""

import asyncio
import os
import socket
import ssl
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

_CERTIFY = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    " -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(1024 * 1024):
            writer.write(data)
            await writer.drain()


@contextmanager
def relay(url: str, folder: Path) -> Iterator[tuple[str, str]]:
    """The `https` address of the server at `url`, and the file of its certificate."""
    env = {"PATH": os.environ["PATH"]}
    subprocess.run(_CERTIFY.split(), cwd=folder, env=env, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate := folder / "certificate.pem", folder / "key.pem")
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    stop: Future[None] = Future()

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        replies, requests = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        await asyncio.gather(_copy(reader, requests), _copy(replies, writer))

    async def serve() -> None:
        async with await asyncio.start_server(join, sock=listener, ssl=context):
            await asyncio.wrap_future(stop)

    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    try:
        yield f"https://127.0.0.1:{listener.getsockname()[1]}", str(certificate)
    finally:
        stop.set_result(None)
