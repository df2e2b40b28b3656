"""OpenAI's SDK."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from openai_codex import ApprovalMode, AsyncCodex, CodexConfig, Sandbox

from benchmarks.hosts.base import OnText, Say
from benchmarks.job import expect


@asynccontextmanager
async def connect(provider: str, executable: str) -> AsyncIterator[Say]:
    async def say(prompt: str, on_text: OnText) -> None:
        turn = await thread.turn(prompt)
        async for event in turn.stream():
            if event.method == "item/agentMessage/delta":
                await on_text(event.payload.delta)
            elif event.method == "turn/completed":
                expect("the status", event.payload.turn.status.value, "completed")

    async with AsyncCodex(CodexConfig(codex_bin=executable)) as codex:
        thread = await codex.thread_start(
            approval_mode=ApprovalMode.deny_all, sandbox=Sandbox.full_access
        )
        yield say
