"""What goes into a model request, and what comes out."""

from typing import Any, Literal

import msgspec

from turnkit.core.events import ReasoningDelta, TextDelta
from turnkit.core.messages import History, Message, ToolSpec
from turnkit.core.results import Usage
from turnkit.core.value import Value

Stop = Literal["end", "length", "filter"]
Delta = TextDelta | ReasoningDelta


class ModelSettings(Value, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Passed through to the model. What is `None` is not sent."""

    _sensitive = ("extra_headers",)

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    tool_choice: str | None = None
    """`auto`, `none`, `required`, or a tool's name."""
    parallel_tool_calls: bool | None = None
    extra_body: dict[str, Any] | None = None
    """Top-level fields of the request. Each replaces turnkit's own; `None` removes it."""
    extra_headers: dict[str, str] | None = None

    @property
    def forced_tool(self) -> str | None:
        return None if self.tool_choice in ("auto", "none", "required") else self.tool_choice

    def __or__(self, other: "ModelSettings") -> "ModelSettings":
        """These settings, with those that `other` sets on top."""
        changes = {k: v for k, v in msgspec.structs.asdict(other).items() if v is not None}
        for name in ("extra_body", "extra_headers"):
            if name in changes:
                changes[name] = (getattr(self, name) or {}) | changes[name]
        return msgspec.structs.replace(self, **changes)

    def portable(self) -> "ModelSettings":
        """Without the extras, which are meant for one address and may hold its keys."""
        return msgspec.structs.replace(self, extra_body=None, extra_headers=None)


class Query(msgspec.Struct, frozen=True):
    """One model request, before a wire encodes it."""

    history: History
    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    schema: dict[str, Any] | None = None
    """A strict JSON schema for the answer, for servers that can enforce one."""


class Reply(Value, frozen=True):
    """A model's whole answer to one request."""

    message: Message
    usage: Usage
    model: str
    """The model that answered, which may be a fallback."""
    stop: Stop = "end"
