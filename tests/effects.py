"""A plugin whose one tool leaves a line in a file each time that it runs."""

import asyncio
import json
import os
import time
from pathlib import Path

import turnkit as tk


class Effects(tk.Hooks):
    def __init__(self, folder: str):
        self._folder = Path(folder)
        self._watch = None

    def tools(self):
        @tk.tool(approval=lambda reviewed=False, **_: reviewed)
        async def effect(ctx: tk.Context, step: int, gated: bool, reviewed: bool) -> str:
            await asyncio.sleep(0.05)  # So that faults fall on both sides of the effect.
            line = [ctx.turn_id, step, ctx.idempotency_key, os.getpid(), time.time()]
            self._note(line)
            await asyncio.sleep(0.05)
            if gated:
                await self._gate_open()
            return "ok"

        return [effect]

    def _note(self, line):
        with open(self._folder / "effects", "a") as file:
            file.write(json.dumps(line) + "\n")

    async def _gate_open(self):
        """One task watches the file for all calls, so that waiting calls cost nothing."""

        async def watch():
            while (self._folder / "gate").exists():  # noqa: ASYNC110
                await asyncio.sleep(0.1)

        if self._watch is None or self._watch.done():
            self._watch = asyncio.create_task(watch())
        await asyncio.shield(self._watch)
