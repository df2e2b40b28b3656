"""The embedded loop beside four agent frameworks."""

from benchmarks.lab import ROUNDS, best, open_lab
from benchmarks.table import Row, amount, compare, show, verdict

LOOPS = ("turnkit", "agno", "openai-agents", "pydantic-ai", "langgraph")
SAME = 1.25
"""The largest ratio of two timings that still counts as "as fast"."""


def loop() -> None:
    with open_lab() as lab:
        results = best(LOOPS, lambda name: lab.measure("loops.measures", "costs", name), 2 * ROUNDS)
    rows = [
        Row("A 10-step turn in memory, async tools", "async", "ms", times=6),
        Row("The same, plain functions as tools", "plain", "ms", times=6),
        Row("On SQLite, mean of 20 turns on one tape", "sqlite", "ms", times=8),
        Row("A delta, burst", "burst", "µs", times=10),
        Row("A delta, paced", "paced", "µs", times=2),
        Row("A step with 1,000 messages of history", "step", "ms", times=15),
        Row("A one-step turn that first meets that history", "first", "ms"),
    ]
    compare("Host CPU for", results, rows)


def start() -> None:
    with open_lab() as lab:

        def run(name: str) -> dict[str, float]:
            if name in LOOPS:
                return lab.measure("loops.measures", "one_turn", name)
            return lab.python("-m", "benchmarks.loops.command", *name.split()[2:])

        commands = ("turnkit run", "turnkit run --json")
        results = best((*LOOPS, *commands), run, ROUNDS + 2)
    rows = [Row("CPU", "process", "ms", times=3), Row("Peak memory", "peak", "MB", under=45)]
    compare("Process start and a 10-step turn", {name: results[name] for name in LOOPS}, rows)
    show(
        ["The command: start and a 10-step turn on SQLite", "CPU", "Peak memory"],
        [
            [f"`{name}`", *(amount(results[name][row.key], row.unit) for row in rows)]
            for name in commands
        ],
    )


def crowd(loops: tuple[str, ...] = LOOPS[:2]) -> None:
    """Beside agno alone, which is the quickest peer at this: the other three take minutes."""
    with open_lab() as lab:
        results = best(loops, lambda name: lab.measure("loops.measures", "crowd", name), rounds=1)
    rows = [Row("Host CPU", "cpu", "s"), Row("Time", "wall", "s"), Row("Peak memory", "peak", "MB")]
    compare("1,000 two-step turns at once", results, rows)


def crowd_all() -> None:
    crowd(LOOPS)


def tape() -> None:
    sizes = short, long = "1000", "1000000"
    with open_lab() as lab:
        for size in sizes:
            lab.measure("loops.long_tape", "fill", size)
        results = best(
            sizes, lambda size: lab.measure("loops.long_tape", "begin", size), ROUNDS + 2
        )

    def cells(title: str, key: str) -> list[str]:
        few, many = results[short][key], results[long][key]
        target = verdict(f"under {SAME}x", many / few < SAME)
        return [title, amount(few, "ms"), amount(many, "ms"), f"{many / few:.2f}x", target]

    show(
        ["A one-step turn on SQLite", "1,000 entries", "1,000,000 entries", "Ratio", "Target"],
        [cells("Host CPU", "cpu"), cells("Time", "wall")],
    )
