"""Entries as JSON lines: the format of exports, and of the JSONL store's files."""

import codecs
import os
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any

import msgspec

from turnkit.core.calls import is_too_deep
from turnkit.core.errors import UsageError
from turnkit.core.value import encode
from turnkit.tape.entry import Draft, Entry, decode_meta, decoder, to_micros

MAX_NESTING = 250
"""The depth of an imported entry. What one Python can parse, another cannot."""

_KIND = re.compile("[a-z0-9_]{1,64}")


class _Line(msgspec.Struct):
    id: int
    kind: str
    payload: msgspec.Raw
    date: Annotated[datetime, msgspec.Meta(tz=True)]
    meta: msgspec.Raw = msgspec.Raw(b"{}")


def to_line(entry: Entry) -> bytes:
    """The entry as one line, with its line ending."""
    fields = entry.id, encode(entry.kind), entry.payload_json, entry.meta_json, encode(entry.date)
    return b'{"id":%d,"kind":%b,"payload":%b,"meta":%b,"date":%b}\n' % fields


def from_line(line: bytes) -> Entry:
    """Raises `ValueError`, with a message that quotes nothing of the payload."""
    try:
        read = msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8), type=_Line)
        if not _KIND.fullmatch(read.kind):
            raise ValueError("its `kind` is not made of small letters, digits and underscores")
        entry = Entry(
            read.id, read.kind, bytes(read.payload), bytes(read.meta), to_micros(read.date)
        )
        decode_meta(entry.meta_json)
        _ = entry.payload, entry.meta, entry.date
        if decode := decoder(entry.kind):
            decode(entry.payload_json)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except (msgspec.DecodeError, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from None
    return entry


def is_blank(line: bytes) -> bool:
    return not line.removeprefix(codecs.BOM_UTF8).strip()


def history(source: os.PathLike[str] | str | Iterable[bytes]) -> list[Draft]:
    """Read an export, leaving out its marks. This blocks."""
    if isinstance(source, str | os.PathLike):
        try:
            with open(source, "rb") as file:
                return history(file)
        except OSError as error:
            raise UsageError(f"cannot read {os.fspath(source)}: {error.strerror}") from None
    drafts = []
    for number, line in enumerate(source, 1):
        if is_blank(line):
            continue
        try:
            entry = from_line(line)
            if line.count(b"[") + line.count(b"{") > MAX_NESTING and any(
                is_too_deep(part, MAX_NESTING) for part in (entry.payload, entry.meta)
            ):
                raise ValueError(f"it is nested more than {MAX_NESTING} deep")
        except ValueError as error:
            raise UsageError(
                f"line {number} is not a tape entry: {error}. Nothing was imported. "
                "An export is UTF-8, with one JSON object on each line"
            ) from None
        meta: dict[str, Any] = entry.meta
        meta.pop("marks", None)
        meta.pop("clears", None)
        drafts.append(Draft(entry.kind, entry.payload_json, encode(meta), entry.micros))
    if not drafts:
        raise UsageError("there are no entries to import")
    return drafts
