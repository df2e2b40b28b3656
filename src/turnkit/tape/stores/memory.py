"""Tapes in this process's memory. Only searching waits, so a turn never yields to the loop."""

import asyncio
import heapq
import threading
import time
from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TypeVar

from turnkit.core.errors import NotFound
from turnkit.tape.entry import Draft, Entry, now
from turnkit.tape.records import PENDING
from turnkit.tape.store import (
    END,
    Append,
    Appended,
    Found,
    Marked,
    MarkTaken,
    Query,
    TapeInfo,
    lease_lost,
    name_taken,
    new_uid,
    no_tape,
)
from turnkit.tape.words import entry_words

MAX_UNNAMED_TAPES = 1000
"""Idle tapes that turns did not name. Past this, the one idle for longest is dropped."""

MAX_EXPECTED_NAMES = 100_000
"""Names given out for unnamed tapes that have yet to be made."""

SEARCH_SLICE = 1000
"""Entries that a search looks at before it lets other tasks run."""

UNNAMED = "unnamed-"
_UNNAMED_LENGTH = len(UNNAMED) + 11 + 16  # The time and the random digits of `Tapes.new_name`.

T = TypeVar("T")


def _done(value: T) -> asyncio.Future[T]:
    future = asyncio.get_running_loop().create_future()
    future.set_result(value)
    return future


def _is_unnamed(name: str) -> bool:
    return len(name) == _UNNAMED_LENGTH and name.startswith(UNNAMED)


@dataclass(slots=True, eq=False)
class _Tape:
    """A tape's own entries, which follow the first `base` of its parent's."""

    name: str
    uid: str
    micros: int
    parent: "_Tape | None" = None
    base: int = 0
    holder: str | None = None
    expires: float = 0.0
    deleted: bool = False
    entries: list[Entry] = field(default_factory=list)
    ids_by_kind: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    words: dict[int, frozenset[str]] = field(default_factory=dict)
    """Of each entry that a search has passed, by id."""
    marks: set[str] = field(default_factory=set)
    fork_points: list[int] = field(default_factory=list)

    @property
    def head(self) -> int:
        return self.base + len(self.entries)

    def info(self) -> TapeInfo:
        return TapeInfo(self.name, self.uid, self.head, self.micros, self.holder)

    def lineage(self, after: int = 0) -> Iterator[tuple["_Tape", int]]:
        """This tape and its ancestors, each with the last id that it contributes."""
        tape, last = self, self.head
        while last > after:
            yield tape, last
            if not tape.parent:
                return
            tape, last = tape.parent, tape.base

    def select(self, last: int, query: Query) -> Iterable[Entry]:
        after, last = max(query.after, self.base), min(last, query.before - 1)
        step = -1 if query.newest_first else 1
        if query.kinds is None and query.limit == query.until == -query.since == END:
            return self.entries[after - self.base : max(last - self.base, 0)][::step]
        ids: Iterable[int] = range(after + 1, last + 1)[::step]
        if query.kinds is not None:
            runs = [
                map(of.__getitem__, range(bisect_right(of, after), bisect_right(of, last))[::step])
                for kind in set(query.kinds)
                if (of := self.ids_by_kind.get(kind))
            ]
            ids = runs[0] if len(runs) == 1 else heapq.merge(*runs, reverse=query.newest_first)
        entries, first = self.entries, self.base + 1
        since, until = query.since, query.until
        return (entry for id in ids if since <= (entry := entries[id - first]).micros < until)

    def newest(self, last: int) -> Iterator[Entry]:
        return reversed(self.entries[: last - self.base])


class MemoryStore:
    def __init__(self, max_unnamed: int = MAX_UNNAMED_TAPES) -> None:
        self._max_unnamed = max_unnamed
        self._lock = threading.Lock()  # `run_sync` may be called from several threads.
        self._tapes: dict[str, _Tape] = {}
        self._marks: dict[str, Marked] = {}
        self._sorted_marks: list[str] = []
        self._expected: OrderedDict[str, None] = OrderedDict()
        self._droppable: OrderedDict[str, _Tape] = OrderedDict()

    def expect(self, name: str) -> None:
        """Note a new unnamed tape, which tells it from one that has been dropped."""
        with self._lock:
            self._expected[name] = None
            if len(self._expected) > MAX_EXPECTED_NAMES:
                self._expected.popitem(last=False)

    def lookup(self, names: Sequence[str]) -> Awaitable[Sequence[TapeInfo]]:
        with self._lock:
            return _done([tape.info() for name in names if (tape := self._tapes.get(name))])

    def tapes(self, before: tuple[int, str], limit: int) -> Awaitable[Sequence[TapeInfo]]:
        with self._lock:
            older = [tape for tape in self._tapes.values() if (tape.micros, tape.uid) < before]
            newest = heapq.nlargest(limit, older, key=lambda tape: (tape.micros, tape.uid))
            return _done([tape.info() for tape in newest])

    def create(
        self, name: str, drafts: Sequence[Draft], source: str | None, at: int
    ) -> Awaitable[None]:
        with self._lock:
            if name in self._tapes:
                raise name_taken(name)
            parent = None
            if source is not None:
                if at > self._get(source).head:
                    raise no_tape(source)
                parent = next((t for t, _ in self._get(source).lineage() if t.base < at), None)
            tape = self._make(name)
            if parent:
                tape.parent, tape.base = parent, at
                insort(parent.fork_points, at)
            self._add(tape, drafts)
            self._rest(tape)
            return _done(None)

    def acquire(
        self, name: str, token: str, seconds: float, evict: str | None
    ) -> Awaitable[TapeInfo]:
        with self._lock:
            tape = self._tapes.get(name) or self._make(name)
            if tape.holder in (None, evict) or tape.expires < time.monotonic():
                tape.holder, tape.expires = token, time.monotonic() + seconds
                tape.micros = now()
                self._droppable.pop(name, None)
            return _done(tape.info())

    def renew(self, tokens: Mapping[str, str], seconds: float) -> Awaitable[None]:
        with self._lock:
            for name, token in tokens.items():
                if (tape := self._tapes.get(name)) and tape.holder == token:
                    tape.expires = time.monotonic() + seconds
            return _done(None)

    def append(self, append: Append) -> Awaitable[Appended]:
        with self._lock:
            tape = self._held(append.tape, append.token) if append.token else None
            if append.only_if is not None and append.only_if not in self._marks:
                raise NotFound(f"{append.only_if!r} is not set")
            self._check_marks(append.drafts)
            tape = tape or self._tapes.get(append.tape) or self._make(append.tape)
            unseen = tape.entries[max(append.seen - tape.base, 0) :]
            self._add(tape, append.drafts)
            head = tape.head
            if append.release:
                tape.holder = None
            if not tape.holder:
                self._rest(tape)
            return _done((head, unseen))

    def read(self, name: str, query: Query) -> Awaitable[Sequence[Entry]]:
        with self._lock:
            lineage = self._get(name).lineage(query.after)
            parts = lineage if query.newest_first else reversed(list(lineage))
            entries = chain.from_iterable(tape.select(last, query) for tape, last in parts)
            return _done(list(islice(entries, query.limit)))

    def marks(
        self, low: str, high: str, tape: str | None, limit: int, reverse: bool
    ) -> Awaitable[Sequence[Marked]]:
        with self._lock:
            keys = self._sorted_marks
            if tape is not None:
                keys = sorted(self._tapes[tape].marks) if tape in self._tapes else []
            span = range(bisect_left(keys, low), bisect_left(keys, high))
            return _done([self._marks[keys[i]] for i in span[:: -1 if reverse else 1][:limit]])

    def count_marks(self, low: str, high: str, limit: int) -> Awaitable[int]:
        with self._lock:
            keys = self._sorted_marks
            return _done(len(range(bisect_left(keys, low), bisect_left(keys, high))[:limit]))

    async def search(self, words: frozenset[str], tape: str | None, limit: int) -> Sequence[Found]:
        with self._lock:
            if tape is None:
                parts = [(each.name, each, each.head) for each in reversed(self._tapes.values())]
            else:
                parts = [(tape, each, last) for each, last in self._get(tape).lineage()]
        found: list[Found] = []
        entries = ((name, of, e) for name, of, last in parts for e in of.newest(last))
        for count, (name, of, entry) in enumerate(entries, 1):
            if len(found) == limit:
                break
            if (known := of.words.get(entry.id)) is None:
                known = of.words[entry.id] = entry_words(entry)
            if words <= known:
                found.append(Found(name, entry))
            if count % SEARCH_SLICE == 0:
                await asyncio.sleep(0)
        return found

    def delete(self, name: str, token: str) -> Awaitable[None]:
        with self._lock:
            self._erase(self._held(name, token))
            return _done(None)

    def close(self) -> Awaitable[None]:
        return _done(None)

    def _missing(self, name: str) -> NotFound:
        if not _is_unnamed(name) or name in self._expected:
            return no_tape(name)
        return NotFound(
            f"tape {name!r} is not in memory, which keeps the last {self._max_unnamed:,} unnamed "
            'tapes of this process: name the tape, or use a store such as "sqlite:///tapes.db"'
        )

    def _get(self, name: str) -> _Tape:
        if tape := self._tapes.get(name):
            return tape
        raise self._missing(name)

    def _held(self, name: str, token: str) -> _Tape:
        if (tape := self._tapes.get(name)) and tape.holder == token:
            return tape
        raise lease_lost(name)

    def _make(self, name: str) -> _Tape:
        if _is_unnamed(name):
            if name not in self._expected:
                raise self._missing(name)
            del self._expected[name]
        tape = self._tapes[name] = _Tape(name, new_uid(), now())
        return tape

    def _check_marks(self, drafts: Sequence[Draft]) -> None:
        is_set: dict[str, bool] = {}
        for each in drafts:
            for mark in each.clears:
                is_set[mark] = False
            for mark in each.marks:
                if is_set.get(mark, mark in self._marks):
                    raise MarkTaken(mark)
                is_set[mark] = True

    def _add(self, tape: _Tape, drafts: Sequence[Draft]) -> None:
        for id, each in enumerate(drafts, tape.head + 1):
            tape.entries.append(entry := each.numbered(id))
            tape.ids_by_kind[each.kind].append(id)
            for mark in each.clears:
                self._unmark(mark)
            for mark in each.marks:
                self._marks[mark] = Marked(tape.name, entry, mark)
                insort(self._sorted_marks, mark)
                tape.marks.add(mark)

    def _unmark(self, mark: str) -> None:
        if marked := self._marks.pop(mark, None):
            del self._sorted_marks[bisect_left(self._sorted_marks, mark)]
            self._tapes[marked.tape].marks.remove(mark)

    def _rest(self, tape: _Tape) -> None:
        """Let a tape that nobody holds be dropped, unless it has a name or an open request."""
        if _is_unnamed(tape.name) and not any(mark.startswith(PENDING) for mark in tape.marks):
            self._droppable[tape.name] = tape
            if len(self._droppable) > self._max_unnamed:
                self._erase(self._droppable.popitem(last=False)[1])
        else:
            self._droppable.pop(tape.name, None)

    def _erase(self, tape: _Tape) -> None:
        for mark in list(tape.marks):
            self._unmark(mark)
        del self._tapes[tape.name]
        tape.deleted = True
        while tape.deleted:
            if tape.fork_points:
                del tape.entries[tape.fork_points[-1] - tape.base :]
                tape.words.clear()
                return
            if not tape.parent:
                return
            del tape.parent.fork_points[bisect_left(tape.parent.fork_points, tape.base)]
            tape = tape.parent
