"""One tape, a page at a time. The browser holds the cursor, so it can catch up from anywhere."""

import asyncio
from collections.abc import Collection

import turnkit as tk
from turnkit.app.console import markdown
from turnkit.app.console.rows import MAX_SHOWN, Row, entry_row
from turnkit.app.store import last_settings
from turnkit.turn.board import board_of
from turnkit.turn.turn import Turn

PAGE = 200
"""Entries in one answer."""
MAX_WAIT = 1.0
"""Seconds that a poll waits for news. Short, as a browser has six connections for all its tabs."""


def _rows(entries: list[tk.Entry], cwd: str) -> list[Row]:
    return [row for entry in entries if (row := entry_row(entry, cwd))]


class Feed:
    def __init__(self, tapes: tk.Tapes, hosts: Collection[tk.Tapes]) -> None:
        """`hosts` are the objects through which this process runs turns on the same store."""
        self._tapes, self._hosts = tapes, hosts

    def live(self, id: str | None) -> Turn | None:
        turns = (board_of(tapes).live.get(id or "") for tapes in self._hosts)
        return next(filter(None, turns), None)

    async def wait(self, name: str, after: int, turn: Turn | None, drafted: int) -> None:
        """Until there is an entry past `after`, or the draft has more than `drafted` pieces."""
        if turn and len(turn.outlet.partial) != drafted:
            return
        grown = asyncio.ensure_future(self._tapes.changed(name, after))
        news = [grown, turn.outlet.changed()] if turn else [grown]
        try:
            await asyncio.wait(news, timeout=MAX_WAIT, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in news:
                each.cancel()
            await asyncio.gather(*news, return_exceptions=True)

    async def page(self, tape: Row, after: int | None, before: int | None) -> Row:
        """The page that follows `after`, or else the one before `before` or the end."""
        name, head = tape["name"], tape["head"]
        if after is None:
            last = head if before is None else min(before - 1, head)
            after = max(last - PAGE, 0)
        else:
            last = min(after + PAGE, head)
        entries = await self._tapes.read(name, after=after, before=last + 1)
        rows = await asyncio.to_thread(_rows, entries, tape["cwd"]) if entries else []
        return {"rows": rows, "after": after, "last": last}

    async def draft(self, turn: Turn | None) -> Row | None:
        """The message that is being streamed. It is read anew each time, so only its end is."""
        if not (turn and (pieces := len(turn.outlet.partial))):
            return None
        text = "".join(turn.outlet.partial)
        if len(text) > MAX_SHOWN:
            return {"pieces": pieces, "body": markdown.plain(f"…{text[-MAX_SHOWN:]}")}
        return {"pieces": pieces, "body": await asyncio.to_thread(markdown.tree, text)}

    async def whole(self, name: str, id: int) -> Row:
        cwd = (await last_settings(self._tapes, name)).get("cwd", "")
        for entry in await self._tapes.read(name, after=id - 1, before=id + 1):
            if row := await asyncio.to_thread(entry_row, entry, cwd, True):
                return row
        raise tk.NotFound(f"tape {name!r} has no entry {id} to show")
