"""Tapes: named, append-only logs, with their leases, queries and stores."""

from turnkit.tape.entry import Entry
from turnkit.tape.store import Found, Marked, MarkTaken, TapeInfo, TapeStore
from turnkit.tape.tapes import DEFAULT_TAPE, Tapes
from turnkit.tape.writer import Writer

__all__ = [
    "DEFAULT_TAPE",
    "Entry",
    "Found",
    "MarkTaken",
    "Marked",
    "TapeInfo",
    "TapeStore",
    "Tapes",
    "Writer",
]
