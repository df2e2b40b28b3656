"""Everything that can be done with tapes, over any store."""

import asyncio
import builtins
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime
from typing import Literal, Self, overload

from turnkit.core.errors import NotFound, UsageError
from turnkit.core.interactions import Allow, Answer, Deny, Request
from turnkit.tape import requests
from turnkit.tape.entry import Entry, checked, draft, now, to_micros
from turnkit.tape.keeper import Keeper
from turnkit.tape.records import KINDS, Anchor, Forked, Record
from turnkit.tape.store import END, Append, Found, Marked, Query, TapeInfo, TapeStore, no_tape
from turnkit.tape.stores import open_store
from turnkit.tape.stores.memory import UNNAMED, MemoryStore
from turnkit.tape.words import text_words
from turnkit.tape.writer import Writer

DEFAULT_TAPE = "default"

PAGE = 500
"""Entries that `follow` and `export` read at a time."""

MAX_SEARCH_WORDS = 64
"""Different words in one search."""


def _name(name: str) -> str:
    if not isinstance(name, str):
        raise UsageError(f"a tape's name is a string, not {type(name).__name__}")
    return name


def _count(what: str, value: int | None, default: int = END) -> int:
    if value is None:
        return default
    if not isinstance(value, int) or value < 0:
        raise UsageError(f"`{what}` is a whole number from 0, not {value!r}")
    return min(value, END)


class Tapes:
    """The tapes in a store: a URL, a `TapeStore`, or memory if left out. Opened on first use."""

    def __init__(self, store: str | TapeStore | None = None) -> None:
        self.explicit = store is not None
        """Whether the store was chosen."""
        self._owned = store is None or isinstance(store, str)
        self.store = open_store(store)
        self._url = store if isinstance(store, str) else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the store, unless it was passed in as an object."""
        if self._owned:
            await self.store.close()

    def shares_store(self, other: "Tapes") -> bool:
        """Whether both were given the same store or URL, or both none."""
        if self.store is other.store or not (self.explicit or other.explicit):
            return True
        return self._url is not None and self._url == other._url

    def new_name(self) -> str:
        """A name for a tape that was given none."""
        name = f"{UNNAMED}{now() // 1000:011x}{os.urandom(8).hex()}"
        if isinstance(self.store, MemoryStore):
            self.store.expect(name)
        return name

    @overload
    async def hold(self, name: str, *, wait: Literal[True] = True) -> Writer: ...
    @overload
    async def hold(self, name: str, *, wait: bool) -> Writer | None: ...
    async def hold(self, name: str, *, wait: bool = True) -> Writer | None:
        """Make the tape if needed and take its lease. Without `wait`, None if it is held."""
        return await Keeper.of(self.store).hold(_name(name), wait)

    async def append(
        self,
        name: str,
        record: Record,
        turn_id: str | None = None,
        marks: Sequence[str] = (),
        clears: Sequence[str] = (),
    ) -> int:
        """Durably add an entry without the lease, making the tape if needed. Returns its id."""
        append = Append(_name(name), [draft(checked(record), turn_id, marks, clears)])
        head, _ = await self.store.append(append)
        Keeper.of(self.store).notice(name, head)
        return head

    async def info(self, name: str) -> TapeInfo:
        for tape in await self.store.lookup([_name(name)]):
            return tape
        raise no_tape(name)

    async def list(self, *, after: str | None = None, limit: int = 100) -> builtins.list[TapeInfo]:
        """Tapes, the one last made or held first. `after` is the `cursor` of a page's last."""
        micros, _, uid = (after or f"{END - 1}-0").partition("-")
        if not (micros.isdecimal() and len(micros) < 20 and uid.isascii() and uid.isalnum()):
            raise UsageError(f"{after!r} is not the cursor of a tape")
        return [*await self.store.tapes((min(int(micros), END), uid), _count("limit", limit))]

    async def read(
        self,
        name: str,
        *,
        after: int = 0,
        before: int | None = None,
        kinds: Sequence[str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        anchor: bool | str | None = None,
        limit: int | None = None,
        newest_first: bool = False,
    ) -> builtins.list[Entry]:
        """Entries with `after < id < before` and `since <= date < until`.

        `anchor=True` starts at the last anchor, if there is one, and a name at the last so named.
        """
        after, before = _count("after", after, 0), _count("before", before)
        if anchor is not None and anchor is not False:
            after = max(after, await self._anchor_id(_name(name), anchor, before) - 1)
        query = Query(
            after,
            before,
            (kinds,) if isinstance(kinds, str) else kinds,
            to_micros(since) if since else -END,
            to_micros(until) if until else END,
            _count("limit", limit),
            newest_first,
        )
        return [*await self.store.read(_name(name), query)]

    async def _anchor_id(self, name: str, label: Literal[True] | str, before: int) -> int:
        limit = 1 if label is True else PAGE
        while page := await self.store.read(
            name, Query(before=before, kinds=[KINDS[Anchor]], limit=limit, newest_first=True)
        ):
            for entry in page:
                if label is True or entry.payload.get("name") == label:
                    return entry.id
            before = page[-1].id
        if label is True:
            return 0
        raise NotFound(f"tape {name!r} has no anchor named {label!r}")

    async def changed(self, name: str, after: int) -> None:
        """Return when the tape has an entry past `after`."""
        await Keeper.of(self.store).changed(_name(name), after)

    async def follow(self, name: str, after: int = 0) -> AsyncIterator[Entry]:
        """Every entry past `after`, now and to come. Raises `NotFound` if the tape is deleted."""
        uid = (await self.info(name)).uid
        while True:
            await Keeper.of(self.store).changed(name, after, uid)
            for entry in await self.read(name, after=after, limit=PAGE):
                after = entry.id
                yield entry

    async def marked(self, mark: str) -> Marked | None:
        found = await self.store.marks(mark, f"{mark}\0", None, 1, False)
        return found[0] if found else None

    async def marks(
        self,
        prefix: str,
        *,
        tape: str | None = None,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> builtins.list[Marked]:
        """Marks that start with `prefix`, in key order. `after` is the last of the page before."""
        low, high = prefix, prefix + "\U0010ffff" * 2
        if after is not None:
            low, high = (low, min(high, after)) if reverse else (max(low, f"{after}\0"), high)
        return [*await self.store.marks(low, high, tape, _count("limit", limit), reverse)]

    async def search(
        self, text: str, *, tape: str | None = None, limit: int = 20
    ) -> builtins.list[Found]:
        """Entries that have every word of `text`, in one tape or in all, newest first."""
        words = text_words(text)
        if len(words) > MAX_SEARCH_WORDS:
            raise UsageError(f"a search has at most {MAX_SEARCH_WORDS} words, not {len(words)}")
        return [*await self.store.search(words, tape, _count("limit", limit))] if words else []

    async def anchor(self, name: str, label: str) -> int:
        """Restart the model's context here. Nothing is deleted."""
        return await self.append(name, Anchor(label))

    async def handoff(self, name: str, summary: str) -> int:
        """Restart the model's context here, from a summary."""
        return await self.append(name, Anchor("handoff", summary))

    async def fork(self, name: str, at: int | None = None, to: str | None = None) -> str:
        """Make a tape that shares this one's entries up to id `at`, or all. Returns its name."""
        head = (await self.info(name)).head
        if (at := _count("at", at, head)) > head:
            raise UsageError(f"tape {name!r} has no entry {at}: its last is {head}")
        to = self.new_name() if to is None else _name(to)
        await self.store.create(to, [draft(Forked(name, at == head))], name, at)
        return to

    async def export(self, name: str) -> AsyncIterator[bytes]:
        """The tape as it is now, inherited entries included, as lines of JSON."""
        from turnkit.tape.lines import to_line

        after, end = 0, (await self.info(name)).head + 1
        while page := await self.read(name, after=after, before=end, limit=PAGE):
            after = page[-1].id
            for entry in page:
                yield to_line(entry)

    async def import_(
        self, source: os.PathLike[str] | str | Iterable[bytes], to: str | None = None
    ) -> str:
        """Make a tape from an export: a path, a binary file or its lines. Returns its name."""
        from turnkit.tape.lines import history

        drafts = await asyncio.to_thread(history, source)
        to = self.new_name() if to is None else _name(to)
        await self.store.create(to, [*drafts, draft(Forked())], None, 0)
        return to

    async def delete(self, name: str) -> None:
        """Erase a tape. Entries that a fork inherits stay until the last such fork is deleted."""
        await self.info(name)
        keeper = Keeper.of(self.store)
        if (writer := await keeper.hold(name, wait=False)) is None:
            raise UsageError(f"tape {name!r} is in use: end or cancel its turn first")
        try:
            await self.store.delete(name, writer.token)
        finally:
            keeper.abandon(name, writer.token)
            keeper.wake(name)

    async def pending(
        self, tape: str | None = None, *, limit: int | None = None
    ) -> builtins.list[Request]:
        """Requests that wait for a decision and have not expired, oldest first."""
        return await requests.pending(self, tape, _count("limit", limit))

    async def decide(self, request_id: str, decision: Allow | Deny | Answer, *, by: str) -> None:
        """Record a decision, from any process. The first wins; others raise `AlreadyDecided`."""
        await requests.decide(self, request_id, decision, by)
