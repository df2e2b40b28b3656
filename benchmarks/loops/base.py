"""What a contender implements."""

import base64
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

from benchmarks.job import endpoint
from benchmarks.loops.tools import Tool

MODEL = "gpt-4.1"
INSTRUCTIONS = "You are a support agent. Use the tools, and then answer briefly."
CONVERSATION = "support"
MAX_STEPS = 100
HELP = "Give a colleague a task."
MCP_SERVER = {
    "command": sys.executable,
    "args": ["-m", "benchmarks.mcp_server"],
    "env": {"PYTHONPATH": os.environ.get("PYTHONPATH", "")},
}

OnText = Callable[[str], object]
Messages = list[dict[str, str]]
Images = tuple[bytes, ...]


class Setup(NamedTuple):
    tools: list[Tool]
    store: str | None = None
    """A URL as turnkit spells it. With one, all turns continue `conversation`."""
    conversation: str = CONVERSATION
    wire: str = "completions"
    tls: bool = False
    mcp: bool = False
    """Whether it also has the tools of `MCP_SERVER`."""
    output: type | None = None
    """With one, a turn returns a value of this type."""

    @property
    def store_kind(self) -> str | None:
        return self.store and self.store.partition(":")[0]

    @property
    def path(self) -> str:
        return str(self.store).partition(":///")[2]

    @property
    def sqlalchemy_url(self) -> str:
        return str(self.store).replace("postgresql:", "postgresql+psycopg:")

    @property
    def endpoint(self) -> dict[str, str]:
        return endpoint("TLS" if self.tls else "ANTHROPIC" if self.wire == "messages" else "OPENAI")

    @property
    def model(self) -> str:
        return "claude-sonnet-4-6" if self.wire == "messages" else MODEL


class Loop(AsyncExitStack, ABC):
    """One agent."""

    lacks: tuple[str, ...] = ()
    """The stores and wires that it does not have."""

    @abstractmethod
    async def open(self, setup: Setup) -> None: ...

    @abstractmethod
    async def history(self, messages: Messages) -> Any:
        """Earlier messages in the contender's own form, made before the clock starts."""

    @abstractmethod
    async def run(
        self, prompt: str, on_text: OnText, history: Any = None, images: Images = ()
    ) -> object:
        """Stream a turn, look at every event, and return the final text."""

    def as_tool(self) -> Tool:
        """This agent as the tool `colleague` of another."""

        async def colleague(prompt: str) -> str:
            return await self.run(prompt, id)

        colleague.__doc__ = HELP
        return colleague


def data_url(image: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(image).decode()}"
