"""The way from a turn to its sink: one event at a time, with secrets taken out."""

import asyncio
from collections.abc import Callable

from turnkit.core.errors import SinkError, raised
from turnkit.core.events import Event, ReasoningDelta, Sink, TextDelta
from turnkit.turn.redaction import Redactor

MAX_PARTIAL = 512 * 1024
"""The characters of an unfinished message that are kept for followers and for a cut-off ending."""


class Outlet:
    def __init__(
        self, sink: Sink | None, redactor: Redactor | None, fail: Callable[[SinkError], None]
    ) -> None:
        self.sink = sink
        self.redactor = redactor
        self.partial: list[str] = []
        """The text of the message that is being streamed."""
        self._room = MAX_PARTIAL
        self._fail = fail
        self._busy = False
        self._queue: list[asyncio.Future[None]] = []
        self._watchers: list[asyncio.Future[None]] = []
        self._held: TextDelta | ReasoningDelta | None = None

    async def emit(self, event: Event, clean: bool = False) -> None:
        """Hand an event to the sink, and wait for it. Every delta passes here: keep it lean."""
        if type(event) is TextDelta:
            text = event.text
            if self.redactor and not clean and (self._held or self.redactor.suspect(text)):
                return await self._redact(event, self.redactor)
            if self._room > 0 and event.parent is None:
                self._room -= len(text)
                self.partial.append(text)
                if self._watchers:
                    self.wake()
        elif self.redactor and self.sink and not clean:
            if type(event) is ReasoningDelta:
                return await self._redact(event, self.redactor)
            event = self.redactor.value(event)
        while self._busy:  # A lock would cost more than all the rest of a delta's way.
            self._queue.append(waiter := asyncio.get_running_loop().create_future())
            await waiter
        if (sink := self.sink) is None:
            return None
        self._busy = True
        try:
            await sink(event)
        except Exception as cause:
            self.sink = None
            error = SinkError(f"the sink {raised(cause)}")
            self._fail(error)
            raise error from cause
        finally:
            self._busy = False
            if self._queue:
                _release(self._queue)

    async def _redact(self, event: TextDelta | ReasoningDelta, redactor: Redactor) -> None:
        kind, text = type(event), event.text
        if (held := self._held) and (type(held), held.parent) == (kind, event.parent):
            text = held.text + text
        else:
            await self.flush()
        shown, rest = redactor.split(text)
        self._held = kind(rest, event.parent) if rest else None
        if shown:
            await self.emit(kind(shown, event.parent), clean=True)

    async def flush(self) -> None:
        """The message is whole, so what was held back as the start of a secret was none."""
        held, self._held = self._held, None
        if held:
            await self.emit(held, clean=True)

    def restart(self) -> str:
        """Begin a new message, and give the text that was streamed of the last."""
        text, self.partial, self._room, self._held = "".join(self.partial), [], MAX_PARTIAL, None
        return text

    def changed(self) -> asyncio.Future[None]:
        """Done at the next delta or record."""
        self._watchers.append(watcher := asyncio.get_running_loop().create_future())
        return watcher

    def wake(self) -> None:
        if self._watchers:
            _release(self._watchers)


def _release(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
    waiters.clear()
