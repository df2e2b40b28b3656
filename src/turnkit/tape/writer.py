"""The holder of a tape's lease: it buffers entries and writes them in order, a batch at a time."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

from turnkit.core.errors import LeaseLost, StoreError
from turnkit.tape.entry import Draft, Entry, draft
from turnkit.tape.records import Record
from turnkit.tape.store import Append, Appended, MarkTaken, TapeInfo

if TYPE_CHECKING:
    from turnkit.tape.keeper import Keeper


@dataclass(slots=True)
class _Waiter:
    """A call of `commit`, `flush` or `release`, made when `position` drafts were buffered."""

    position: int
    durable: bool
    done: asyncio.Future[None]
    refusal: MarkTaken | None = None


_is_durable = attrgetter("durable")


def _ignore(_: object) -> None:
    pass


class Writer:
    """Made by `Tapes.hold`. It must be released."""

    def __init__(self, keeper: "Keeper", tape: TapeInfo, token: str) -> None:
        self.name = tape.name
        self.uid = tape.uid
        self.token = token
        self.head = tape.head
        """Up to here, every entry was there at the start, is ours, or went to `on_foreign`."""
        self.on_foreign: Callable[[Entry], None] = _ignore
        """Called in order for each entry that others append without the lease."""
        self.on_lost: Callable[[StoreError], None] = _ignore
        """Called once, when the lease is lost or a write fails."""
        self._keeper = keeper
        self._buffer: list[Draft] = []
        self._waiters: list[_Waiter] = []
        self._writing: Append | None = None
        self._known_head = tape.head
        self._durable = True
        self._releasing = False
        self._refusal: MarkTaken | None = None
        self._failure: StoreError | None = None
        self._released = False

    @property
    def dirty(self) -> bool:
        """Whether anything added is not yet readable."""
        return bool(self._buffer or (self._writing and self._writing.drafts))

    def add(
        self,
        record: Record,
        turn_id: str | None = None,
        marks: Sequence[str] = (),
        clears: Sequence[str] = (),
        payload: bytes = b"",
    ) -> None:
        """Buffer an entry. It is written at the next commit, or soon by itself.

        If one of its marks is taken, the next commit raises `MarkTaken`. The entry is then
        dropped with those added between it and that commit, and all others are written.
        """
        if self._releasing and not self._failure:
            raise LeaseLost(f"tape {self.name!r} has been released")
        if not self._failure:
            self._buffer.append(draft(record, turn_id, marks, clears, payload))

    async def commit(self) -> None:
        """Return once everything added so far would survive a loss of power."""
        await self._wait(durable=True)

    async def flush(self) -> None:
        """Return once everything added so far can be read."""
        await self._wait(durable=False)

    async def release(self) -> None:
        """Commit and give up the lease. This goes on even if the caller is cancelled."""
        if self._released:
            return
        self._releasing = True
        await self._wait(durable=True)

    def notice(self, head: int) -> None:
        """Learn that the tape has reached `head`."""
        self._known_head = max(self._known_head, head)
        if self._known_head > self.head:
            self.write()

    def fail(self, failure: StoreError) -> None:
        # A release in flight is what took the lease, if the keeper finds it gone.
        if not (self._failure or self._releasing):
            self._fail(failure)
            self.write()

    def write(self) -> None:
        """Start writing what is due, unless a write is under way."""
        if self._writing:
            return
        drafts, waiters = self._buffer, self._waiters
        self._buffer, self._waiters = [], []
        if self._failure or self._released:
            self._finish(waiters)
            return
        durable = self._releasing or any(map(_is_durable, waiters))
        behind = self._known_head > self.head
        if drafts or behind or self._releasing or (durable and not self._durable):
            durable = durable and bool(drafts or not self._durable)
            append = Append(self.name, drafts, self.token, self.head, durable, self._releasing)
            self._send(append, waiters)
        else:
            self._finish(waiters)

    def _wait(self, durable: bool) -> asyncio.Future[None]:
        done = self._keeper.loop.create_future()
        self._waiters.append(_Waiter(len(self._buffer), durable, done))
        self.write()
        return done

    def _send(self, append: Append, waiters: list[_Waiter]) -> None:
        self._writing = append
        sent = self._keeper.start(self._keeper.store.append, append)
        if sent.done():
            self._sent(append, waiters, sent)
        else:
            sent.add_done_callback(partial(self._sent, append, waiters))

    def _sent(self, append: Append, waiters: list[_Waiter], sent: asyncio.Future[Appended]) -> None:
        try:
            head, foreign = sent.result()
        except MarkTaken as refusal:
            self._send(self._without(refusal, append, waiters), waiters)
            return
        except StoreError as failure:
            self._fail(failure)
        except (Exception, asyncio.CancelledError) as error:
            wrapped = StoreError(f"tape {self.name!r} could not be written: {error!r}")
            wrapped.__cause__ = error
            self._fail(wrapped)
        else:
            self._durable = append.durable or (self._durable and not append.drafts)
            for entry in foreign:
                self.head = entry.id
                self._keeper.call(self.on_foreign, entry)
            self.head = head
            self._keeper.wake(self.name, head)
            if append.release:
                self._released = True
                self._keeper.let_go(self.name, self.token)
        self._writing = None
        self._finish(waiters)
        if self._waiters or self._known_head > self.head:
            self.write()

    def _without(self, refusal: MarkTaken, append: Append, waiters: list[_Waiter]) -> Append:
        """Cut from the refused draft to the commit that followed it, and blame that commit."""
        drafts = append.drafts
        setters = [i for i, each in enumerate(drafts) if refusal.mark in each.marks]
        start = setters[-1] if setters else 0
        later = [waiter for waiter in waiters if waiter.position > start]
        end = later[0].position if later else len(drafts)
        if later:
            later[0].refusal = refusal
        else:
            self._refusal = refusal
        for waiter in later:
            waiter.position -= end - start
        kept = [*drafts[:start], *drafts[end:]]
        return Append(self.name, kept, self.token, self.head, append.durable, append.release)

    def _fail(self, failure: StoreError) -> None:
        if not self._failure:
            self._failure = failure
            self._keeper.call(self.on_lost, failure)

    def _finish(self, waiters: list[_Waiter]) -> None:
        if self._failure and self._releasing and not self._released:
            self._released = True
            self._keeper.abandon(self.name, self.token)
        for waiter in waiters:
            if waiter.done.cancelled():
                continue
            error = self._failure or waiter.refusal
            if not error:
                error, self._refusal = self._refusal, None
            if error:
                waiter.done.set_exception(error)
            else:
                waiter.done.set_result(None)
