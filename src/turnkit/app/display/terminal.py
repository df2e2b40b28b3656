"""The screen at a terminal: finished lines scroll up, above a footer that is redrawn."""

import asyncio
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self, TextIO

from turnkit.app.display.markdown import Blocks, render
from turnkit.app.display.screen import Screen, write
from turnkit.app.display.text import cyan, dim

FRAME_INTERVAL = 0.1
"""Seconds between redraws of the footer."""

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


class Terminal(Screen):
    """Streams the agent's messages as Markdown, if stdout is the terminal too."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._streams = sys.stdout.isatty()
        self._blocks = Blocks()
        self._preview: tuple[str, list[str]] = ("", [])
        self._in_message = False
        """Whether the last thing printed was part of a message."""
        self._spaced = True
        """Whether the last line printed was blank."""
        self._streamed = False
        self._footer_height = 0
        self._began = time.monotonic()

    async def __aenter__(self) -> Self:
        self._animation = asyncio.create_task(self._animate())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.rest()

    @property
    def width(self) -> int:
        return self._size().columns

    def _size(self) -> os.terminal_size:
        with suppress(OSError):
            if all(size := os.get_terminal_size(self.stream.fileno())):
                return size
        return os.terminal_size((80, 24))

    async def text(self, delta: str) -> None:
        if not self._streams:
            return await super().text(delta)
        self._streamed = True
        for block in self._blocks.feed(delta):
            await self._print_block(block)
            await asyncio.sleep(0)  # One delta may hold a whole book, and Ctrl-C must act.
        return None

    async def discard(self) -> None:
        await super().discard()
        self._blocks = Blocks()

    async def end_message(self) -> None:
        await super().end_message()
        rest, self._blocks = self._blocks.unfinished, Blocks()
        if rest:
            await self._print_block(rest)
        if self._in_message:
            self._in_message = False
            await self.gap()

    async def answer(self, text: str) -> None:
        if not self._streams:
            await self.rest()
            return await super().answer(text)
        if not self._streamed:
            await self.text(text)
        return await self.end_message()

    async def print(self, *lines: str) -> None:
        if self._streams:
            await self.end_message()
        await self._print(lines)

    async def gap(self) -> None:
        await self._print([] if self._spaced else [""])

    async def rest(self) -> None:
        self._animation.cancel()
        with suppress(OSError):  # The terminal may have hung up.
            await self._print([])

    async def _print_block(self, block: str) -> None:
        if lines := render(block, self.width):
            await self._print(lines if self._spaced else ["", *lines])
            self._in_message = True

    async def _print(self, lines: Sequence[str]) -> None:
        if lines:
            self._spaced = not lines[-1]
        await write(self.stream, self._erase() + "".join(f"{line}\n" for line in lines))

    def _erase(self) -> str:
        height, self._footer_height = self._footer_height, 0
        return "\x1b[A" * (height - 1) + "\r\x1b[J" if height else ""

    async def _animate(self) -> None:
        with suppress(OSError):
            while True:
                await asyncio.sleep(FRAME_INTERVAL)
                async with self.lock:
                    erase, footer = self._erase(), self._footer()
                    self._footer_height = len(footer)
                    await write(self.stream, erase + _NO_WRAP + "\n".join(footer) + _WRAP)

    def _footer(self) -> list[str]:
        size, elapsed = self._size(), time.monotonic() - self._began
        if (source := self._blocks.unfinished) != self._preview[0]:
            self._preview = source, render(source, size.columns)
        frame = _SPINNER[int(elapsed / FRAME_INTERVAL) % len(_SPINNER)]
        lines = list(self.running.values())
        if preview := self._preview[1]:
            lines += [*([] if self._spaced else [""]), *preview]
        lines += ["", f"{cyan(frame)} {dim(f'{self.activity} · {elapsed:.0f} s · Ctrl-C stops')}"]
        # The cursor cannot go back to a line that has scrolled away.
        return lines[-max(size.lines - 1, 1) :]
