"""What a store must do. Each method is atomic, and fails with `StoreError` if the medium does."""

import os
from collections.abc import Awaitable, Mapping, Sequence
from datetime import datetime
from typing import Protocol, runtime_checkable

from turnkit.core.errors import LeaseLost, NotFound, UsageError
from turnkit.core.value import Value
from turnkit.tape.entry import Draft, Entry, to_date

FORMAT = 1
"""The version of the stored format. A store with a higher one is refused untouched."""

LEASE_SECONDS = 10.0
"""How long a lease lasts without being renewed."""

END = 2**63 - 1
"""Beyond every id, date and count."""


class MarkTaken(UsageError):
    """An append would have set a mark that is set already, so none of it happened."""

    def __init__(self, mark: str) -> None:
        super().__init__(f"{mark!r} is in use already")
        self.mark = mark


def no_tape(name: str) -> NotFound:
    return NotFound(f"there is no tape named {name!r}")


def name_taken(name: str) -> UsageError:
    return UsageError(f"there is a tape named {name!r} already")


def lease_lost(name: str) -> LeaseLost:
    return LeaseLost(f"the lease on tape {name!r} ran out and another holder took it over")


def new_uid() -> str:
    return os.urandom(12).hex()


class TapeInfo(Value, frozen=True, gc=False):
    name: str
    uid: str
    """Differs when a name is deleted and made again."""
    head: int
    """The id of the last entry, or 0."""
    micros: int
    """When the tape was made or its lease last taken."""
    holder: str | None = None
    """The token of the lease's holder, even if the lease has run out."""

    @property
    def date(self) -> datetime:
        return to_date(self.micros)

    @property
    def cursor(self) -> str:
        """Where `Tapes.list` goes on after this tape."""
        return f"{self.micros}-{self.uid}"


class Found(Value, frozen=True):
    tape: str
    entry: Entry


class Marked(Found, frozen=True):
    mark: str


class Query(Value, frozen=True):
    """Entries with `after < id < before` and `since <= micros < until`."""

    after: int = 0
    before: int = END
    kinds: Sequence[str] | None = None
    since: int = -END
    until: int = END
    limit: int = END
    newest_first: bool = False


class Append(Value, frozen=True):
    tape: str
    drafts: Sequence[Draft]
    token: str | None = None
    """Fail with `LeaseLost` unless this is the holder. Without one, a missing tape is made."""
    seen: int = END
    """Entries past this id that were there before the append are returned."""
    durable: bool = True
    """Whether this append and all before it on the tape must survive a loss of power."""
    release: bool = False
    """Whether to give up the lease as well."""
    only_if: str | None = None
    """Fail with `NotFound` unless this mark is set."""


Appended = tuple[int, Sequence[Entry]]
"""The tape's new head, and the entries that the appender had not seen."""


@runtime_checkable
class TapeStore(Protocol):
    """Where tapes are kept. `turnkit.testing.stores.StoreContract` checks an implementation.

    Write the methods with `async def`, or return futures: a future that is done already spares
    the turn a trip through the event loop. A store may be used from several event loops.
    """

    def lookup(self, names: Sequence[str]) -> Awaitable[Sequence[TapeInfo]]:
        """Those of the tapes that exist, in any order."""

    def tapes(self, before: tuple[int, str], limit: int) -> Awaitable[Sequence[TapeInfo]]:
        """Tapes whose `(micros, uid)` is less than `before`, the greatest first."""

    def create(
        self, name: str, drafts: Sequence[Draft], source: str | None, at: int
    ) -> Awaitable[None]:
        """Durably make a tape of the first `at` entries of `source`, if any, and then `drafts`.

        The drafts have no marks. Raises `UsageError` if the name is taken, and `NotFound` if
        there is no such source or it has fewer entries.
        """

    def acquire(
        self, name: str, token: str, seconds: float, evict: str | None
    ) -> Awaitable[TapeInfo]:
        """Make the tape if needed. Take its lease if that is free, run out or held by `evict`."""

    def renew(self, tokens: Mapping[str, str], seconds: float) -> Awaitable[None]:
        """Make the lease of each named tape that its token still holds last `seconds` from now."""

    def append(self, append: Append) -> Awaitable[Appended]:
        """Number and add the drafts, of which there may be none. Raises `MarkTaken`."""

    def read(self, name: str, query: Query) -> Awaitable[Sequence[Entry]]:
        """The matching entries, inherited ones included. Raises `NotFound`."""

    def marks(
        self, low: str, high: str, tape: str | None, limit: int, reverse: bool
    ) -> Awaitable[Sequence[Marked]]:
        """Marks with `low <= mark < high` in code point order, of one tape or of all."""

    def count_marks(self, low: str, high: str, limit: int) -> Awaitable[int]:
        """How many marks have `low <= mark < high`, up to `limit`."""

    def search(
        self, words: frozenset[str], tape: str | None, limit: int
    ) -> Awaitable[Sequence[Found]]:
        """Entries whose `entry_words` include `words`, last made tape and last entry first.

        One tape is searched with what it inherits; in a search of all, each has only its own.
        """

    def delete(self, name: str, token: str) -> Awaitable[None]:
        """Erase the held tape with its marks, except for entries that a fork still inherits."""

    def close(self) -> Awaitable[None]:
        """Let go of connections and threads."""
