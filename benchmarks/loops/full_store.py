"""The library and the command on a SQLite store with many forks, tapes or pending approvals."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import turnkit as tk
from benchmarks import job
from benchmarks.commands import turnkit
from benchmarks.job import Clock, expect
from benchmarks.loops import tools
from benchmarks.loops.base import Loop
from benchmarks.loops.measures import opened, work
from turnkit.core.ids import new_id
from turnkit.tape.entry import Draft, decode_meta
from turnkit.tape.store import Append

BATCH = 1000
"""Tapes that are written at once, while a store is filled."""

_ID = re.compile(rb"[0-9a-f]{25}")


def _store(case: str, size: str) -> str:
    return f"sqlite:///{os.environ['TMPDIR']}/{case}-{size}.db"


@asynccontextmanager
async def _warm(store: str) -> AsyncIterator[Loop]:
    """An agent that has loaded its code and opened the store. Its first tool needs approval."""
    async with opened("turnkit", [tk.tool(tools.add, approval=True)], store=store) as loop:
        await work(loop, steps=1, history=loop.kit.tapes.new_name())
        yield loop


async def _copy(tapes: tk.Tapes, name: str, copies: int) -> None:
    """Make tapes like this real one, each with ids of its own."""
    entries = await tapes.read(name)
    ids = set(_ID.findall(b" ".join(e.payload_json + e.meta_json for e in entries)))

    def another() -> Append:
        fresh = {id: new_id().encode() for id in ids}

        def renamed(data: bytes) -> bytes:
            return _ID.sub(lambda found: fresh[found[0]], data)

        drafts = []
        for entry in entries:
            meta = decode_meta(meta_json := renamed(entry.meta_json))
            payload = renamed(entry.payload_json)
            drafts.append(
                Draft(entry.kind, payload, meta_json, entry.micros, meta.marks, meta.clears)
            )
        return Append(renamed(name.encode()).decode(), drafts, durable=False)

    for done in range(0, copies, BATCH):
        batch = range(min(BATCH, copies - done))
        await asyncio.gather(*(tapes.store.append(another()) for _ in batch))


async def fill_forks(size: str) -> dict[str, float]:
    """Each fork adds a question and its answer to the one before."""
    async with tk.Tapes(_store("forks", size)) as tapes:
        for n in range(int(size)):
            writer = await tapes.hold(str(n))
            for role in ("user", "assistant"):
                writer.add(tk.Message(role, job.prose(40)))
            await writer.release()
            await tapes.fork(str(n), to=str(n + 1))
    return {}


async def forks(size: str) -> dict[str, float]:
    async with _warm(_store("forks", size)) as loop:
        await loop.kit.tapes.fork("0")
        with Clock() as forking:
            name = await loop.kit.tapes.fork(size)
        clock = await work(loop, steps=1, earlier=2 * int(size), history=name)
    return {"`tapes.fork`": forking.cpu, "A new process's turn on the last fork": clock.cpu}


async def fill_tapes(size: str) -> dict[str, float]:
    async with _warm(_store("tapes", size)) as loop:
        [first] = await loop.kit.tapes.list()
        await _copy(loop.kit.tapes, first.name, int(size) - 1)
    return {}


async def tapes(size: str) -> dict[str, float]:
    async with _warm(store := _store("tapes", size)) as loop:
        clock = await work(loop, steps=1, history=(name := loop.kit.tapes.new_name()))
        with Clock() as listing:
            expect("tapes", len(await loop.kit.tapes.list()), 100)
    listed, _, table = turnkit("tape", "list", "--store", store)
    expect("the latest tape is listed", name in table, True)
    shown, _, entries = turnkit("tape", "show", name[-12:], "--store", store)
    expect("the answer is shown", job.answer(1) in entries, True)
    return {
        "A one-step turn": clock.cpu,
        "`tapes.list`": listing.cpu,
        "`turnkit tape list`": listed,
        "`turnkit tape show ENDING`": shown,
    }


async def _park(loop: Loop) -> tk.ApprovalRequest:
    [request] = (await loop.kit.agent.run("work 2", interactions=tk.Defer())).pending
    return request


async def fill_approvals(size: str) -> dict[str, float]:
    async with _warm(_store("approvals", size)) as loop:
        await _copy(loop.kit.tapes, (await _park(loop)).tape, int(size) - 1)
    return {}


async def approvals(size: str) -> dict[str, float]:
    async with _warm(store := _store("approvals", size)) as loop:
        with Clock() as listing:
            expect("pending approvals", len(await loop.kit.tapes.pending()), int(size))
        first, second = await _park(loop), await _park(loop)
        with Clock() as resuming:
            await loop.kit.tapes.decide(first.id, tk.Allow(), by="ops")
            result = await loop.kit.agent.resume(first.tape)
        expect("the resumed turn's answer", result.text, job.answer(3))
    approved, _, _ = turnkit("approve", second.id, "--by", "ops", "--store", store)
    listed, _, printed = turnkit("approvals", "--store", store)
    expect("listed approvals", printed.count("\ntape "), int(size))
    return {
        "`tapes.pending`": listing.cpu,
        "`tapes.decide` and `agent.resume`": resuming.cpu,
        "`turnkit approvals`": listed,
        "`turnkit approve ID`": approved,
    }
