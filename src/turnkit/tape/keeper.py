"""The background work of one store on one event loop: queues, renewals and news of other writers.

One timer does it all, however many tapes are held or followed, and stops when none are.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from turnkit.core.errors import StoreError
from turnkit.tape import tokens
from turnkit.tape.store import END, LEASE_SECONDS, Append, TapeStore, lease_lost, no_tape
from turnkit.tape.writer import Writer

FLUSH_SECONDS = 0.05
"""The longest that an entry stays in a writer's buffer."""

POLL_SECONDS = 0.09
"""How often the store is asked what other processes did, for every thousand tapes of interest."""

CLOSE_POLL_SECONDS, CLOSE_POLLS, MAX_CLOSELY_WATCHED = 0.01, 15, 32
"""News comes in bursts, so a tape is looked at this often, this many times, after a follower has
caught up. Past this many tapes, the rest make do with `POLL_SECONDS`."""

RENEW_SECONDS = LEASE_SECONDS / 4
"""How often leases are renewed."""

P = ParamSpec("P")
T = TypeVar("T")

_keepers: "WeakValueDictionary[tuple[int, int], Keeper]" = WeakValueDictionary()


class Keeper:
    def __init__(self, store: TapeStore, loop: asyncio.AbstractEventLoop) -> None:
        self.store = store
        self.loop = loop
        self._writers: dict[str, Writer] = {}
        self._queues: dict[str, deque[asyncio.Future[None]]] = {}
        """For each tape that someone here holds or is acquiring, those who wait behind."""
        self._followers: dict[str, dict[asyncio.Future[None], int]] = {}
        self._close: dict[str, int] = {}
        """The tapes that are watched closely, and how many more times."""
        self._running: set[asyncio.Future[Any]] = set()
        self._ticking = False
        self._poll_at = self._renew_at = 0.0

    @staticmethod
    def of(store: TapeStore) -> "Keeper":
        loop = asyncio.get_running_loop()
        key = id(store), id(loop)  # A keeper holds on to both, so the ids cannot be reused.
        if (keeper := _keepers.get(key)) is None:
            keeper = _keepers[key] = Keeper(store, loop)
        return keeper

    def start(
        self, work: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """Begin work that goes on whatever becomes of the caller."""
        future: asyncio.Future[T]
        try:
            future = asyncio.ensure_future(work(*args, **kwargs))
        except Exception as error:
            future = self.loop.create_future()
            future.set_exception(error)
        if isinstance(future, asyncio.Task):  # The loop holds these only weakly.
            self._running.add(future)
            future.add_done_callback(self._running.discard)
        return future

    def call(self, callback: Callable[[T], None], argument: T) -> None:
        """Run a writer's callback. If it raises, that must not strand those who wait to commit."""
        try:
            callback(argument)
        except Exception as error:
            context = {"message": "A tape writer's callback raised", "exception": error}
            self.loop.call_exception_handler(context)

    async def hold(self, name: str, wait: bool) -> Writer | None:
        if name not in self._queues:
            self._queues[name] = deque()
        elif wait:
            await self._queue(name)
        else:
            return None
        token, evict = tokens.issue(), None
        try:
            while True:
                acquiring = self.start(self.store.acquire, name, token, LEASE_SECONDS, evict)
                tape = await asyncio.shield(acquiring)
                if tape.holder == token:
                    break
                if tape.holder and tape.holder != evict and tokens.is_dead(tape.holder):
                    evict = tape.holder
                elif wait:
                    await asyncio.sleep(POLL_SECONDS)
                else:
                    self.let_go(name, token)
                    return None
        except asyncio.CancelledError:
            acquiring.add_done_callback(lambda _: self.abandon(name, token))
            raise
        except BaseException:
            self.let_go(name, token)
            raise
        writer = self._writers[name] = Writer(self, tape, token)
        self._keep_ticking()
        return writer

    async def _queue(self, name: str) -> None:
        place = self.loop.create_future()
        self._queues[name].append(place)
        try:
            await place
        except asyncio.CancelledError:
            if not place.cancelled():
                self._call_next(name)
            raise

    def _call_next(self, name: str) -> None:
        queue = self._queues[name]
        while queue:
            if not (place := queue.popleft()).cancelled():
                place.set_result(None)
                return
        del self._queues[name]

    def let_go(self, name: str, token: str) -> None:
        """Forget a holder. If the store has not, the next one here evicts it."""
        tokens.retire(token)
        self._writers.pop(name, None)
        self._call_next(name)

    def abandon(self, name: str, token: str) -> None:
        """Let go, and try to spare other processes the wait for the lease to run out."""
        release = Append(name, (), token, durable=False, release=True)
        released = self.start(self.store.append, release)
        released.add_done_callback(lambda done: done.cancelled() or done.exception())
        self.let_go(name, token)

    async def changed(self, name: str, after: int, uid: str | None = None) -> None:
        """Wait until the tape has an entry past `after`. Raises `NotFound` once it is gone."""
        while True:
            woken = self.loop.create_future()
            self._followers.setdefault(name, {})[woken] = after
            try:
                found = await self.store.lookup([name])
                if not found or found[0].uid != (uid := uid or found[0].uid):
                    raise no_tape(name)
                if found[0].head > after:
                    return
                self._keep_ticking()
                if name not in self._writers:  # A writer here wakes its followers itself.
                    self._watch_closely(name)
                await woken
            finally:
                del self._followers[name][woken]
                if not self._followers[name]:
                    del self._followers[name]

    def wake(self, name: str, head: int = END) -> None:
        """Have those who follow the tape from before `head` look again."""
        if followers := self._followers.get(name):
            for woken, after in followers.items():
                if head > after and not woken.done():
                    woken.set_result(None)

    def notice(self, name: str, head: int) -> None:
        """Spread the news of an append that the tape's writer here, if any, did not make."""
        if writer := self._writers.get(name):
            writer.notice(head)
        self.wake(name, head)

    def _watch_closely(self, name: str) -> None:
        if not self._close:
            self.loop.call_later(CLOSE_POLL_SECONDS, self.start, self._poll_closely)
        if name in self._close or len(self._close) < MAX_CLOSELY_WATCHED:
            self._close[name] = CLOSE_POLLS

    async def _poll_closely(self) -> None:
        if names := [name for name in self._close if name in self._followers]:
            with suppress(StoreError):  # The ordinary poll deals with that.
                for tape in await self.store.lookup(names):
                    self.wake(tape.name, tape.head)
        self._close = {
            name: left - 1
            for name, left in self._close.items()
            if left > 1 and name in self._followers
        }
        if self._close:
            self.loop.call_later(CLOSE_POLL_SECONDS, self.start, self._poll_closely)

    def _keep_ticking(self) -> None:
        if not self._ticking:
            self._ticking = True
            self.loop.call_later(FLUSH_SECONDS, self._tick)

    def _tick(self) -> None:
        self._ticking = False
        if not (self._writers or self._followers):
            return
        self._keep_ticking()
        for writer in [writer for writer in self._writers.values() if writer.dirty]:
            writer.write()
        time = self.loop.time()
        if time >= self._poll_at:
            self._poll_at = END
            self.start(self._poll)
        if not self._renew_at:
            self._renew_at = time + RENEW_SECONDS
        elif time >= self._renew_at and self._writers:
            self._renew_at = END
            self.start(self._renew)

    async def _renew(self) -> None:
        try:
            # A lease that could not be renewed is still ours until another holder takes it.
            with suppress(StoreError):
                held = {name: writer.token for name, writer in self._writers.items()}
                await self.store.renew(held, LEASE_SECONDS)
        finally:
            self._renew_at = self.loop.time() + RENEW_SECONDS

    async def _poll(self) -> None:
        writers, began = dict(self._writers), self.loop.time()
        names = list(writers.keys() | self._followers.keys())
        try:
            found = {tape.name: tape for tape in await self.store.lookup(names)}
        except StoreError:
            for name in self._followers:
                self.wake(name)  # Each meets the failure itself.
            return
        finally:
            self._poll_at = began + POLL_SECONDS * max(1, len(names) / 1000)
        for name in names:
            tape = found.get(name)
            self.wake(name, tape.head if tape else END)
            if writer := writers.get(name):
                if tape and tape.holder == writer.token:
                    writer.notice(tape.head)
                else:
                    writer.fail(lease_lost(name))
