"""turnkit, with every default."""

import turnkit as tk
from benchmarks.loops.base import (
    HELP,
    INSTRUCTIONS,
    MCP_SERVER,
    Images,
    Loop,
    Messages,
    OnText,
    Setup,
)

_VENDORS = {"completions": "", "responses": "openai:", "messages": "anthropic:"}


class Contender(Loop):
    async def open(self, setup: Setup) -> None:
        model = _VENDORS[setup.wire] + setup.model
        options = {"instructions": INSTRUCTIONS, "tools": setup.tools, "store": setup.store}
        if setup.mcp:
            options["mcp_servers"] = {"support": MCP_SERVER}
            options["policy"] = tk.Policy(allow=["tool(mcp__support__*)"])
        kit = tk.build(model, **setup.endpoint, **options)
        self.kit = await self.enter_async_context(kit)
        self.tape, self.output = setup.store and setup.conversation, setup.output

    def as_tool(self) -> object:
        return self.kit.agent.as_tool("colleague", HELP)

    async def history(self, messages: Messages) -> str:
        tape = self.kit.tapes.new_name()
        for message in messages:
            await self.kit.tapes.append(tape, tk.Message(message["role"], message["content"]))
        return tape

    async def run(
        self, prompt: str, on_text: OnText, history: str | None = None, images: Images = ()
    ) -> object:
        async def sink(event: tk.Event) -> None:
            if isinstance(event, tk.TextDelta):
                on_text(event.text)

        parts = [prompt, *map(tk.Image, images)] if images else prompt
        tape = history or self.tape
        result = await self.kit.agent.run(parts, tape=tape, sink=sink, output=self.output)
        return result.output if self.output else result.text
