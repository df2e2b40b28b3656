"""An entry, before and after a store has numbered it. Both stay encoded until someone looks."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import Any

import msgspec

from turnkit.core.errors import StoreError, UsageError
from turnkit.core.value import Value, encode
from turnkit.tape.records import KINDS, Record

MAX_MARK_LENGTH = 500
"""Characters in a mark. PostgreSQL cannot index much more."""

_CACHED_TURNS = 1024
"""Turns whose entries' `meta` is kept encoded."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_TYPES = {kind: record for record, kind in KINDS.items()}


def now() -> int:
    """The time as stores keep it: microseconds since 1970."""
    return time.time_ns() // 1000


def to_micros(date: datetime) -> int:
    """A naive date is local time, as elsewhere in Python."""
    return ((date if date.tzinfo else date.astimezone()) - _EPOCH) // _MICROSECOND


def to_date(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


class Meta(Value, frozen=True):
    turn_id: str | None = None
    marks: Sequence[str] = ()
    clears: Sequence[str] = ()


decode_meta = msgspec.json.Decoder(Meta).decode


@cache
def decoder(kind: str) -> Callable[[bytes], Record] | None:
    """What reads a payload of this kind, if the kind is known."""
    return msgspec.json.Decoder(_TYPES[kind]).decode if kind in _TYPES else None


class Entry(Value, frozen=True, gc=False):
    """One record on a tape. Ids count up from 1, without gaps."""

    _sensitive = ("payload_json", "meta_json")

    id: int
    kind: str
    payload_json: bytes
    meta_json: bytes
    micros: int

    @property
    def payload(self) -> dict[str, Any]:
        return msgspec.json.decode(self.payload_json, type=dict[str, Any])

    @property
    def meta(self) -> dict[str, Any]:
        return msgspec.json.decode(self.meta_json, type=dict[str, Any])

    @property
    def date(self) -> datetime:
        return to_date(self.micros)

    @property
    def turn_id(self) -> str | None:
        return decode_meta(self.meta_json).turn_id

    def record(self) -> Record | None:
        """The typed payload, or None if this version does not know the kind."""
        decode = decoder(self.kind)
        try:
            return decode(self.payload_json) if decode else None
        except msgspec.DecodeError as error:
            raise StoreError(f"entry {self.id} is not a valid {self.kind}: {error}") from None


class Draft(Value, frozen=True, gc=False):
    """An entry without an id. Appending it removes the marks in `clears`, then sets `marks`."""

    _sensitive = ("payload_json", "meta_json")

    kind: str
    payload_json: bytes
    meta_json: bytes
    micros: int
    marks: Sequence[str] = ()
    clears: Sequence[str] = ()

    def numbered(self, id: int) -> Entry:
        return Entry(id, self.kind, self.payload_json, self.meta_json, self.micros)


def checked(record: Record) -> Record:
    """Refuse what could not be read back, since it would fail every later turn on its tape."""
    if type(record) not in KINDS:
        raise UsageError(f"a {type(record).__name__} is not a class of turnkit.tape.records")
    try:
        msgspec.json.decode(encode(record), type=type(record))
    except msgspec.DecodeError as error:
        raise UsageError(f"a field is of the wrong type: {error}") from None
    return record


def draft(
    record: Record,
    turn_id: str | None = None,
    marks: Sequence[str] = (),
    clears: Sequence[str] = (),
    payload: bytes = b"",
) -> Draft:
    """`payload` is the record's JSON, for a caller that has it already."""
    if marks or clears:
        marks, clears = tuple(marks), tuple(clears)
        if max(map(len, marks + clears)) > MAX_MARK_LENGTH:
            raise UsageError(f"an id is too long: a mark has at most {MAX_MARK_LENGTH} characters")
        meta = encode(Meta(turn_id, marks, clears))
    else:
        meta = _unmarked(turn_id)
    return Draft(KINDS[type(record)], payload or encode(record), meta, now(), marks, clears)


@lru_cache(maxsize=_CACHED_TURNS)
def _unmarked(turn_id: str | None) -> bytes:
    return encode(Meta(turn_id))
