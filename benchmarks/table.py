"""Figures as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

TIMES = 2
"""How much less than the best peer a job must cost, unless it has a target of its own."""
FLAT, LINEAR = 2, 12
"""The most that a job may slow down at ten times the size: if it is the same job, and if it grows
with that size."""

_UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "MB": 1e6}

shown: list[str] = []
"""The tables that have been printed."""


class Row(NamedTuple):
    """One figure of every contender. `times` is the ratio to reach, and `under` a ceiling."""

    title: str
    key: str
    unit: str
    times: float | None = None
    under: float | None = None


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "n/a"
    value /= _UNITS[unit]
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f} {unit}"


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def ratio(peer: float, own: float, times: float | None) -> list[str]:
    """Two cells. The ratio is rounded down, so that a miss never reads as its target."""
    target = verdict(f"{times:g}x", peer / own >= times) if times else ""
    return [f"{int(peer / own * 10) / 10:g}x", target]


def grown(small: float, large: float, most: float) -> list[str]:
    """Four cells, for a job at one size and at ten times that."""
    target = verdict(f"under {most}x", large / small < most)
    return [amount(small, "ms"), amount(large, "ms"), f"{large / small:.1f}x", target]


def show(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = (header, ["---"] * len(header), *rows)
    shown.append("".join(f"| {' | '.join(cells)} |\n" for cells in lines))
    print(shown[-1], flush=True)


def compare(title: str, results: Mapping[str, Mapping[str, float]], rows: Iterable[Row]) -> None:
    """A column for each contender. The first is turnkit, and it is held against the best other."""

    def cells(row: Row) -> list[str]:
        own, *peers = values = [figures.get(row.key) for figures in results.values()]
        assert own is not None
        times, target = ratio(min(peer for peer in peers if peer is not None), own, row.times)
        if row.under:
            target = verdict(f"under {row.under:g} {row.unit}", own < row.under * _UNITS[row.unit])
        return [row.title, *(amount(value, row.unit) for value in values), times, target]

    show([title, *results, "Best peer / turnkit", "Target"], map(cells, rows))
