"""What runs in a contender's process. Figures are in seconds and bytes."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import Any

from benchmarks import job
from benchmarks.job import STEPS, Clock, Text, expect
from benchmarks.loops import tools
from benchmarks.loops.base import Images, Loop, Setup

TURNS = 20
"""Turns that a mean is taken over."""
BURST, PACED, PACE = 10_000, 500, 0.001
"""Deltas in a burst, deltas when paced, and the seconds between those."""
HISTORY = 1000
CROWD = 1000


def contender(name: str) -> type[Loop]:
    return import_module(f"benchmarks.loops.{name.replace('-', '_')}").Contender


@asynccontextmanager
async def opened(
    name: str, offered: list[tools.Tool] | None = None, **setup: Any
) -> AsyncIterator[Loop]:
    async with contender(name)() as loop:
        await loop.open(Setup(offered or tools.coroutines(), **setup))
        yield loop


async def turn(
    loop: Loop, prompt: str, wanted: str, history: Any = None, images: Images = ()
) -> Clock:
    text = Text()
    with Clock() as clock:
        final = await loop.run(prompt, text.append, history, images)
    expect("the final text", final, wanted)
    text.check(wanted)
    return clock


async def work(loop: Loop, steps: int = STEPS, earlier: int = 0, history: Any = None) -> Clock:
    """A checked turn of `steps`, in which the model must be shown `earlier` messages too."""
    tools.ran.clear()
    clock = await turn(loop, f"work {steps}", job.answer(earlier + 2 * steps - 1), history)
    expect("tool calls", tools.ran, [name for name, _, _ in tools.CALLS * steps][: steps - 1])
    return clock


async def _mean_turn(loop: Loop) -> float:
    await work(loop)  # Whatever is imported on first use belongs to the start of a process.
    return sum([(await work(loop)).cpu for _ in range(TURNS)]) / TURNS


async def _delta(loop: Loop, deltas: int, pace: float) -> float:
    short = await turn(loop, "say 1 0", job.prose(1))
    long = await turn(loop, f"say {deltas + 1} {pace}", job.prose(deltas + 1))
    return (long.cpu - short.cpu) / deltas


async def _with_history(loop: Loop, steps: int) -> float:
    messages = [
        {"role": "assistant" if n % 2 else "user", "content": f"{n}. {job.prose(40)}"}
        for n in range(HISTORY)
    ]
    return (await work(loop, steps, HISTORY, await loop.history(messages))).cpu / steps


async def _on_sqlite(name: str) -> float:
    path = f"sqlite:///{os.environ['TMPDIR']}/{os.getpid()}"
    async with opened(name, store=f"{path}-unmeasured.db") as loop:
        await work(loop)
    async with opened(name, store=f"{path}.db") as loop:
        clocks = [await work(loop, earlier=n * 2 * STEPS) for n in range(TURNS)]
    return sum(clock.cpu for clock in clocks) / TURNS


async def costs(name: str) -> dict[str, float]:
    async with opened(name) as loop:
        figures = {
            "async": await _mean_turn(loop),
            "burst": await _delta(loop, BURST, 0),
            "paced": await _delta(loop, PACED, PACE),
            "step": await _with_history(loop, STEPS),
            "first": await _with_history(loop, 1),
        }
    async with opened(name, tools.PLAIN) as loop:
        figures["plain"] = await _mean_turn(loop)
    if "sqlite" not in loop.lacks:
        figures["sqlite"] = await _on_sqlite(name)
    return figures


async def one_turn(name: str) -> dict[str, float]:
    async with opened(name) as loop:
        await work(loop)
    return {"peak": job.memory()}


async def crowd(name: str) -> dict[str, float]:
    """No tool returns until every turn is inside one, so they do all run at once."""
    async with opened(name, tools.coroutines(asyncio.Barrier(CROWD).wait)) as loop:
        await work(loop, steps=1)
        with Clock() as clock:
            await asyncio.gather(*(turn(loop, "work 2", job.answer(3)) for _ in range(CROWD)))
    expect("tool calls", len(tools.ran), CROWD)
    return {"cpu": clock.cpu, "wall": clock.wall, "peak": job.memory()}
