"""What a contender implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from benchmarks.loops.tools import Tool

MODEL = "gpt-4.1"
INSTRUCTIONS = "You are a support agent. Use the tools, and then answer briefly."
CONVERSATION = "support"

OnText = Callable[[str], object]
Messages = list[dict[str, str]]


class Loop(AsyncExitStack, ABC):
    """One agent. With a `database`, its turns continue one conversation in that SQLite file."""

    has_sqlite = True

    @abstractmethod
    async def open(self, tools: list[Tool], database: str | None) -> None: ...

    @abstractmethod
    async def history(self, messages: Messages) -> Any:
        """Earlier messages in the contender's own form, made before the clock starts."""

    @abstractmethod
    async def run(self, prompt: str, on_text: OnText, history: Any = None) -> object:
        """Stream a turn, look at every event, and return the final text."""
