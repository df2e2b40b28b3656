"""The totals of `turnkit usage`, for the chart and for one tape."""

import asyncio
from datetime import date, datetime, time, timedelta

from turnkit.app.console.reused import Reused
from turnkit.app.console.rows import Row
from turnkit.app.usage import Key, Total, totals
from turnkit.tape import Tapes
from turnkit.tape import records as r

Totals = dict[tuple[str, ...], Total]


class Spending:
    def __init__(self, tapes: Tapes) -> None:
        self._tapes = tapes
        self._totals = Reused[Totals]()

    async def _get(self, by: tuple[Key, ...], since: datetime | None, tape: str | None) -> Totals:
        def add_up() -> Totals:  # Pricing a long tape takes seconds, which turns must not wait for.
            return asyncio.run(totals(self._tapes, by, since, tape))

        return await self._totals.get((by, since, tape), lambda: asyncio.to_thread(add_up))

    async def by_day(self, days: int) -> Row:
        dates = [date.today() - timedelta(back) for back in reversed(range(days))]
        since = datetime.combine(dates[0], time()).astimezone()
        found = await self._get(("day", "agent"), since, None)
        agents: dict[str, dict[str, Total]] = {}
        for (day, agent), total in sorted(found.items(), key=lambda item: item[0][::-1]):
            agents.setdefault(agent, {})[day] = total
        rows = [{"name": n, "days": d, "total": Total.of(d.values())} for n, d in agents.items()]
        return {"days": dates, "agents": rows, "total": Total.of(found.values())}

    async def of_tape(self, name: str, turn: str) -> Row:
        """With its delegates: all of it, and since `turn` began if that was not its first."""
        began = await self._tapes.marked(r.TURN + turn)
        whole = (await self._get((), None, name)).get(())
        if not (began and began.entry.id > 1):
            return {"tape": whole, "turn": whole}
        return {"tape": whole, "turn": (await self._get((), began.entry.date, name)).get(())}
