"""A request to the scripted model, seen the same way on every wire."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
WireName = Literal["chat", "responses", "messages", "embeddings"]

AUXILIARY = "aux_"
"""Starts the id of a call that a CLI needs but the script did not ask for."""

_INJECTED = re.compile(
    r"\s*(<(system-reminder|environment_context|turn_aborted|subagent_notification"
    r"|task-notification|user_shell_command|user_instructions|total_tokens)\b"
    r"|# AGENTS\.md instructions|\[Request interrupted by user"
    r"|Continue from where you left off\.|Attached (image|media))"
)
"""What the CLIs say in the user's name."""


class Refusal(Exception):
    """The request is answered with a 400 that carries this message."""


class Item(NamedTuple):
    """One piece of a history. A call's text is its arguments.

    Calls, their results and the results of a tool search have the call's `id`.
    """

    kind: Literal["system", "user", "assistant", "call", "result", "search", "image"]
    text: str = ""
    id: str = ""

    @property
    def is_prompt(self) -> bool:
        return self.kind == "user" and not _INJECTED.match(self.text)

    @property
    def is_reply(self) -> bool:
        return self.kind in ("assistant", "call")


class Tool(NamedTuple):
    """A tool on offer. `parameters` is None where the request gives no schema for it."""

    name: str
    parameters: Json | None = None
    namespace: str | None = None


@dataclass(frozen=True)
class Request:
    """What a client sent, as it came (`body`) and in views that fit every wire."""

    wire: WireName
    path: str
    headers: Mapping[str, str] = field(repr=False)
    body: Json = field(repr=False)
    history: list[Item] = field(repr=False)
    offered: list[Tool] = field(repr=False)

    @property
    def text(self) -> str:
        """All the text that the model was shown, system prompt and tool results included."""
        return "\n".join(item.text for item in self.history if item.text)

    @property
    def prompt(self) -> str:
        """The last thing that the user said."""
        return next((item.text for item in reversed(self.history) if item.is_prompt), "")

    @property
    def results(self) -> list[str]:
        """The text of each tool result, oldest first."""
        return [item.text for item in self.history if item.kind == "result"]

    @property
    def tools(self) -> list[str]:
        """The names of the tools on offer."""
        return [tool.name for tool in self.offered]

    @property
    def images(self) -> int:
        """How many images the model was shown."""
        return sum(item.kind == "image" for item in self.history)

    @property
    def step(self) -> int:
        """How many replies the model has given since `prompt`."""
        start = max((n for n, item in enumerate(self.history) if item.is_prompt), default=0)
        scripted = (item for item in self.history[start:] if not item.id.startswith(AUXILIARY))
        return sum(is_reply for is_reply, _ in groupby(item.is_reply for item in scripted))

    def check_pairs(self) -> None:
        """Refuse, as the real APIs do, calls and results that do not match up."""
        adjacent = self.wire != "responses"  # That API takes a result anywhere after its call.
        called: set[str] = set()
        unanswered: set[str] = set()
        replying = False
        for item in self.history:
            if item.kind == "result":
                if item.id not in (unanswered if adjacent else called):
                    raise Refusal(f"the tool result for {item.id!r} answers no call")
                unanswered.discard(item.id)
            elif adjacent and unanswered and not (replying and item.is_reply):
                break
            elif item.kind == "call":
                called.add(item.id)
                unanswered.add(item.id)
            replying = item.is_reply
        if unanswered:
            raise Refusal(f"the tool call {min(unanswered)!r} is not followed by its result")
