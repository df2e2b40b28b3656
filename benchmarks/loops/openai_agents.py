"""The OpenAI Agents SDK."""

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    SQLiteSession,
    function_tool,
)
from openai import AsyncOpenAI

from benchmarks.loops.base import (
    INSTRUCTIONS,
    MAX_STEPS,
    MCP_SERVER,
    Images,
    Loop,
    Messages,
    OnText,
    Setup,
    data_url,
)


def _session(setup: Setup) -> object:
    if setup.store_kind == "postgresql":
        from agents.extensions.memory import SQLAlchemySession

        url = setup.sqlalchemy_url
        return SQLAlchemySession.from_url(setup.conversation, url=url, create_tables=True)
    return setup.store and SQLiteSession(setup.conversation, setup.path)


class Contender(Loop):
    lacks = ("messages", "jsonl")

    async def open(self, setup: Setup) -> None:
        client = await self.enter_async_context(AsyncOpenAI(**setup.endpoint))
        wire = OpenAIResponsesModel if setup.wire == "responses" else OpenAIChatCompletionsModel
        servers = []
        if setup.mcp:
            from agents.mcp import MCPServerStdio

            server = MCPServerStdio(
                MCP_SERVER, cache_tools_list=True, client_session_timeout_seconds=60
            )
            servers.append(await self.enter_async_context(server))
        self.agent = Agent(
            name="support",
            instructions=INSTRUCTIONS,
            model=wire(setup.model, client),
            tools=[function_tool(tool) for tool in setup.tools],
            mcp_servers=servers,
            output_type=setup.output,
        )
        self.session = _session(setup)

    async def history(self, messages: Messages) -> Messages:
        return messages

    async def run(
        self, prompt: str, on_text: OnText, history: Messages | None = None, images: Images = ()
    ) -> object:
        input = [*history, {"role": "user", "content": prompt}] if history else prompt
        if images:
            shown = ({"type": "input_image", "image_url": data_url(image)} for image in images)
            input = [{"role": "user", "content": [{"type": "input_text", "text": prompt}, *shown]}]
        result = Runner.run_streamed(self.agent, input, session=self.session, max_turns=MAX_STEPS)
        async for event in result.stream_events():
            if (
                event.type == "raw_response_event"
                and event.data.type == _DELTA
                and event.data.delta
            ):
                on_text(event.data.delta)
        return result.final_output


_DELTA = "response.output_text.delta"
