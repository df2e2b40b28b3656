"""Anthropic's SDK."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage, StreamEvent

from benchmarks.hosts.base import OnText, Say
from benchmarks.job import expect


@asynccontextmanager
async def connect(provider: str, executable: str) -> AsyncIterator[Say]:
    async def say(prompt: str, on_text: OnText) -> None:
        await client.query(prompt)
        async for message in client.receive_response():
            if isinstance(message, StreamEvent):
                if text := message.event.get("delta", {}).get("text"):
                    await on_text(text)
            elif isinstance(message, ResultMessage):
                expect("an error", message.is_error, False)

    options = ClaudeAgentOptions(
        cli_path=executable,
        include_partial_messages=True,
        allowed_tools=["Bash"],
        system_prompt={"type": "preset", "preset": "claude_code"},  # By default it has none.
    )
    async with ClaudeSDKClient(options) as client:
        yield say
