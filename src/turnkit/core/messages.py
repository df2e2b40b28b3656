"""Prompts, and the messages that a model is shown."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal

from turnkit.core.errors import UsageError
from turnkit.core.value import Value, snake_case

MAX_PROMPT_BYTES = 32 * 1024 * 1024
"""Text and attachments together. No model API takes a larger request."""


class Image(Value, frozen=True, tag=snake_case):
    _sensitive = ("data",)

    data: bytes
    media_type: str = "image/png"


class File(Value, frozen=True, tag=snake_case):
    _sensitive = ("data",)

    data: bytes
    media_type: str
    name: str = "file"


Attachment = Image | File
Prompt = str | Sequence[str | Attachment]


class ToolUse(Value, frozen=True):
    """A call as the model wrote it. `arguments` is its text, which may not be valid JSON."""

    _sensitive = ("arguments",)

    id: str
    name: str
    arguments: str


class Message(Value, frozen=True):
    _sensitive = ("text", "reasoning", "native")

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    calls: tuple[ToolUse, ...] = ()
    call_id: str | None = None
    """For role `tool`: the call that this answers."""
    is_error: bool = False
    reasoning: str = ""
    native: dict[str, Any] | None = None
    """Signatures and the like, which only the provider that made them is sent again."""
    parent: str | None = None
    """For a subagent's message: the call that started it. The view leaves these out."""


class History(list[Message]):
    """Messages that only ever grow at the end, so a wire encodes each of them once."""

    def __init__(self, messages: Sequence[Message] = ()) -> None:
        super().__init__(messages)
        self.encoded: dict[Hashable, Any] = {}
        """Each wire's own cache, under a key of its choice."""


class ToolSpec(Value, frozen=True):
    """A tool as a model is told of it."""

    name: str
    description: str
    schema: dict[str, Any]


def user_message(prompt: Prompt) -> Message:
    """Check a prompt and make it a message."""
    parts = (prompt,) if isinstance(prompt, str) else prompt
    if not isinstance(parts, Sequence) or not all(isinstance(p, str | Attachment) for p in parts):
        raise UsageError("a prompt is a string, or a list of strings, tk.Image and tk.File")
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    attachments = tuple(part for part in parts if not isinstance(part, str))
    if not all(isinstance(part.data, bytes) for part in attachments):
        raise UsageError("an image or a file takes its bytes, such as Path(name).read_bytes()")
    if not attachments and (not text or text.isspace()):
        raise UsageError("the prompt is empty")
    size = len(text.encode(errors="replace")) + sum(len(part.data) for part in attachments)
    if size > MAX_PROMPT_BYTES:
        raise UsageError(f"the prompt has {size:,} bytes; the limit is {MAX_PROMPT_BYTES:,}")
    return Message("user", text, attachments)
