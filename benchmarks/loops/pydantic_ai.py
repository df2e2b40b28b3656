"""Pydantic AI. It leaves storing a conversation to its caller."""

from collections.abc import AsyncIterable

from pydantic_ai import (
    Agent,
    AgentStreamEvent,
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    NativeOutput,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    UsageLimits,
    UserPromptPart,
)
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.loops.base import (
    INSTRUCTIONS,
    MAX_STEPS,
    MCP_SERVER,
    Images,
    Loop,
    Messages,
    OnText,
    Setup,
)

_LIMITS = UsageLimits(request_limit=MAX_STEPS)


def _model(setup: Setup) -> object:
    if setup.wire == "messages":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(setup.model, provider=AnthropicProvider(**setup.endpoint))
    wire = OpenAIResponsesModel if setup.wire == "responses" else OpenAIChatModel
    return wire(setup.model, provider=OpenAIProvider(**setup.endpoint))


class Contender(Loop):
    lacks = ("sqlite", "jsonl", "postgresql")

    async def open(self, setup: Setup) -> None:
        options = {"output_type": NativeOutput(setup.output)} if setup.output else {}
        if setup.mcp:
            from fastmcp.client.transports import StdioTransport
            from pydantic_ai.mcp import MCPToolset

            transport = StdioTransport(**MCP_SERVER, keep_alive=False)
            options["toolsets"] = [MCPToolset(transport, init_timeout=60)]
        agent = Agent(_model(setup), instructions=INSTRUCTIONS, tools=setup.tools, **options)
        self.agent = await self.enter_async_context(agent)

    async def history(self, messages: Messages) -> list[ModelMessage]:
        return [
            ModelRequest([UserPromptPart(message["content"])])
            if message["role"] == "user"
            else ModelResponse([TextPart(message["content"])])
            for message in messages
        ]

    async def run(
        self,
        prompt: str,
        on_text: OnText,
        history: list[ModelMessage] | None = None,
        images: Images = (),
    ) -> object:
        async def sink(_: object, events: AsyncIterable[AgentStreamEvent]) -> None:
            async for event in events:
                match event:
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                        on_text(text)
                    case PartStartEvent(part=TextPart(content=text)) if text:
                        on_text(text)

        shown = [BinaryContent(image, media_type="image/png") for image in images]
        result = await self.agent.run(
            [prompt, *shown] if shown else prompt,
            message_history=history,
            event_stream_handler=sink,
            usage_limits=_LIMITS,
        )
        return result.output
