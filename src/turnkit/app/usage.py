"""What the tapes say was spent: each model request once, with its cost where that can be known."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

import turnkit as tk
from turnkit.app.store import PAGE, latest_tapes, with_delegates
from turnkit.tape.records import KINDS, Forked, Handle, Spent, Started
from turnkit.turn.budget import priced

Key = Literal["day", "agent", "model", "tape"]

_KINDS = [KINDS[Started], KINDS[Handle], KINDS[Spent], KINDS[Forked]]


@dataclass
class Spending:
    date: datetime
    agent: str
    model: str | None
    tape: str
    usage: tk.Usage
    billed: bool = False
    """Whether its cost is part of a bill that came after it."""

    def key(self, by: Key) -> str:
        return f"{self.date.astimezone():%F}" if by == "day" else getattr(self, by) or ""


@dataclass
class Total:
    usage: tk.Usage = field(default_factory=tk.Usage)
    estimated_cost: float = 0.0
    """The part of the cost that was worked out here, from published prices."""
    unpriced_tokens: int = 0

    def add(self, spending: Spending) -> None:
        usage = spending.usage
        if usage.cost is None and not spending.billed:
            usage = priced(usage, spending.model)
            self.estimated_cost += usage.cost or 0.0
            self.unpriced_tokens += usage.total_tokens if usage.cost is None else 0
        self.usage += usage

    @classmethod
    def of(cls, totals: Iterable["Total"]) -> "Total":
        whole = cls()
        for total in totals:
            whole.usage += total.usage
            whole.estimated_cost += total.estimated_cost
            whole.unpriced_tokens += total.unpriced_tokens
        return whole


async def totals(
    tapes: tk.Tapes, by: Iterable[Key], since: datetime | None = None, tape: str | None = None
) -> dict[tuple[str, ...], Total]:
    """A total for each combination of the keys, on one tape or on all."""
    keys, found = tuple(by), dict[tuple[str, ...], Total]()
    async for name in _used(tapes, since, tape):
        for spending in await _spendings(tapes, name):
            if since is None or spending.date >= since:
                found.setdefault(tuple(map(spending.key, keys)), Total()).add(spending)
    return found


async def _used(tapes: tk.Tapes, since: datetime | None, only: str | None) -> AsyncIterator[str]:
    if only is not None:
        for name in await with_delegates(tapes, only):
            yield name
        return
    async for tape in latest_tapes(tapes):
        # A tape's date is when its last turn began, and that turn may have run on.
        if not since or tape.date >= since or await tapes.read(tape.name, since=since, limit=1):
            yield tape.name


async def _spendings(tapes: tk.Tapes, name: str) -> list[Spending]:
    found: list[Spending] = []
    unbilled: list[Spending] = []
    after, agent, provider = 0, "", ""
    while page := await tapes.read(name, after=after, kinds=_KINDS, limit=PAGE):
        after = page[-1].id
        for entry in page:
            match entry.record():
                case Forked():  # What came before was spent on another tape.
                    found, unbilled = [], []
                case Started(agent=agent):
                    unbilled = []
                case Handle() as handle if handle.provider != provider:
                    provider, unbilled = handle.provider, []
                case Spent(usage, model, delegated=False):
                    if not usage.total_tokens and usage.cost is not None:  # A CLI's bill.
                        for each in unbilled:
                            each.billed = True
                        model, unbilled = model or (unbilled[-1].model if unbilled else None), []
                    found.append(Spending(entry.date, agent, model, name, usage))
                    unbilled.append(found[-1])
        if len(page) < PAGE:
            break
    return found
