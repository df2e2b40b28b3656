"""Other inputs, wires and stores, each at its usual size and at ten times that.

A figure is the CPU seconds of one turn, under the key `"<case> <scale>"`.
"""

import gc
import os
import random
from collections.abc import Awaitable, Callable
from functools import partial

from benchmarks import job
from benchmarks.job import STEPS, Clock, expect
from benchmarks.loops import tools
from benchmarks.loops.base import Loop
from benchmarks.loops.measures import contender, opened, turn, work

TURNS = {1: 5, 10: 1}
"""For each scale, the turns that a mean is taken over."""
TOOLS, CALLS, RESULT, IMAGE = 200, 10, 1_000_000, 500_000

_FOREIGN = "解析器会跳过空行。Парсер хранит место 🙂 ε é ü. "
_PNG = b"\x89PNG\r\n\x1a\n"


async def _mean(scale: int, run: Callable[[], Awaitable[Clock]]) -> float:
    if scale == 1:
        await run()  # It loads the code.
    gc.collect()  # An earlier case's garbage, such as its 2,000 tools, is not this one's cost.
    return sum([(await run()).cpu for _ in range(TURNS[scale])]) / TURNS[scale]


async def _checked(loop: Loop, prompt: str, calls: int, images: tuple[bytes, ...] = ()) -> Clock:
    tools.ran.clear()
    clock = await turn(loop, prompt, job.answer(1 + 2 * calls), images=images)
    expect("tool calls", len(tools.ran), calls)
    return clock


async def inputs(name: str) -> dict[str, float]:
    figures = {}
    for scale in TURNS:
        async with opened(name, tools.many(TOOLS * scale)) as loop:
            offer = partial(_checked, loop, f"offer {TOOLS * scale}", 1)
            await offer()  # Some contenders make their schemas now.
            figures[f"tools {scale}"] = await _mean(scale, offer)
    async with opened(name, tools.coroutines(functions=[*tools.PLAIN, tools.dump])) as loop:
        for scale in TURNS:
            tools.log(RESULT * scale)
            images = tuple(_PNG + random.Random(n).randbytes(IMAGE) for n in range(scale))
            text = f"repeat {_FOREIGN * 1000 * scale}"[: 1000 * scale * job.DELTA - 1] + "."
            cases = {
                "calls": partial(_checked, loop, f"fan {CALLS * scale}", CALLS * scale),
                "result": partial(_checked, loop, f"dump {RESULT * scale}", 1),
                "images": partial(_checked, loop, f"look {scale}", 1, images),
                "foreign": partial(turn, loop, text, text),
            }
            for case, run in cases.items():
                figures[f"{case} {scale}"] = await _mean(scale, run)
    return figures


async def _steps(name: str, case: str, **setup: object) -> dict[str, float]:
    """Turns of 10 and of 100 steps. On a store, each size continues a conversation of its own."""
    figures = {}
    for scale, turns in () if case in contender(name).lacks else TURNS.items():
        async with opened(name, conversation=f"{name}-{os.getpid()}-{scale}", **setup) as loop:
            earlier, clocks = 0, []
            for steps in (2, *[STEPS * scale] * turns):
                clocks.append(await work(loop, steps, earlier))
                earlier += 2 * steps if setup.get("store") else 0
        figures[f"{case} {scale}"] = sum(clock.cpu for clock in clocks[1:]) / turns
    return figures


async def wires(name: str) -> dict[str, float]:
    figures = await _steps(name, "tls", tls=True)
    for wire in ("responses", "messages"):
        figures |= await _steps(name, wire, wire=wire)
    return figures


async def stores(name: str, postgresql: str) -> dict[str, float]:
    path = f"{os.environ['TMPDIR']}/{os.getpid()}"
    figures = await _steps(name, "memory")
    for url in (f"jsonl:///{path}", f"sqlite:///{path}.db", postgresql):
        figures |= await _steps(name, url.partition(":")[0], store=url)
    return figures
