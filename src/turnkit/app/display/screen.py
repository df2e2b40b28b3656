"""Where a turn is shown: the plain screen, for pipes and files, and the way to write to one."""

import asyncio
import os
import re
import select
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Self, TextIO

from turnkit.app.display.text import columns, has_colour, safe

_STYLE = re.compile(r"\x1b\[[\d;]*m")


async def write(stream: TextIO, data: str | bytes) -> None:
    """Wait for a slow reader without blocking the event loop, so that deadlines and signals act.

    The descriptor is shared with other processes, so it cannot be made non-blocking. But once it
    is writable, it takes `PIPE_BUF` bytes at once.
    """
    if isinstance(data, str):
        text = data if has_colour(stream) else _STYLE.sub("", data)
        data = text.encode(stream.encoding, "replace")
    rest, descriptor = memoryview(data), stream.fileno()
    while rest:
        if not select.select([], [descriptor], [], 0)[1]:
            loop, writable = asyncio.get_running_loop(), asyncio.Event()
            loop.add_writer(descriptor, writable.set)
            try:
                await writable.wait()
            finally:
                loop.remove_writer(descriptor)
        rest = rest[os.write(descriptor, rest[: select.PIPE_BUF]) :]


class Screen:
    """Progress goes to `stream`, and the answer to stdout.

    Only the turn's end tells which message is the answer, so each is held until something follows.
    """

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.lock = asyncio.Lock()
        """Held by whoever writes, so that nothing is printed over a prompt."""
        self.activity = "Starting"
        self.running: dict[str, str] = {}
        """A line for each call that has not ended."""
        self._held: list[str] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    @property
    def width(self) -> int:
        return columns()

    async def text(self, delta: str) -> None:
        """Add to the agent's message."""
        self._held.append(delta)

    async def discard(self) -> None:
        """The message so far will be sent again."""
        self._held.clear()

    async def end_message(self) -> None:
        text, self._held = "".join(self._held).strip(), []
        if text:
            await self._print([safe(text)])

    async def answer(self, text: str) -> None:
        """The message so far was the answer, and this is the whole of it."""
        self._held.clear()
        if text:
            await write(sys.stdout, safe(text).removesuffix("\n") + "\n")

    async def print(self, *lines: str) -> None:
        await self._print(lines)

    async def gap(self) -> None:
        """Set what follows apart, where there is a reader to please."""

    async def rest(self) -> None:
        """Take away whatever moves, until the next thing is printed."""

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        """Have the screen for a prompt. The turn's events wait meanwhile."""
        async with self.lock:
            await self.end_message()
            await self.gap()
            yield

    async def _print(self, lines: Sequence[str]) -> None:
        await write(self.stream, "".join(f"{line}\n" for line in lines))
