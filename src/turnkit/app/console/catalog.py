"""Lists and searches tapes."""

import asyncio
import re
from contextlib import suppress

import turnkit as tk
from turnkit.app.console.rows import Row
from turnkit.app.display.entries import describe
from turnkit.app.store import last_turn, latest_tapes
from turnkit.tape import TapeInfo
from turnkit.tape import records as r

PAGE = 50
"""Tapes in one page of the list, and matches of one search."""
MAX_NAMES_SEARCHED = 5_000
"""The latest tapes whose names a search looks at."""
MAX_SUMMARIES = 1_000
"""Summaries that are remembered, so that a poll reads only the tapes that have changed."""
EXCERPT = 200
"""Characters of a tape's title, or of the text around a match."""

_BOUNDS = [r.KINDS[r.Started], r.KINDS[r.Ended], r.KINDS[r.Forked]]


def _excerpt(entry: tk.Entry, query: str) -> Row:
    label, text = describe(entry)
    found = re.search("|".join(map(re.escape, query.split())), text, re.IGNORECASE)
    start = max(found.start() - EXCERPT // 5, 0) if found else 0
    text = ("…" if start else "") + " ".join(text[start : start + EXCERPT].split())
    return {"id": entry.id, "label": label, "text": text}


class Catalog:
    def __init__(self, tapes: tk.Tapes) -> None:
        self._tapes = tapes
        self._summaries: dict[TapeInfo, Row] = {}

    async def summary(self, tape: TapeInfo) -> Row:
        """What a tape is about, and how its last turn stands."""
        if (summary := self._summaries.get(tape)) is None:
            summary = self._summaries[tape] = await self._summarise(tape)
            if len(self._summaries) > MAX_SUMMARIES:
                del self._summaries[next(iter(self._summaries))]
        return summary

    async def _summarise(self, tape: TapeInfo) -> Row:
        tapes, name, title = self._tapes, tape.name, ""
        status: str | None = None
        turn: str | None = None
        for entry in await tapes.read(name, kinds=_BOUNDS, limit=1, newest_first=True):
            match entry.record():
                case r.Ended(result):
                    status, turn = result.status, result.turn_id
                case r.Started(turn):
                    status = "running" if tape.holder else "suspended"
        for entry in await tapes.read(name, kinds=[r.KINDS[tk.Message]], limit=1):
            title = " ".join(entry.payload.get("text", "")[:EXCERPT].split())
        started = await last_turn(tapes, name)
        settings = started.settings if started else {}
        return {
            "name": name,
            "uid": tape.uid,
            "head": tape.head,
            "time": tape.micros // 1000,
            "title": title,
            "status": status,
            "turn": turn,
            "agent": started and started.agent,
            "cwd": settings.get("cwd", ""),
            "parent": settings.get("parent"),
        }

    async def _summaries_of(self, tapes: list[TapeInfo]) -> list[Row]:
        async def unless_deleted(tape: TapeInfo) -> Row | None:
            with suppress(tk.NotFound):
                return await self.summary(tape)
            return None

        return [row for row in await asyncio.gather(*map(unless_deleted, tapes)) if row]

    async def page(self, after: str | None) -> Row:
        page = await self._tapes.list(after=after, limit=PAGE)
        more = page[-1].cursor if len(page) == PAGE else None
        return {"tapes": await self._summaries_of(page), "next": more}

    async def search(self, query: str) -> Row:
        tapes, wanted = self._tapes, query.strip().casefold()
        latest = latest_tapes(tapes, MAX_NAMES_SEARCHED)
        named = [tape async for tape in latest if wanted in tape.name.casefold()][:PAGE]
        found = await tapes.search(query, limit=PAGE)
        matches: dict[str, list[Row]] = {tape.name: [] for tape in named}
        for each in found:
            matches.setdefault(each.tape, []).append(_excerpt(each.entry, query))
        infos = sorted(await tapes.store.lookup([*matches]), key=lambda tape: -tape.micros)
        rows = [row | {"matches": matches[row["name"]]} for row in await self._summaries_of(infos)]
        return {"tapes": rows, "more": PAGE in (len(found), len(named))}
