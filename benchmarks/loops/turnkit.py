"""turnkit, with every default."""

import turnkit as tk
from benchmarks.job import endpoint
from benchmarks.loops.base import CONVERSATION, INSTRUCTIONS, MODEL, Loop, Messages, OnText
from benchmarks.loops.tools import Tool


class Contender(Loop):
    async def open(self, tools: list[Tool], database: str | None) -> None:
        store = database and f"sqlite:///{database}"
        kit = tk.build(MODEL, **endpoint(), instructions=INSTRUCTIONS, tools=tools, store=store)
        self.kit = await self.enter_async_context(kit)
        self.tape = CONVERSATION if database else None

    async def history(self, messages: Messages) -> str:
        tape = self.kit.tapes.new_name()
        for message in messages:
            await self.kit.tapes.append(tape, tk.Message(message["role"], message["content"]))
        return tape

    async def run(self, prompt: str, on_text: OnText, history: str | None = None) -> str:
        async def sink(event: tk.Event) -> None:
            if isinstance(event, tk.TextDelta):
                on_text(event.text)

        return (await self.kit.agent.run(prompt, tape=history or self.tape, sink=sink)).text
