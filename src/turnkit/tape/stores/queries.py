"""Reading the shared tables."""

from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter

from msgspec.structs import replace

from turnkit.tape.entry import Entry
from turnkit.tape.store import END, Marked, Query, TapeInfo
from turnkit.tape.stores.tables import (
    CHUNK,
    ENTRY,
    INFO,
    Database,
    Part,
    ancestors,
    key,
    own_part,
    to_blob,
    to_info,
    to_text,
)

MAX_SORTED = 2000
"""Entries of short ancestors that one statement may sort. A longer part is read by its index."""


def lookup(db: Database, names: Sequence[str]) -> list[TapeInfo]:
    found: list[TapeInfo] = []
    for start in range(0, len(names), CHUNK):
        named, keys = db.among("key", [key(name) for name in names[start : start + CHUNK]])
        found += map(to_info, db.query(f"SELECT {INFO} FROM turnkit_tapes WHERE {named}", *keys))
    return found


def tapes(db: Database, before: tuple[int, str], limit: int) -> list[TapeInfo]:
    sql = f"""SELECT {INFO} FROM turnkit_tapes WHERE (micros, uid) < (?, ?) AND name IS NOT NULL
        ORDER BY micros DESC, uid DESC LIMIT ?"""
    return [to_info(row) for row in db.query(sql, *before, limit)]


def marks(
    db: Database, low: str, high: str, tape: str | None, limit: int, reverse: bool
) -> list[Marked]:
    of_tape = "" if tape is None else "AND m.tape = (SELECT num FROM turnkit_tapes WHERE key = ?)"
    rows = db.query(
        f"""SELECT t.name, m.mark, {ENTRY}
        FROM turnkit_marks m CROSS JOIN turnkit_tapes t CROSS JOIN turnkit_entries e
        WHERE t.num = m.tape AND e.tape = m.tape AND e.id = m.id AND m.mark >= ? AND m.mark < ?
        {of_tape} ORDER BY m.mark {"DESC" if reverse else ""} LIMIT ?""",
        *(to_blob(low), to_blob(high), *(() if tape is None else (key(tape),)), limit),
    )
    return [Marked(to_text(name), Entry(*entry), to_text(mark)) for name, mark, *entry in rows]


def count_marks(db: Database, low: str, high: str, limit: int) -> int:
    sql = """SELECT count(*) FROM
        (SELECT 1 FROM turnkit_marks WHERE mark >= ? AND mark < ? LIMIT ?) AS found"""
    [(count,)] = db.query(sql, to_blob(low), to_blob(high), limit)
    return int(count)


def read(db: Database, name: str, query: Query) -> list[Entry]:
    own = own_part(db, name)
    if query.kinds is not None and not query.kinds:
        return []
    groups: Iterator[list[Part]] = chain(
        [[own]], (group for page in ancestors(db, own, query.after) for group in _grouped(page))
    )
    entries: list[Entry] = []
    for group in groups if query.newest_first else reversed(list(groups)):
        if group[-1].base + 1 < query.before and group[0].last > query.after:
            entries += _select(db, group, query, query.limit - len(entries))
        if len(entries) >= query.limit:
            break
    return entries


def _grouped(parts: list[Part]) -> Iterator[list[Part]]:
    group: list[Part] = []
    for part in parts:
        if group and group[0].last - part.base > MAX_SORTED:
            yield group
            group = []
        group.append(part)
    yield group


def _select(db: Database, parts: list[Part], query: Query, limit: int) -> list[Entry]:
    parameters: list[object]
    if len(parts) == 1 and query.kinds and len(query.kinds) > 1:
        # The index gives one kind in order. Asked for several, a planner scans the whole tape.
        runs = [_select(db, parts, replace(query, kinds=[k]), limit) for k in set(query.kinds)]
        return sorted(chain(*runs), key=attrgetter("id"), reverse=query.newest_first)[:limit]
    if len(parts) == 1:
        source = "turnkit_entries e WHERE e.tape = ? AND e.id <= ?"
        parameters = [parts[0].num, min(parts[0].last, query.before - 1)]
    else:
        values = ", ".join(f"({part.num}, {min(part.last, query.before - 1)})" for part in parts)
        source = f"""(VALUES {values}) AS part CROSS JOIN turnkit_entries e
            WHERE e.tape = part.column1 AND e.id <= part.column2"""
        parameters = []
    sql = f"SELECT {ENTRY} FROM {source} AND e.id > ?"
    parameters.append(query.after)
    if query.kinds is not None:
        sql += f" AND e.kind IN ({', '.join('?' * len(query.kinds))})"
        parameters += query.kinds
    if (query.since, query.until) != (-END, END):
        sql += " AND e.micros >= ? AND e.micros < ?"
        parameters += query.since, query.until
    sql += f" ORDER BY e.id {'DESC' if query.newest_first else ''} LIMIT ?"
    return [Entry(*row) for row in db.query(sql, *parameters, limit)]
