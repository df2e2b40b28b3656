"""When the next turn of a batch may start."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from turnkit.core.results import Failure


class Pace:
    """A rate limit pauses all starts and halves the turns at a time. Each success adds one back."""

    def __init__(self, concurrency: int) -> None:
        self.halted: Failure | None = None
        self._most = self._width = concurrency
        self._running = 0
        self._until = 0.0
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Waits for room, or for the batch to halt."""
        while not self.halted:
            pause = self._until - time.time()
            if pause <= 0 and self._running < self._width:
                break
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(pause if pause > 0 else None):
                    await self._changed.wait()
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            self._changed.set()

    def slow_down(self, until: float) -> None:
        if self._until <= time.time() < until:  # Turns that met the same limit count once.
            self._width = max(1, self._width // 2)
        self._until = max(self._until, until)

    def speed_up(self) -> None:
        self._width = min(self._most, self._width + 1)

    def halt(self, cause: Failure) -> None:
        self.halted = self.halted or cause
        self._changed.set()
