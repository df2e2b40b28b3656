"""agno."""

from agno.agent import Agent, RunCompletedEvent, RunContentEvent
from agno.media import Image
from agno.models.message import Message
from agno.models.openai import OpenAIChat, OpenAIResponses

from benchmarks.loops.base import INSTRUCTIONS, MCP_SERVER, Images, Loop, Messages, OnText, Setup


def _model(setup: Setup) -> object:
    if setup.wire == "messages":
        from agno.models.anthropic import Claude

        return Claude(id=setup.model, client_params=setup.endpoint)
    if setup.wire == "responses":
        return OpenAIResponses(id=setup.model, store=False, **setup.endpoint)
    return OpenAIChat(id=setup.model, **setup.endpoint)


def _database(setup: Setup) -> object:
    if setup.store_kind == "postgresql":
        from agno.db.postgres import PostgresDb

        return PostgresDb(db_url=setup.sqlalchemy_url)
    if setup.store_kind == "jsonl":
        from agno.db.json import JsonDb

        return JsonDb(db_path=setup.path)
    from agno.db.sqlite import SqliteDb

    return SqliteDb(db_file=setup.path)


class Contender(Loop):
    async def open(self, setup: Setup) -> None:
        memory, tools = {}, setup.tools
        if setup.mcp:
            from agno.tools.mcp import MCPTools
            from mcp import StdioServerParameters

            server = MCPTools(server_params=StdioServerParameters(**MCP_SERVER), timeout_seconds=60)
            tools = [*tools, await self.enter_async_context(server)]
        if setup.store:
            memory = {
                "db": _database(setup),
                "session_id": setup.conversation,
                "add_history_to_context": True,
                "num_history_runs": 1000,  # By default the model is shown only the last three.
            }
        self.agent = Agent(
            model=_model(setup),
            instructions=INSTRUCTIONS,
            tools=tools,
            output_schema=setup.output,
            telemetry=False,
            **memory,
        )

    async def history(self, messages: Messages) -> list[Message]:
        return [Message(**message) for message in messages]

    async def run(
        self,
        prompt: str,
        on_text: OnText,
        history: list[Message] | None = None,
        images: Images = (),
    ) -> object:
        input = [*history, Message(role="user", content=prompt)] if history else prompt
        text = None
        shown = [Image(content=image, format="png") for image in images] or None
        async for event in self.agent.arun(input, images=shown, stream=True, stream_events=True):
            if isinstance(event, RunContentEvent) and event.content:
                on_text(event.content)
            elif isinstance(event, RunCompletedEvent):
                text = event.content
        return text
