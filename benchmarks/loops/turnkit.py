"""turnkit, with every default."""

import turnkit as tk
from benchmarks.loops.base import INSTRUCTIONS, Images, Loop, Messages, OnText, Setup

_VENDORS = {"completions": "", "responses": "openai:", "messages": "anthropic:"}


class Contender(Loop):
    async def open(self, setup: Setup) -> None:
        model = _VENDORS[setup.wire] + setup.model
        kit = tk.build(
            model, **setup.endpoint, instructions=INSTRUCTIONS, tools=setup.tools, store=setup.store
        )
        self.kit = await self.enter_async_context(kit)
        self.tape = setup.store and setup.conversation

    async def history(self, messages: Messages) -> str:
        tape = self.kit.tapes.new_name()
        for message in messages:
            await self.kit.tapes.append(tape, tk.Message(message["role"], message["content"]))
        return tape

    async def run(
        self, prompt: str, on_text: OnText, history: str | None = None, images: Images = ()
    ) -> str:
        async def sink(event: tk.Event) -> None:
            if isinstance(event, tk.TextDelta):
                on_text(event.text)

        parts = [prompt, *map(tk.Image, images)] if images else prompt
        return (await self.kit.agent.run(parts, tape=history or self.tape, sink=sink)).text
