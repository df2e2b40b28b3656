"""The chat client's use of a tape: continue from its view, and record on it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from turnkit.core.errors import TapeWaiting, TurnTimeout
from turnkit.core.messages import History
from turnkit.tape import Tapes
from turnkit.tape.records import UNFINISHED, Record
from turnkit.tape.view import load_view
from turnkit.turn.redaction import redactor

LEASE_TIMEOUT = 30 * 60.0
"""Seconds to wait for other requests on the same tape."""
HISTORIES_KEPT = 16
"""How many tapes' histories a client keeps encoded between requests."""


@dataclass
class Exchange:
    """What a request continues from, and what it leaves to be recorded however it ends."""

    history: History = field(default_factory=History)
    records: list[Record] = field(default_factory=list)


class Recorder:
    def __init__(self, tapes: Tapes, secrets: Callable[[], tuple[str, ...]]) -> None:
        self._tapes, self._secrets = tapes, secrets
        self._kept: dict[str, tuple[int, History]] = {}
        """By a tape's uid: its history, and the head at which that is true."""

    @asynccontextmanager
    async def exchange(self, tape: str | None) -> AsyncIterator[Exchange]:
        if tape is None:
            yield Exchange()
            return
        await self._check_finished(tape)  # A tool that names its own turn's tape must not wait.
        try:
            async with asyncio.timeout(LEASE_TIMEOUT):
                writer = await self._tapes.hold(tape)
        except TimeoutError:
            raise TurnTimeout(f"tape {tape!r} stayed in use for {LEASE_TIMEOUT:g} s") from None
        exchange = Exchange()
        try:
            await self._check_finished(tape)
            head, exchange.history = self._kept.pop(writer.uid, (0, exchange.history))
            if head != writer.head:
                head, view = writer.head, await load_view(self._tapes, tape)
                view.close_calls()
                exchange.history = view.history
            yield exchange
            self._kept[writer.uid] = head + len(exchange.records), exchange.history
            if len(self._kept) > HISTORIES_KEPT:
                del self._kept[next(iter(self._kept))]
        finally:
            hide = redactor((), self._secrets())
            try:
                for record in exchange.records:
                    writer.add(hide.value(record) if hide else record)
            finally:
                await writer.release()

    async def _check_finished(self, tape: str) -> None:
        if await self._tapes.marks(UNFINISHED, tape=tape, limit=1):
            raise TapeWaiting(
                f"the last turn on tape {tape!r} is unfinished: wait for it, resume it or cancel it"
            )
