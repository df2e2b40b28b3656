"""Caps on tokens, cost and tool calls."""

import asyncio
import re
import time
from dataclasses import dataclass, field

from msgspec.structs import replace

from turnkit.core.errors import BudgetExceeded, UsageError
from turnkit.core.ids import id_floor, new_id
from turnkit.core.results import Usage
from turnkit.core.value import Value
from turnkit.tape import Tapes
from turnkit.tape import records as r

REFRESH_INTERVAL = 1.0
"""Seconds between looks at what other processes have drawn from a named budget."""
CLOCK_SKEW = 60.0
"""Seconds by which another process's entries may be late, or its clock behind."""
_PAGE = 2_000
"""Marks of a named budget that are read at a time."""


class Budget(Value, frozen=True, kw_only=True):
    """Caps for a turn and all that it delegates. With a `name`, for all turns that use the name."""

    tokens: int | None = None
    cost: float | None = None
    """US dollars."""
    tool_calls: int | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        for name in ("tokens", "cost", "tool_calls"):
            cap = getattr(self, name)
            if cap is not None and not (isinstance(cap, int | float) and cap >= 0):
                raise UsageError(f"a budget's {name} must be a number from zero up, not {cap!r}")

    def check(self, usage: Usage, calls: int, *, more: bool) -> None:
        """Raise if a cap is passed or, where `more` is about to be spent, reached."""
        for cap, used, unit in (
            (self.tokens, usage.total_tokens, "tokens"),
            (self.cost, usage.cost or 0.0, "dollars"),
        ):
            if cap is not None and (used >= cap if more else used > cap):
                raise self._exceeded(f"{round(used, 4):,} of {cap:,} {unit}")
        if self.tool_calls is not None and calls > self.tool_calls:
            raise self._exceeded(f"all {self.tool_calls:,} tool calls")

    def _exceeded(self, used: str) -> BudgetExceeded:
        name = f" {self.name!r}" if self.name else ""
        return BudgetExceeded(f"the budget{name} is used up: {used}")


@dataclass
class Tally:
    """What all turns have drawn from one named budget, rebuilt from the tapes."""

    name: str
    usage: Usage = field(default_factory=Usage)
    calls: int = 0
    _counted: set[str] = field(default_factory=set)
    _read_at: float = CLOCK_SKEW
    _reading: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def _prefix(self) -> str:
        return f"{r.BUDGET}{self.name.replace('%', '%25').replace('/', '%2F')}/"

    def draw(self, record: r.Spent | r.Called) -> str:
        """Count a record of this process, and give the mark that lets others find it."""
        mark = self._prefix + new_id()
        self._count(mark, record)
        return mark

    def _count(self, mark: str, record: r.Record | None) -> None:
        self._counted.add(mark)
        self.calls += record.calls if isinstance(record, r.Spent) else 1
        if isinstance(record, r.Spent):
            self.usage += record.usage

    async def refresh(self, tapes: Tapes) -> None:
        async with self._reading:  # The turns that share it share one read too.
            if (now := time.time()) - self._read_at >= REFRESH_INTERVAL:
                await self._read(tapes, now)

    async def _read(self, tapes: Tapes, now: float) -> None:
        after = floor = self._prefix + id_floor(self._read_at - CLOCK_SKEW)
        while page := await tapes.marks(self._prefix, after=after, limit=_PAGE):
            for marked in page:
                if marked.mark not in self._counted:
                    self._count(marked.mark, marked.entry.record())
            after = page[-1].mark
        self._read_at = max(self._read_at, now)
        self._counted = {mark for mark in self._counted if mark > floor}


def priced(usage: Usage, model: str | None) -> Usage:
    """The usage with its cost, if that is given or `model` has a published price."""
    if usage.cost is not None or not model:
        return usage
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    *vendor, name = re.split("[:/]", model, maxsplit=1)
    try:
        price = genai_prices.calc_price(tokens, name, provider_id=vendor[0] if vendor else None)
    except LookupError:
        return usage
    return replace(usage, cost=float(price.total_price))


def require_price(model: str | None) -> None:
    if priced(Usage(1, 1), model).cost is None:
        cause = f"no price is known for {model!r}" if model else "name the agent's model="
        raise UsageError(f"a cost cap needs the model's price: {cause}, or cap tokens instead")
