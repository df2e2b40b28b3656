"""turnkit, with every default but a policy that lets commands run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import turnkit as tk
from benchmarks.hosts.base import OnText, Say
from benchmarks.job import expect


@asynccontextmanager
async def connect(provider: str, executable: str, prewarm: bool = False) -> AsyncIterator[Say]:
    async def say(prompt: str, on_text: OnText) -> None:
        async def sink(event: tk.Event) -> None:
            if isinstance(event, tk.TextDelta):
                await on_text(event.text)

        result = await agent.run(prompt, tape=tk.DEFAULT_TAPE, sink=sink)
        expect("the status", result.status, "completed")

    async with tk.Runtime() as runtime:
        agent = runtime.agent(provider, executable=executable, policy=tk.Policy("full"))
        if prewarm:
            await agent.prewarm()
        yield say
