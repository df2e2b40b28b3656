"""The scripted model, as a test holds it."""

import asyncio
import socket
import threading
from concurrent.futures import Future
from os import PathLike
from pathlib import Path
from typing import Self

from turnkit.core.errors import UsageError
from turnkit.core.results import Usage
from turnkit.testing import settings
from turnkit.testing.actions import Step
from turnkit.testing.request import Request
from turnkit.testing.script import Script

USAGE = Usage(input_tokens=100, output_tokens=10)
"""What each step reports, unless its script says otherwise."""

MAX_REQUESTS = 10_000
"""How many of the latest requests a model remembers."""

REQUEST_TIMEOUT = 120.0
"""How long `requested` waits, in seconds."""

CLOSE_TIMEOUT = 10.0
"""How long closing waits for a step's function that is blocking the server, in seconds."""


class ScriptedModel:
    """A model API on loopback that answers each request with the next step of a script.

    It runs on a thread of its own while a `with` or `async with` block is open.
    """

    def __init__(self, *steps: Step, otherwise: Step | None = None, usage: Usage = USAGE) -> None:
        self.requests: list[Request] = []
        """The requests that took a step or asked for embeddings, oldest first."""
        self._arrived = 0
        self._waiters: dict[Future[None], int] = {}
        self._lock = threading.Lock()
        self._port: int | None = None
        self.play(*steps, otherwise=otherwise, usage=usage)

    def play(self, *steps: Step, otherwise: Step | None = None, usage: Usage = USAGE) -> None:
        """Replace the script. `otherwise` answers every request after the last step."""
        self._script = Script(steps, otherwise, usage)

    @property
    def url(self) -> str:
        """The server's origin, which Anthropic's clients take."""
        if self._port is None:
            raise UsageError("the model has not started: use `with ScriptedModel(...) as model`")
        return f"http://127.0.0.1:{self._port}"

    @property
    def base_url(self) -> str:
        """The address that OpenAI's clients take."""
        return f"{self.url}/v1"

    def env(self, provider: str, home: str | PathLike[str]) -> dict[str, str]:
        """Write a provider's settings under `home`, and return the variables that select them."""
        return settings.install(provider, Path(home).absolute(), self.url)

    async def requested(self, count: int = 1, timeout: float = REQUEST_TIMEOUT) -> None:
        """Wait until `count` requests have arrived since the model started."""
        waiter: Future[None] = Future()
        waiter.set_running_or_notify_cancel()  # So that a cancelled wait cannot race `_record`.
        with self._lock:
            if self._arrived >= count:
                return
            self._waiters[waiter] = count
        try:
            await asyncio.wait_for(asyncio.wrap_future(waiter), timeout)
        except TimeoutError:
            raise TimeoutError(
                f"{self._arrived} of {count} requests came in {timeout:g} s"
            ) from None
        finally:
            with self._lock:
                self._waiters.pop(waiter, None)

    def _record(self, request: Request) -> None:
        with self._lock:
            self.requests.append(request)
            del self.requests[:-MAX_REQUESTS]
            self._arrived += 1
            for waiter, count in self._waiters.items():
                if count == self._arrived:
                    waiter.set_result(None)

    def __enter__(self) -> Self:
        from turnkit.testing.server import Server

        listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._port = listener.getsockname()[1]
        self._stop: Future[None] = Future()
        serving = Server(lambda: self._script, self._record).run(listener, self._stop)
        self._thread = threading.Thread(target=asyncio.run, args=(serving,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set_result(None)
        self._thread.join(CLOSE_TIMEOUT)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.__exit__)
