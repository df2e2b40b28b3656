"""The search index of the shared tables, and deletion, which must take words out of it again.

Entries are indexed when someone searches, so that turns never pay for it.
"""

import time
from collections.abc import Sequence
from itertools import chain

from turnkit.tape.entry import Entry
from turnkit.tape.store import Found, lease_lost
from turnkit.tape.stores.tables import (
    CHUNK,
    ENTRY,
    Database,
    Part,
    ancestors,
    key,
    own_entries,
    own_part,
    to_blob,
    to_text,
)
from turnkit.tape.words import entry_words

SLICE_SECONDS = 0.2
"""How long indexing goes on before it lets other writers in."""

COMMON = 2000
"""A search starts from its rarest word, and counts each word's entries no further than this."""


def _lineage(db: Database, name: str) -> list[Part]:
    own = own_part(db, name)
    return [own, *chain.from_iterable(ancestors(db, own))]


def behind(db: Database, tape: str | None) -> list[tuple[int, int]]:
    """Each tape that a search needs indexed further, and up to which id."""
    if tape is None:
        return db.query("SELECT num, head FROM turnkit_tapes WHERE indexed < head ORDER BY num")
    lineage = _lineage(db, tape)
    late: set[int] = set()
    for start in range(0, len(lineage), CHUNK):
        among, nums = db.among("num", [part.num for part in lineage[start : start + CHUNK]])
        rows = db.query(f"SELECT num FROM turnkit_tapes WHERE indexed < head AND {among}", *nums)
        late.update(num for (num,) in rows)
    return [(part.num, part.last) for part in lineage if part.num in late]


def catch_up(db: Database, tapes: Sequence[tuple[int, int]]) -> int:
    """Index for one slice of time. Returns how many of the tapes are done."""
    deadline = time.monotonic() + SLICE_SECONDS
    for done, (num, last) in enumerate(tapes):
        rows = db.query("SELECT indexed FROM turnkit_tapes WHERE num = ? {lock}", num)
        indexed = rows[0][0] if rows else last
        while indexed < last and (entries := own_entries(db, num, indexed, CHUNK)):
            indexed = entries[-1].id
            words = [(to_blob(word), num, e.id) for e in entries for word in entry_words(e)]
            if words:
                db.insert("turnkit_words", words)
            db.query("UPDATE turnkit_tapes SET indexed = ? WHERE num = ?", indexed, num)
            if time.monotonic() > deadline:
                return done
    return len(tapes)


def search(db: Database, words: frozenset[str], tape: str | None, limit: int) -> list[Found]:
    count = f"SELECT count(*) FROM (SELECT 1 FROM turnkit_words WHERE word = ? LIMIT {COMMON}) AS w"
    first, *others = sorted(map(to_blob, words), key=lambda word: db.query(count, word))
    # Not EXISTS, which PostgreSQL turns into a join that may start from a common word.
    also = "AND 1 = (SELECT 1 FROM turnkit_words WHERE word = ? AND tape = w.tape AND id = w.id)"
    sql = f"""SELECT t.name, {ENTRY}
        FROM turnkit_words w CROSS JOIN turnkit_tapes t CROSS JOIN turnkit_entries e
        WHERE t.num = w.tape AND e.tape = w.tape AND e.id = w.id AND w.word = ?
        {" ".join([also] * len(others))}"""
    if tape is None:
        sql += " AND t.name IS NOT NULL ORDER BY w.tape DESC, w.id DESC LIMIT ?"
        rows = db.query(sql, first, *others, limit)
        return [Found(to_text(name), Entry(*entry)) for name, *entry in rows]
    sql += " AND w.tape = ? AND w.id <= ? ORDER BY w.id DESC LIMIT ?"
    found: list[Found] = []
    for part in _lineage(db, tape):
        rows = db.query(sql, first, *others, part.num, part.last, limit - len(found))
        found += (Found(tape, Entry(*row[1:])) for row in rows)
        if len(found) >= limit:
            break
    return found


def delete(db: Database, name: str, token: str) -> list[int]:
    """Returns the tapes that were cut short or removed: this one and deleted ancestors."""
    rows = db.query("SELECT num, holder FROM turnkit_tapes WHERE key = ? {lock}", key(name))
    if not rows:  # An earlier try deleted it.
        return []
    num, holder = rows[0]
    if holder != token:
        raise lease_lost(name)
    db.query("DELETE FROM turnkit_marks WHERE tape = ?", num)
    db.query("UPDATE turnkit_tapes SET key = NULL, name = NULL, holder = NULL WHERE num = ?", num)
    cut = []
    while rows := db.query(
        "SELECT parent, indexed FROM turnkit_tapes WHERE num = ? AND key IS NULL {lock}", num
    ):
        [(parent, indexed)] = rows
        [(kept,)] = db.query("SELECT max(base) FROM turnkit_tapes WHERE parent = ?", num)
        _forget_words(db, num, kept or 0, indexed)
        db.query("DELETE FROM turnkit_entries WHERE tape = ? AND id > ?", num, kept or 0)
        cut.append(num)
        if kept:
            sql = "UPDATE turnkit_tapes SET head = ?, indexed = ? WHERE num = ?"
            db.query(sql, kept, min(kept, indexed), num)
            break
        db.query("DELETE FROM turnkit_tapes WHERE num = ?", num)
        num = parent
    return cut


def _forget_words(db: Database, num: int, kept: int, indexed: int) -> None:
    after = kept
    while after < indexed and (entries := own_entries(db, num, after, CHUNK)):
        first, after = entries[0].id, entries[-1].id
        words = [to_blob(word) for word in frozenset().union(*map(entry_words, entries))]
        for start in range(0, len(words), CHUNK):
            among, values = db.among("word", words[start : start + CHUNK])
            sql = f"DELETE FROM turnkit_words WHERE {among} AND tape = ? AND id BETWEEN ? AND ?"
            db.query(sql, *values, num, first, after)
