"""The totals of `turnkit usage`, for the chart and for one tape."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from datetime import date, datetime, time, timedelta
from typing import Any

import turnkit as tk
from turnkit.app.console.reused import Reused
from turnkit.app.console.rows import Row
from turnkit.app.usage import Total, totals
from turnkit.tape import records as r


class Spending:
    def __init__(self, tapes: tk.Tapes) -> None:
        self._tapes = tapes
        self._reports = Reused[Row]()

    async def _report(self, work: Callable[..., Coroutine[Any, Any, Row]], *given: Hashable) -> Row:
        """On a loop of its own: pricing a long tape takes seconds, and turns must not wait."""
        return await self._reports.get(
            given, lambda: asyncio.to_thread(lambda: asyncio.run(work(self._tapes, *given)))
        )

    async def by_day(self, days: int) -> Row:
        return await self._report(_by_day, days)

    async def of_tape(self, name: str, turn: str) -> Row:
        return await self._report(_of_tape, name, turn)


async def _by_day(tapes: tk.Tapes, days: int) -> Row:
    dates = [date.today() - timedelta(back) for back in reversed(range(days))]
    found = await totals(tapes, ("agent", "day"), datetime.combine(dates[0], time()).astimezone())
    agents: dict[str, dict[str, Total]] = {}
    for agent, day in sorted(found):
        agents.setdefault(agent, {})[day] = found[agent, day]
    rows = [{"name": n, "days": d, "total": Total.of(d.values())} for n, d in agents.items()]
    return {"days": dates, "agents": rows, "total": Total.of(found.values())}


async def _of_tape(tapes: tk.Tapes, name: str, turn: str) -> Row:
    """With its delegates, up to `head` at least: all of it, and the part since `turn` began."""
    head, began = (await tapes.info(name)).head, await tapes.marked(r.TURN + turn)
    whole = part = (await totals(tapes, (), None, name)).get(())
    if began and began.entry.id > 1:
        part = (await totals(tapes, (), began.entry.date, name)).get(())
    return {"head": head, "tape": whole, "turn": part}
