"""What the plugin writes: OpenCode's events, flattened, and its own calls and replies."""

from typing import Any

import msgspec
from msgspec import Struct, field

from turnkit.core.results import Usage


class _Shape(Struct, rename={"session": "sessionID", "message_id": "messageID"}):
    pass


class Fault(_Shape):
    name: str = ""
    data: dict[str, Any] = {}


class Info(_Shape):
    """A message, without its parts."""

    id: str
    session: str
    role: str
    prompt_id: str = field(default="", name="parentID")
    model_id: str = field(default="", name="modelID")
    summary: Any = None
    finish: str | None = None
    error: Fault | None = None


class Cache(_Shape):
    read: int = 0
    write: int = 0


class Tokens(_Shape):
    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: Cache = field(default_factory=Cache)


class Attached(_Shape):
    mime: str
    url: str


class ToolState(_Shape):
    status: str
    output: str = ""
    error: str = ""
    metadata: dict[str, Any] = {}
    attachments: list[Attached] = []


class Part(_Shape):
    id: str
    session: str
    message_id: str
    type: str
    state: ToolState | None = None
    tokens: Tokens = field(default_factory=Tokens)
    cost: float = 0.0

    @property
    def usage(self) -> Usage:
        """OpenCode counts cache and reasoning apart, and gives 0 for a price it does not know."""
        tokens, cache = self.tokens, self.tokens.cache
        input, output = tokens.input + cache.read + cache.write, tokens.output + tokens.reasoning
        return Usage(input, output, cache.read, cache.write, tokens.reasoning, self.cost or None)


class Status(_Shape):
    type: str
    attempt: int = 0
    message: str = ""
    next: float = 0.0
    """When the retry is due, in milliseconds since the epoch."""
    action: dict[str, Any] | None = None


class Origin(_Shape):
    call_id: str = field(name="callID")


class Delta(Struct, tag="message.part.delta", gc=False):
    part_id: str = field(name="partID")
    delta: str


class PartUpdated(_Shape, tag="message.part.updated"):
    part: Part


class MessageUpdated(_Shape, tag="message.updated"):
    info: Info


class StatusChanged(_Shape, tag="session.status"):
    session: str
    status: Status


class Failed(_Shape, tag="session.error"):
    error: Fault
    session: str | None = None


class Compacted(_Shape, tag="session.compacted"):
    session: str


class PermissionAsked(_Shape, tag="permission.asked"):
    id: str


class QuestionAsked(_Shape, tag="question.asked"):
    id: str
    session: str
    tool: Origin | None = None


class Held(_Shape, tag="call"):
    """A tool call that waits in the plugin. `id` is its part's: a model's own ids may repeat."""

    id: str
    session: str
    call_id: str = field(name="callID")
    tool: str
    args: Any = None


class Reply(_Shape, tag="reply"):
    id: int
    status: int
    body: Any = None

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


Frame = (
    Delta
    | PartUpdated
    | MessageUpdated
    | StatusChanged
    | Failed
    | Compacted
    | PermissionAsked
    | QuestionAsked
    | Held
    | Reply
)

decode = msgspec.json.Decoder(Frame).decode
