"""Inputs, wires and stores that nothing was tuned on, at their usual size and at ten times that."""

from collections.abc import Callable

from benchmarks.embedded import LOOPS
from benchmarks.lab import ROUNDS, Figures, best, open_lab
from benchmarks.table import FLAT, LINEAR, TIMES, Row, compare, grown, show


def _race(
    title: str,
    run: Callable[[str], Figures],
    cases: dict[str, tuple[str, str]],
    loops: tuple[str, ...] = LOOPS,
) -> None:
    rows = [
        Row(label, f"{case} {scale}", "ms", times=TIMES)
        for case, labels in cases.items()
        for scale, label in zip((1, 10), labels, strict=True)
    ]
    compare(title, best(loops, run, max(1, ROUNDS - 1)), rows)


def _by_steps(**titles: str) -> dict[str, tuple[str, str]]:
    return {case: (f"{title}, 10 steps", "100 steps") for case, title in titles.items()}


def inputs() -> None:
    cases = {
        "tools": ("200 tools", "2,000"),
        "calls": ("10 calls in one step", "100"),
        "result": ("A result of 1 MB", "10 MB"),
        "images": ("An image of 500 kB", "10 images"),
        "foreign": ("Non-ASCII text, 1,000 deltas each way", "10,000"),
    }
    with open_lab() as lab:
        _race(
            "Host CPU for a turn with", lambda n: lab.measure("loops.variety", "inputs", n), cases
        )


def wires() -> None:
    cases = _by_steps(tls="Chat completions over TLS", responses="Responses", messages="Messages")
    with open_lab() as lab, lab.tls():
        _race("Host CPU for a turn on", lambda n: lab.measure("loops.variety", "wires", n), cases)


def stores() -> None:
    from tests.postgres import PostgresServer

    cases = _by_steps(memory="Memory", jsonl="JSONL", sqlite="SQLite", postgresql="PostgreSQL")
    with open_lab() as lab, PostgresServer() as server:

        def run(name: str) -> Figures:
            return lab.measure("loops.variety", "stores", name, server.url(server.new_database()))

        _race("Host CPU for a turn on", run, cases)


def features() -> None:
    cases = {
        "mcp": ("MCP tools, 10 steps", "100 steps"),
        "delegate": ("3 delegates of two steps each", "30"),
        "output": ("Typed output of 20 objects", "200"),
    }
    with open_lab() as lab:
        title = "Host CPU for a turn with"
        _race(title, lambda n: lab.measure("loops.features", "turns", n), cases, LOOPS[:-1])
        [found] = best(["turnkit"], lambda _: lab.measure("loops.features", "policy")).values()
    rows = [
        [title, *grown(found["usual"], found[key], LINEAR)]
        for key, title in {"commands": "3 commands in the line", "rules": "20 rules"}.items()
    ]
    show(["Judging a shell line, with", "That many", "Ten times that", "Ratio", "Target"], rows)


_GROWTH = {
    "forks": (
        1000,
        "forks in a chain",
        {"`tapes.fork`": FLAT, "A new process's turn on the last fork": LINEAR},
    ),
    "tapes": (
        100_000,
        "tapes",
        {
            "A one-step turn": FLAT,
            "`tapes.list`": FLAT,
            "`turnkit tape list`": FLAT,
            "`turnkit tape show ENDING`": LINEAR,
        },
    ),
    "approvals": (
        10_000,
        "pending approvals",
        {
            "`tapes.pending`": LINEAR,
            "`tapes.decide` and `agent.resume`": FLAT,
            "`turnkit approvals`": LINEAR,
            "`turnkit approve ID`": FLAT,
        },
    ),
}


def growth() -> None:
    rows = []
    with open_lab() as lab:
        for case, (size, noun, jobs) in _GROWTH.items():
            few, many = sizes = str(size // 10), str(size)
            for each in sizes:
                lab.measure("loops.full_store", f"fill_{case}", each)
            found = best(sizes, lambda n, case=case: lab.measure("loops.full_store", case, n))
            for n, (title, most) in enumerate(jobs.items()):
                cells = grown(found[few][title], found[many][title], most)
                rows.append(["" if n else f"{size:,} {noun}", title, *cells])
    show(["On SQLite", "Host CPU for", "A tenth as many", "All", "Ratio", "Target"], rows)
