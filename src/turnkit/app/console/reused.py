"""Keeps the cost of polling to a small share of the server's time, however large the store."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

REST = 20
"""An answer is reused for this many times as long as it takes to work out."""
MAX_AGE = 60.0
"""Seconds after which it is forgotten, however long that is."""


@dataclass
class _Answer(Generic[T]):
    value: T
    made: float
    took: float
    fresh_for: float


class Reused(Generic[T]):
    """Works out one answer at a time."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, _Answer[T]] = {}
        self._lock = asyncio.Lock()

    async def get(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        async with self._lock:
            now = time.monotonic()
            self._answers = {k: a for k, a in self._answers.items() if now - a.made < MAX_AGE}
            last = self._answers.get(key)
            if last and now - last.made < last.fresh_for:
                return last.value
            value, took = await work(), time.monotonic() - now
            usual = min(took, last.took if last else 0)  # One slow run may be an import.
            self._answers[key] = _Answer(value, now + took, took, usual * REST)
            return value
