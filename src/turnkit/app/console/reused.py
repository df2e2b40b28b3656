"""Keeps the cost of polling to a small share of the server's time, however large the store."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

REST = 20
"""An answer is reused for this many times as long as it took."""
MAX_AGE = 60.0
"""Seconds after which it is worked out again, however long that takes."""


class Reused(Generic[T]):
    """Works out one answer at a time."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, tuple[float, T]] = {}
        self._lock = asyncio.Lock()

    async def get(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        async with self._lock:
            began = time.monotonic()
            self._answers = {k: kept for k, kept in self._answers.items() if kept[0] > began}
            if key not in self._answers:
                answer, ended = await work(), time.monotonic()
                self._answers[key] = ended + min((ended - began) * REST, MAX_AGE), answer
            return self._answers[key][1]
