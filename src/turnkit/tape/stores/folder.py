"""The files of a JSONL store, and how its index is brought into line with them.

Every function runs inside a transaction on the index, whose write lock also guards the files.
"""

import heapq
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Annotated, BinaryIO

import msgspec

from turnkit.core.errors import StoreError
from turnkit.tape.entry import Entry, Meta, decode_meta
from turnkit.tape.lines import from_line, is_blank, to_line
from turnkit.tape.stores import tables
from turnkit.tape.stores.tables import CHUNK, Database

FILES_TABLE = """CREATE TABLE IF NOT EXISTS turnkit_files (
    tape integer PRIMARY KEY, file text NOT NULL, size integer, changed integer)"""

_TAPE_FILE = re.compile(r"[\w-]*\.[0-9a-f]{24}\.jsonl")

_ABSENT = -1, 0

_Marking = tuple[int, int, int, Meta]
"""When, on which tape and at which id marks were set or cleared."""
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
_Uid = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9]+\Z")]
"""It names the file of a deleted tape."""


class _Header(msgspec.Struct):
    """A file's first line. The name is null once the tape is kept only for its forks."""

    tape: str | None
    uid: _Uid
    made: _Count
    parent: _Uid | None
    base: _Count


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _file_name(name: str) -> str:
    """Readable, safe, and different for names that differ only in case or punctuation."""
    slug = re.sub(r"[^\w-]+", "_", name, flags=re.ASCII)[:60].lstrip("-")
    return f"{slug or 'tape'}.{tables.key(name).hex()[:24]}.jsonl"


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path

    def replace(self, file: str, lines: Iterable[bytes]) -> None:
        """Write a whole file, durably and at once."""
        draft = os.path.join(self.path, ".partial")
        try:
            with open(draft, "wb", opener=_private) as out:
                out.writelines(lines)
                out.flush()
                os.fsync(out.fileno())
            os.replace(draft, os.path.join(self.path, file))
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
        self._sync_names()

    def save(self, db: Database, num: int) -> None:
        """Make the tape's file say what the index does, or remove it if the tape is gone."""
        files = db.query("DELETE FROM turnkit_files WHERE tape = ? RETURNING file", num)
        rows = db.query(
            """SELECT t.name, t.uid, t.micros, p.uid, t.base
            FROM turnkit_tapes t LEFT JOIN turnkit_tapes p ON p.num = t.parent WHERE t.num = ?""",
            num,
        )
        if not rows:
            os.unlink(os.path.join(self.path, files[0][0]))
            self._sync_names()
            return
        name, *rest = rows[0]
        header = _Header(None if name is None else tables.to_text(name), *rest)
        file = f"deleted.{header.uid}.jsonl" if header.tape is None else _file_name(header.tape)
        if files:  # Renamed first, so that a crash cannot leave two files of one tape.
            os.replace(os.path.join(self.path, files[0][0]), os.path.join(self.path, file))
        first = json.dumps(msgspec.to_builtins(header)).encode() + b"\n"  # It escapes surrogates.
        self.replace(file, chain([first], map(to_line, _entries(db, num))))
        self._note(db, num, file)

    def extend(self, db: Database, num: int, file: str, data: bytes, durable: bool) -> None:
        path = os.path.join(self.path, file)
        with open(path, "ab", buffering=0) as out:
            before, rest = os.fstat(out.fileno()), memoryview(data)
            try:
                while rest:
                    rest = rest[out.write(rest) :]
                if durable:
                    os.fsync(out.fileno())
            except OSError as error:
                out.truncate(before.st_size)
                # With its old time, the file is not taken for an edited one.
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
                raise StoreError(f"{path} cannot be written: {error.strerror}") from error
        self._note(db, num, file)

    def checked(self, db: Database, name: str) -> tuple[int, str] | None:
        """The tape's number and file, once the index has all that the file does."""
        sql = """SELECT num, file, size, changed FROM turnkit_tapes
            JOIN turnkit_files ON tape = num WHERE key = ?"""
        rows = db.query(sql, tables.key(name))
        file, stamp = (rows[0][1], rows[0][2:]) if rows else (_file_name(name), _ABSENT)
        if self._stamp(file) != stamp:
            self.reconcile(db)
            rows = db.query(sql, tables.key(name))
        return rows[0][:2] if rows else None

    def reconcile(self, db: Database) -> None:
        """Index what a crash left unindexed. If files changed in any other way, start over."""
        stamps = {f: self._stamp(f) for f in os.listdir(self.path) if _TAPE_FILE.fullmatch(f)}
        rows = db.query("SELECT file, tape, size, changed FROM turnkit_files")
        stale = [row for row in rows if stamps.get(row[0]) != row[2:]]
        if all(file in stamps and stamps[file][0] > size for file, _, size, _ in stale):
            with suppress(StoreError):
                grown = [(file, num, size) for file, num, size, _ in stale]
                self._load(db, stamps.keys() - {row[0] for row in rows}, grown)
                return
        leases = db.query(
            "SELECT holder, expires, key, uid, head FROM turnkit_tapes WHERE holder IS NOT NULL"
        )
        for table in ("files", "words", "marks", "entries", "tapes"):
            db.query(f"DELETE FROM turnkit_{table}")
        self._load(db, stamps, [])
        for lease in leases:  # A holder whose tape has lost entries must not go on.
            db.query(
                """UPDATE turnkit_tapes SET holder = ?, expires = ?
                WHERE key = ? AND uid = ? AND head >= ?""",
                *lease,
            )

    def _load(self, db: Database, new: Iterable[str], grown: list[tuple[str, int, int]]) -> None:
        headers = sorted(((self._header(file), file) for file in new), key=lambda h: h[0][0].made)
        added = [(file, self._register(db, file, header), size) for (header, size), file in headers]
        if any(header.parent for (header, _), _ in headers):
            rows = {uid: row for uid, *row in db.query("SELECT uid, num, base FROM turnkit_tapes")}
            for (header, _), file in headers:
                if header.parent is None:
                    continue
                if header.parent not in rows:
                    raise self._broken(file, "is a fork of a tape whose file is gone")
                parent, base = rows[header.parent]
                if base >= header.base:  # Else forks could form a circle, which no read leaves.
                    raise self._broken(file, "is a fork of a tape that does not begin before it")
                sql = "UPDATE turnkit_tapes SET parent = ? WHERE num = ?"
                db.query(sql, parent, rows[header.uid][0])
        markings = [self._load_entries(db, *each) for each in grown + added]
        # One tape may clear the mark of another, so the order across files matters.
        for _, num, id, meta in heapq.merge(*markings):
            for mark in meta.clears:
                tables.clear_mark(db, mark)
            for mark in meta.marks:
                tables.set_mark(db, mark, num, id)
        if added:
            deleted = "SELECT num FROM turnkit_tapes WHERE key IS NULL"
            db.query(f"DELETE FROM turnkit_marks WHERE tape IN ({deleted})")

    def _header(self, file: str) -> tuple[_Header, int]:
        with open(os.path.join(self.path, file), "rb") as source:
            line = next((line for line in source if not is_blank(line)), b"")
            try:
                return msgspec.convert(json.loads(line.decode("utf-8-sig")), _Header), source.tell()
            except (ValueError, msgspec.ValidationError):
                raise self._broken(file, "does not start with a tape's header in UTF-8") from None

    def _register(self, db: Database, file: str, header: _Header) -> int:
        name, base = header.tape, header.base
        key, blob = (None, None) if name is None else (tables.key(name), tables.to_blob(name))
        for (num,) in db.query(
            """INSERT INTO turnkit_tapes (key, name, uid, micros, base, head, indexed)
            VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING num""",
            *(key, blob, header.uid, header.made, base, base, base),
        ):
            return int(num)
        raise self._broken(file, f"is a second file of tape {name!r}")

    def _load_entries(self, db: Database, file: str, num: int, offset: int) -> list[_Marking]:
        [(head,)] = db.query("SELECT head FROM turnkit_tapes WHERE num = ?", num)
        markings: list[_Marking] = []
        with open(os.path.join(self.path, file), "r+b") as source:
            source.seek(offset)
            entries = self._parse(file, source, head)
            while chunk := list(islice(entries, CHUNK)):
                tables.insert_entries(db, num, head + 1, chunk)
                head = chunk[-1].id
                metas = ((entry, decode_meta(entry.meta_json)) for entry in chunk)
                markings += ((e.micros, num, e.id, m) for e, m in metas if m.marks or m.clears)
        db.query("UPDATE turnkit_tapes SET head = ? WHERE num = ?", head, num)
        self._note(db, num, file)
        return markings

    def _parse(self, file: str, source: BinaryIO, head: int) -> Iterator[Entry]:
        """The entries from here on. The file is left ending with a whole line."""
        start = source.tell()
        for line in source:
            if not is_blank(line):
                try:
                    entry = from_line(line)
                    if entry.id != (head := head + 1):
                        raise ValueError(f"its id is {entry.id} where {head} is due")
                except ValueError as error:
                    if not line.endswith(b"\n"):  # A write was cut short, and never acknowledged.
                        source.truncate(start)
                        return
                    source.seek(0)
                    number = source.read(start).count(b"\n") + 1
                    raise self._broken(file, f"has a bad line {number}: {error}") from None
                yield entry
            start += len(line)
        source.seek(start - 1)
        if source.read(1) != b"\n":
            source.write(b"\n")

    def _broken(self, file: str, problem: str) -> StoreError:
        path = os.path.join(self.path, file)
        return StoreError(f"{path} {problem}. Repair the file, or move it out of the folder")

    def _stamp(self, file: str) -> tuple[int, int]:
        try:
            stat = os.stat(os.path.join(self.path, file))
        except FileNotFoundError:
            return _ABSENT
        return stat.st_size, stat.st_mtime_ns

    def _note(self, db: Database, num: int, file: str) -> None:
        db.query("REPLACE INTO turnkit_files VALUES (?, ?, ?, ?)", num, file, *self._stamp(file))

    def _sync_names(self) -> None:
        folder = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _entries(db: Database, num: int) -> Iterator[Entry]:
    after = 0
    while page := tables.own_entries(db, num, after, CHUNK):
        after = page[-1].id
        yield from page
