"""A turn on a long SQLite tape whose last anchor is recent."""

import os

import turnkit as tk
from benchmarks.loops.base import CONVERSATION
from benchmarks.loops.measures import opened, work

BATCH = 10_000
"""Entries in one commit, while the tape is filled."""


def _store(size: str) -> str:
    return f"sqlite:///{os.environ['TMPDIR']}/{size}.db"


async def fill(size: str) -> dict[str, float]:
    """Repeat the entries of a real turn until there are `size` of them."""
    async with opened("turnkit", store=_store(size)) as loop:
        await work(loop)
    async with tk.Tapes(_store(size)) as tapes:
        turn = [(entry.record(), entry.turn_id) for entry in await tapes.read(CONVERSATION)]
        writer = await tapes.hold(CONVERSATION)
        while writer.head < int(size):
            for _ in range(min(BATCH, int(size) - writer.head) // len(turn) + 1):
                for record, turn_id in turn:
                    writer.add(record, turn_id)
            await writer.commit()
        await writer.release()
    return {}


async def begin(size: str) -> dict[str, float]:
    """This process's first turn on the tape, after others have loaded the code and the store."""
    async with opened("turnkit", store=_store(size)) as loop:
        for _ in range(3):
            await work(loop, steps=1, history=loop.kit.tapes.new_name())
        await loop.kit.tapes.anchor(CONVERSATION, "recent")
        clock = await work(loop, steps=1)
    return {"cpu": clock.cpu, "wall": clock.wall}
