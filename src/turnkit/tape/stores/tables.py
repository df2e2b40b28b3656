"""The tables that SQLite and PostgreSQL share, and the transactions that change them.

A dialect fills in `{blob}`, `{serial}`, `{keyed}`, `{now}` and `{lock}`.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from turnkit.core.errors import NotFound, StoreError
from turnkit.tape.entry import Draft, Entry, now
from turnkit.tape.store import (
    FORMAT,
    Append,
    Appended,
    MarkTaken,
    TapeInfo,
    lease_lost,
    name_taken,
    new_uid,
    no_tape,
)

SCHEMA = (
    "CREATE TABLE turnkit_format (version integer NOT NULL)",
    f"INSERT INTO turnkit_format VALUES ({FORMAT})",
    # A deleted tape that forks still inherit from has no key and no name.
    """CREATE TABLE turnkit_tapes (
        num {serial}, key {blob} UNIQUE, name {blob}, uid text NOT NULL,
        micros bigint NOT NULL, parent bigint, base bigint NOT NULL DEFAULT 0,
        head bigint NOT NULL DEFAULT 0, indexed bigint NOT NULL DEFAULT 0,
        holder text, expires bigint NOT NULL DEFAULT 0)""",
    "CREATE INDEX turnkit_tapes_newest ON turnkit_tapes (micros, uid)",
    "CREATE INDEX turnkit_tapes_forks ON turnkit_tapes (parent, base) WHERE parent IS NOT NULL",
    """CREATE TABLE turnkit_entries (
        tape bigint NOT NULL, id bigint NOT NULL, kind text NOT NULL, micros bigint NOT NULL,
        meta {blob} NOT NULL, payload {blob} NOT NULL, PRIMARY KEY (tape, id))""",
    "CREATE INDEX turnkit_entries_kind ON turnkit_entries (tape, kind, id)",
    """CREATE TABLE turnkit_marks (
        mark {blob} PRIMARY KEY, tape bigint NOT NULL, id bigint NOT NULL) {keyed}""",
    "CREATE INDEX turnkit_marks_tape ON turnkit_marks (tape, mark)",
    """CREATE TABLE turnkit_words (
        word {blob} NOT NULL, tape bigint NOT NULL, id bigint NOT NULL,
        PRIMARY KEY (word, tape, id)) {keyed}""",
)

ENTRY = "e.id, e.kind, e.payload, e.meta, e.micros"
"""The columns of `turnkit_entries e` that make an `Entry`."""

INFO = "name, uid, head, micros, holder"

CHUNK = 500
"""Values in one SQL list, or entries in memory at once during work on a whole tape."""

Row = tuple[Any, ...]


class Database(Protocol):
    def query(self, sql: str, *parameters: object) -> list[Row]:
        """Run one statement, with `?` for each parameter."""

    def insert(self, table: str, rows: Sequence[Row]) -> None: ...

    def among(self, column: str, values: Sequence[object]) -> tuple[str, Sequence[object]]:
        """A condition that the column has one of the values, and its parameters."""


class Part(NamedTuple):
    """The entries with `base < id <= last` that one tape gives to a lineage."""

    num: int
    base: int
    last: int
    parent: int | None


def check_format(version: int, label: str) -> None:
    if version > FORMAT:
        raise StoreError(
            f"{label} has format {version}, and this turnkit reads up to {FORMAT}: upgrade turnkit"
        )


def to_blob(text: str) -> bytes:
    """Unlike a text column, this takes any string and sorts by code point."""
    return text.encode(errors="surrogatepass")


def to_text(blob: bytes) -> str:
    return blob.decode(errors="surrogatepass")


def key(name: str) -> bytes:
    """An index takes a digest, however long the name."""
    return hashlib.blake2b(to_blob(name), digest_size=16).digest()


def to_info(row: Row) -> TapeInfo:
    return TapeInfo(to_text(row[0]), *row[1:])


def own_part(db: Database, name: str, lock: str = "") -> Part:
    sql = f"SELECT num, base, head, parent FROM turnkit_tapes WHERE key = ? {lock}"
    for row in db.query(sql, key(name)):
        return Part(*row)
    raise no_tape(name)


def ancestors(db: Database, part: Part, after: int = 0) -> Iterator[list[Part]]:
    """The parts before this one that reach past `after`, newest first, in growing pages."""
    size = 4
    while part.parent is not None and part.base > after:
        rows = db.query(
            """WITH RECURSIVE line (num, base, last, parent, depth) AS (
                SELECT num, base, CAST(? AS bigint), parent, 1 FROM turnkit_tapes WHERE num = ?
                UNION ALL
                SELECT t.num, t.base, line.base, t.parent, depth + 1
                FROM line JOIN turnkit_tapes t ON t.num = line.parent
                WHERE line.base > ? AND depth < ?)
            SELECT num, base, last, parent FROM line ORDER BY depth""",
            *(part.base, part.parent, after, size),
        )
        if not rows:  # The tape was deleted meanwhile.
            return
        yield (page := [Part(*row) for row in rows])
        part, size = page[-1], min(size * 8, CHUNK)


def own_entries(db: Database, num: int, after: int, limit: int) -> list[Entry]:
    sql = f"SELECT {ENTRY} FROM turnkit_entries e WHERE tape = ? AND id > ? ORDER BY id LIMIT ?"
    return [Entry(*row) for row in db.query(sql, num, after, limit)]


def insert_entries(db: Database, num: int, first: int, drafts: Sequence[Draft | Entry]) -> None:
    rows = [
        (num, id, each.kind, each.micros, each.meta_json, each.payload_json)
        for id, each in enumerate(drafts, first)
    ]
    if rows:
        db.insert("turnkit_entries", rows)


def clear_mark(db: Database, mark: str) -> None:
    db.query("DELETE FROM turnkit_marks WHERE mark = ?", to_blob(mark))


def set_mark(db: Database, mark: str, num: int, id: int) -> bool:
    sql = "INSERT INTO turnkit_marks VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"
    return bool(db.query(sql, to_blob(mark), num, id))


def create(
    db: Database, name: str, uid: str, drafts: Sequence[Draft], source: str | None, at: int
) -> None:
    parent = None
    if source is not None:
        part = own_part(db, source, "{lock}")
        if at > part.last:
            raise no_tape(source)
        # The parent is whichever tape owns the entry, so that no part of a lineage is empty.
        if at:
            lineage = [part, *(each for page in ancestors(db, part, at - 1) for each in page)]
            parent = lineage[-1].num
    made = db.query(
        """INSERT INTO turnkit_tapes (key, name, uid, micros, parent, base, indexed, head)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING num""",
        *(key(name), to_blob(name), uid, now(), parent, at, at, at + len(drafts)),
    )
    if made:
        insert_entries(db, made[0][0], at + 1, drafts)
    elif not db.query("SELECT 1 FROM turnkit_tapes WHERE key = ? AND uid = ?", key(name), uid):
        raise name_taken(name)  # With the same uid, an earlier try made it.


def acquire(db: Database, name: str, token: str, seconds: float, evict: str | None) -> TapeInfo:
    while True:
        rows = db.query(
            f"""INSERT INTO turnkit_tapes AS t (key, name, uid, micros, holder, expires)
            VALUES (?, ?, ?, ?, ?, {{now}} + ?) ON CONFLICT (key) DO UPDATE
            SET micros = excluded.micros, holder = excluded.holder, expires = excluded.expires
            WHERE t.holder IS NULL OR t.holder = ? OR t.expires < {{now}} RETURNING {INFO}""",
            *(key(name), to_blob(name), new_uid(), now(), token, round(seconds * 1e6), evict),
        ) or db.query(f"SELECT {INFO} FROM turnkit_tapes WHERE key = ?", key(name))
        if rows:
            return to_info(rows[0])


def renew(db: Database, tokens: Mapping[str, str], seconds: float) -> None:
    names = list(tokens)
    for start in range(0, len(names), CHUNK):
        chunk = names[start : start + CHUNK]
        named, keys = db.among("key", [key(name) for name in chunk])
        held, holders = db.among("holder", [tokens[name] for name in chunk])
        sql = f"UPDATE turnkit_tapes SET expires = {{now}} + ? WHERE {named} AND {held}"
        db.query(sql, round(seconds * 1e6), *keys, *holders)


def append(db: Database, append: Append) -> Appended:
    name, drafts = append.tape, append.drafts
    if append.token:
        # Adding to `expires` makes sure that the row changes: SQLite syncs only if something did.
        rows = db.query(
            """UPDATE turnkit_tapes SET head = head + ?, holder = ?, expires = expires + 1
            WHERE key = ? AND holder = ? RETURNING num, head""",
            *(len(drafts), None if append.release else append.token, key(name), append.token),
        )
        if not rows:
            raise lease_lost(name)
    else:
        rows = db.query(
            """INSERT INTO turnkit_tapes AS t (key, name, uid, micros, head) VALUES (?, ?, ?, ?, ?)
            ON CONFLICT (key) DO UPDATE SET head = t.head + excluded.head RETURNING num, head""",
            *(key(name), to_blob(name), new_uid(), now(), len(drafts)),
        )
    if (needed := append.only_if) is not None and not db.query(
        "SELECT 1 FROM turnkit_marks WHERE mark = ?", to_blob(needed)
    ):
        raise NotFound(f"{needed!r} is not set")
    num, head = rows[0]
    last = head - len(drafts)
    unseen = own_entries(db, num, append.seen, last - append.seen) if last > append.seen else []
    insert_entries(db, num, last + 1, drafts)
    for id, each in enumerate(drafts, last + 1):
        for mark in each.clears:
            clear_mark(db, mark)
        for mark in each.marks:
            if not set_mark(db, mark, num, id):
                raise MarkTaken(mark)
    return head, unseen


def landed(append: Append, db: Database, result: Appended) -> bool:
    """Whether a try of this append was committed. The lock waits for that to be settled."""
    rows = db.query("SELECT num, holder FROM turnkit_tapes WHERE key = ? {lock}", key(append.tape))
    if not (rows and append.drafts):
        return bool(rows and append.release and rows[0][1] != append.token)
    head = result[0]
    return own_entries(db, rows[0][0], head - 1, 1) == [append.drafts[-1].numbered(head)]
