"""The slots that bound CLI processes, first come first served, and the warm processes in them."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from turnkit.runtime.session import Session


class Pool:
    def __init__(self, limit: int, idle_timeout: float) -> None:
        self.idle_timeout = idle_timeout
        self._free = limit
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._idle: dict[Session, asyncio.Task[None]] = {}
        """Oldest first."""
        self._leaving: set[asyncio.Task[None]] = set()

    @property
    def has_room(self) -> bool:
        """Whether a slot can be had without waiting for a turn to end."""
        return self._free + len(self._idle) + len(self._leaving) > len(self._waiters)

    async def acquire(self, fits: Callable[[Session], bool]) -> Session | None:
        """Take a slot, with the warm process in it if one fits."""
        for session, watch in self._idle.items():
            if fits(session):
                del self._idle[session]
                watch.cancel()
                try:
                    await asyncio.wait([watch])
                except BaseException:
                    self._dismiss(session)
                    raise
                return session
        if self._free:
            self._free -= 1
            return None
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        if self._idle and len(self._leaving) < len(self._waiters):
            self.evict(next(iter(self._idle)))
        try:
            await waiter
        except BaseException:
            if waiter.done() and not waiter.cancelled():
                self.release()
            elif waiter in self._waiters:
                self._waiters.remove(waiter)
            raise
        return None

    def release(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                return waiter.set_result(None)
        self._free += 1
        return None

    def keep(self, session: Session) -> None:
        """Leave a process warm in its slot, unless a turn is waiting for one."""
        if len(self._waiters) > len(self._leaving):
            self._dismiss(session)
        else:
            self._idle[session] = asyncio.create_task(self._watch(session))

    def warm(self) -> list[Session]:
        return list(self._idle)

    def evict(self, session: Session) -> None:
        watch = self._idle.pop(session)
        watch.cancel()
        self._dismiss(session, watch)

    async def drain(self) -> None:
        """End every warm process."""
        for session in self.warm():
            self.evict(session)
        if self._leaving:
            await asyncio.wait(self._leaving)

    async def _watch(self, session: Session) -> None:
        expired = False
        try:
            with suppress(Exception):
                async with asyncio.timeout(self.idle_timeout) as timer:
                    await session.unattended()
            expired = timer.expired()
        finally:
            # Still listed, it has expired, died, set to work unasked, or is losing its loop.
            if self._idle.pop(session, None):
                await self._dismiss(session, gently=expired)

    def _dismiss(
        self, session: Session, watch: asyncio.Task[None] | None = None, *, gently: bool = True
    ) -> asyncio.Task[None]:
        async def leave() -> None:
            try:
                if watch:
                    await asyncio.wait([watch])
                if gently:
                    await session.finish(keep=False)
            finally:
                try:
                    await session.kill()
                finally:
                    self._leaving.discard(task)
                    self.release()

        self._leaving.add(task := asyncio.create_task(leave()))
        return task
