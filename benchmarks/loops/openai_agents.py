"""The OpenAI Agents SDK."""

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool
from openai import AsyncOpenAI

from benchmarks.job import endpoint
from benchmarks.loops.base import CONVERSATION, INSTRUCTIONS, MODEL, Loop, Messages, OnText
from benchmarks.loops.tools import Tool


class Contender(Loop):
    async def open(self, tools: list[Tool], database: str | None) -> None:
        client = await self.enter_async_context(AsyncOpenAI(**endpoint()))
        self.agent = Agent(
            name="support",
            instructions=INSTRUCTIONS,
            model=OpenAIChatCompletionsModel(MODEL, client),
            tools=[function_tool(tool) for tool in tools],
        )
        self.session = SQLiteSession(CONVERSATION, database) if database else None

    async def history(self, messages: Messages) -> Messages:
        return messages

    async def run(self, prompt: str, on_text: OnText, history: Messages | None = None) -> object:
        input = [*history, {"role": "user", "content": prompt}] if history else prompt
        result = Runner.run_streamed(self.agent, input, session=self.session)
        async for event in result.stream_events():
            if (
                event.type == "raw_response_event"
                and event.data.type == _DELTA
                and event.data.delta
            ):
                on_text(event.data.delta)
        return result.final_output


_DELTA = "response.output_text.delta"
