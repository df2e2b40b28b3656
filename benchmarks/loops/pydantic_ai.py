"""Pydantic AI. It leaves storing a conversation to its caller."""

from collections.abc import AsyncIterable

from pydantic_ai import (
    Agent,
    AgentStreamEvent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    UserPromptPart,
)
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.job import endpoint
from benchmarks.loops.base import INSTRUCTIONS, MODEL, Loop, Messages, OnText
from benchmarks.loops.tools import Tool


class Contender(Loop):
    has_sqlite = False

    async def open(self, tools: list[Tool], database: str | None) -> None:
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(**endpoint()))
        agent = Agent(model, instructions=INSTRUCTIONS, tools=tools)
        self.agent = await self.enter_async_context(agent)

    async def history(self, messages: Messages) -> list[ModelMessage]:
        return [
            ModelRequest([UserPromptPart(message["content"])])
            if message["role"] == "user"
            else ModelResponse([TextPart(message["content"])])
            for message in messages
        ]

    async def run(
        self, prompt: str, on_text: OnText, history: list[ModelMessage] | None = None
    ) -> str:
        async def sink(_: object, events: AsyncIterable[AgentStreamEvent]) -> None:
            async for event in events:
                match event:
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                        on_text(text)
                    case PartStartEvent(part=TextPart(content=text)) if text:
                        on_text(text)

        result = await self.agent.run(prompt, message_history=history, event_stream_handler=sink)
        return result.output
