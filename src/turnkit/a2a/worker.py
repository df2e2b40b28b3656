"""How far this process has got with a task."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from turnkit.a2a.register import Task
from turnkit.a2a.status import Status

BEGIN_PATIENCE = 0.5
"""Seconds that a reply waits for a turn to begin, before it calls the task submitted."""


@dataclass(slots=True)
class Worker:
    """Sees a task through until it first comes to rest. From there the steward has it."""

    task: Task
    job: asyncio.Task[Status | None] = field(init=False)
    dequeued: asyncio.Event = field(default_factory=asyncio.Event)
    begun: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def queued(self) -> bool:
        return not self.dequeued.is_set()

    async def beginning(self) -> None:
        """Wait briefly for the turn to begin. It may not here, if another holds its tape."""
        with suppress(TimeoutError):
            async with asyncio.timeout(BEGIN_PATIENCE):
                await self.begun.wait()
