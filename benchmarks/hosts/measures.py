"""What runs in a host's process. Figures are in seconds and bytes."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path

from benchmarks import job
from benchmarks.hosts.base import Say
from benchmarks.job import Clock, Text, expect

BURST, PACED, PACE = 30_000, 1000, 0.0005
"""Deltas in a burst, deltas when paced, and the seconds between those."""
FLOOD, FLOOD_DELTA = 2**30, 16 * 1024
"""Characters that meet the slow sink, in all and in one delta."""
SINK_STALL, SINK_RATE = 2.0, 400e6
"""Seconds for which the slow sink takes nothing, and the most characters a second after that."""
SURVIVAL = 1.0
"""A process that lives this many seconds after cancelling has returned is a survivor."""
IDLE = 0.3
"""Seconds that a warm process rests before its turn."""
POLL = 0.002
START_TIMEOUT = 60

Connect = Callable[..., AbstractAsyncContextManager[Say]]


def _connect(host: str, provider: str, executable: str) -> Connect:
    module = import_module(f"benchmarks.hosts.{host.replace('-', '_')}")
    return partial(module.connect, provider, executable)


async def _repeated(say: Say, count: int, pace: float) -> float:
    text = Text()

    async def on_text(piece: str) -> None:
        text.append(piece)

    with Clock() as clock:
        await say(f"echo repeat:{count}:{job.DELTA}:{pace}", on_text)
    text.check(job.prose(count))
    return clock.cpu


async def deltas(*contender: str) -> dict[str, float]:
    async with _connect(*contender)() as say:
        await _repeated(say, 1, 0)
        short = await _repeated(say, 1, 0)
        return {
            "burst": (await _repeated(say, BURST + 1, 0) - short) / BURST,
            "paced": (await _repeated(say, PACED + 1, PACE) - short) / PACED,
        }


async def flood(*contender: str) -> dict[str, float]:
    received = 0

    async def slow(piece: str) -> None:
        nonlocal received
        if not received:
            await asyncio.sleep(SINK_STALL)
        received += len(piece)
        if received % 2**20 < len(piece):
            await asyncio.sleep(2**20 / SINK_RATE)

    async with _connect(*contender)() as say:
        await _repeated(say, 1, 0)
        before = job.memory("VmRSS")
        await say(f"echo repeat:{FLOOD // FLOOD_DELTA}:{FLOOD_DELTA}:0", slow)
    expect("characters", received, FLOOD)
    return {"growth": job.memory() - before}


async def _first(say: Say, began: float | None = None) -> float:
    began, arrivals = began or time.perf_counter(), []

    async def on_text(piece: str) -> None:
        arrivals.append((piece, time.perf_counter()))

    await say("echo Hello.", on_text)
    expect("deltas", [piece for piece, _ in arrivals], ["Hello."])
    return arrivals[0][1] - began


async def first_delta(host: str, provider: str, executable: str) -> dict[str, float]:
    connect, figures = _connect(host, provider, executable), {}
    if host != "bare":  # This comes first, so that no import falls into the cold turn.
        async with connect(prewarm=True) if host == "turnkit" else connect() as say:
            await asyncio.sleep(IDLE)  # An SDK starts its CLI when it connects.
            figures["prewarmed"] = await _first(say)
    began = time.perf_counter()
    async with connect() as say:
        figures["cold"] = await _first(say, began)
        if host != "bare":
            await asyncio.sleep(IDLE)
            figures["follow-up"] = await _first(say)
    return figures


def _tree() -> dict[int, str]:
    """The command lines of all that has this benchmark's scratch home, but for this process."""
    mark, found = f"HOME={os.environ['HOME']}".encode(), {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in (process / "environ").read_bytes().split(b"\0"):
                found[int(process.name)] = (process / "cmdline").read_text().replace("\0", " ")
    del found[os.getpid()]
    return found


def _sleepers() -> int:
    return sum(command.startswith("sleep 60") for command in _tree().values())


async def cancel(*contender: str) -> dict[str, float]:
    """Cancel the task that holds the connection, while a command and its family run."""

    async def converse() -> None:
        async with _connect(*contender)() as say:
            await say("spawn", lambda _: asyncio.sleep(0))

    task = asyncio.create_task(converse())
    try:
        async with asyncio.timeout(START_TIMEOUT):
            while _sleepers() < 4:
                if task.done():
                    raise AssertionError("the command did not run") from task.exception()
                await asyncio.sleep(10 * POLL)
        began = time.perf_counter()
        task.cancel()
        await asyncio.wait([task])
        figures = {"returned": time.perf_counter() - began}
        expect("cancelled", task.cancelled(), True)
        while time.perf_counter() - began < figures["returned"] + SURVIVAL:
            if not _tree():
                figures["empty"] = time.perf_counter() - began
                break
            await asyncio.sleep(POLL)
        return figures | {"survivors": _sleepers()}
    finally:
        for pid in _tree():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
