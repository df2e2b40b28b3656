"""agno."""

from agno.agent import Agent, RunCompletedEvent, RunContentEvent
from agno.models.message import Message
from agno.models.openai import OpenAIChat

from benchmarks.job import endpoint
from benchmarks.loops.base import CONVERSATION, INSTRUCTIONS, MODEL, Loop, Messages, OnText
from benchmarks.loops.tools import Tool


class Contender(Loop):
    async def open(self, tools: list[Tool], database: str | None) -> None:
        memory = {}
        if database:
            from agno.db.sqlite import SqliteDb

            memory = {
                "db": SqliteDb(db_file=database),
                "session_id": CONVERSATION,
                "add_history_to_context": True,
                "num_history_runs": 1000,  # By default the model is shown only the last three.
            }
        model = OpenAIChat(id=MODEL, **endpoint())
        self.agent = Agent(
            model=model, instructions=INSTRUCTIONS, tools=tools, telemetry=False, **memory
        )

    async def history(self, messages: Messages) -> list[Message]:
        return [Message(**message) for message in messages]

    async def run(
        self, prompt: str, on_text: OnText, history: list[Message] | None = None
    ) -> object:
        input = [*history, Message(role="user", content=prompt)] if history else prompt
        text = None
        async for event in self.agent.arun(input, stream=True, stream_events=True):
            if isinstance(event, RunContentEvent) and event.content:
                on_text(event.content)
            elif isinstance(event, RunCompletedEvent):
                text = event.content
        return text
