"""The lines that Claude Code writes, as far as they are read, and those that it is sent."""

from typing import Any

import msgspec

from turnkit.core.errors import ProtocolError
from turnkit.core.ids import new_id
from turnkit.core.messages import Attachment, Image, Message
from turnkit.core.results import Usage
from turnkit.core.value import encode, snake_case

Json = dict[str, Any]


class _Part(msgspec.Struct, gc=False):
    pass


class Tokens(_Part):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None

    def usage(self, earlier: "Tokens | None" = None) -> Usage:
        """The end of a stream may leave out the counts that its start gave."""
        first = earlier or self
        read = self.cache_read_input_tokens or first.cache_read_input_tokens or 0
        written = self.cache_creation_input_tokens or first.cache_creation_input_tokens or 0
        fresh = self.input_tokens or first.input_tokens or 0
        return Usage(fresh + read + written, self.output_tokens or 0, read, written)


class Source(_Part):
    media_type: str = ""
    data: bytes = b""


class Block(_Part):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Json = {}
    tool_use_id: str = ""
    content: "str | list[Block] | Json | None" = None
    is_error: bool | None = None
    source: Source | None = None


class Body(_Part):
    content: str | list[Block] = ""
    id: str = ""
    model: str | None = None
    usage: Tokens | None = None

    @property
    def blocks(self) -> list[Block]:
        return blocks_of(self.content)


def blocks_of(content: str | list[Block] | Json | None) -> list[Block]:
    if isinstance(content, str):
        return [Block("text", content)]
    return content if isinstance(content, list) else []


class Delta(_Part):
    text: str = ""
    thinking: str = ""


class Event(_Part):
    type: str
    delta: Delta | None = None
    message: Body | None = None
    usage: Tokens | None = None


class _Frame(_Part, tag=snake_case):
    pass


class StreamEvent(_Frame):
    event: Event
    parent_tool_use_id: str | None = None


class Assistant(_Frame):
    message: Body
    parent_tool_use_id: str | None = None
    error: str | None = None


class User(_Frame):
    message: Body
    parent_tool_use_id: str | None = None


class Server(_Part):
    name: str
    status: str


class System(_Frame):
    subtype: str
    mcp_servers: list[Server] = []
    task_id: str = ""
    tool_use_id: str | None = None
    attempt: int = 1
    retry_delay_ms: float = 0.0
    error: Any = None
    content: Any = None


class CommandLifecycle(_Frame):
    command_uuid: str
    state: str


class ModelUsage(_Part, rename="camel"):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    thinking_tokens: int = 0
    cost: float | None = msgspec.field(default=None, name="costUSD")

    def usage(self) -> Usage:
        cached = self.cache_read_input_tokens, self.cache_creation_input_tokens
        inputs = self.input_tokens + sum(cached)
        return Usage(inputs, self.output_tokens, *cached, self.thinking_tokens, self.cost)


class Deferred(_Part):
    id: str


class Result(_Frame):
    is_error: bool = False
    result: str | None = None
    errors: list[str] = []
    terminal_reason: str | None = None
    stop_reason: str | None = None
    api_error_status: int | None = None
    model_usage_since_last_result: dict[str, ModelUsage] = {}
    """Unlike `total_cost_usd`, this does not run on across turns, resumes and forks."""
    structured_output: Json | None = None
    deferred_tool_use: Deferred | None = None
    user_message_uuids: list[str] = []


class ControlRequest(_Frame):
    request_id: str
    request: Json


class ControlCancelRequest(_Frame):
    request_id: str


class Response(_Part):
    subtype: str
    request_id: str = ""
    response: Json | None = None
    error: str = ""


class ControlResponse(_Frame):
    response: Response


Frame = (
    StreamEvent
    | Assistant
    | User
    | System
    | CommandLifecycle
    | Result
    | ControlRequest
    | ControlCancelRequest
    | ControlResponse
)
decode = msgspec.json.Decoder[Frame](Frame).decode


def salvage(line: bytes) -> Frame | None:
    """Read a line that `decode` refused. JavaScript writes half a surrogate pair if it cuts one."""
    import json

    try:
        value = json.loads(line)
        return decode(encode(value))
    except msgspec.ValidationError:
        if isinstance(value, dict) and value.get("type") in ("result", "control_request"):
            # To skip one of these would leave the turn waiting.
            raise ProtocolError(f"claude sent a {value['type']} that cannot be read") from None
    except (ValueError, RecursionError):
        pass
    return None


def _line(**frame: object) -> bytes:
    return encode(frame) + b"\n"


def request(subtype: str, **fields: object) -> bytes:
    """A request to the CLI. Its id starts with its subtype."""
    id = f"{subtype}-{new_id()}"
    return _line(type="control_request", request_id=id, request={"subtype": subtype, **fields})


def reply(request_id: str, response: Json) -> bytes:
    success = {"subtype": "success", "request_id": request_id, "response": response}
    return _line(type="control_response", response=success)


def refusal(request_id: str, error: str) -> bytes:
    failure = {"subtype": "error", "request_id": request_id, "error": error}
    return _line(type="control_response", response=failure)


def prompt(message: Message, uuid: str) -> bytes:
    content = [_attached(part) for part in message.attachments]
    if message.text.strip():
        content.append({"type": "text", "text": message.text})
    # Without `client_composed`, `@path` reads a file behind the gate and `/name` runs a command.
    body = {"role": "user", "content": content}
    return _line(type="user", message=body, uuid=uuid, client_composed=True)


def _attached(part: Attachment) -> Json:
    source: Json = {"type": "base64", "media_type": part.media_type, "data": part.data}
    if isinstance(part, Image):
        return {"type": "image", "source": source}
    if part.media_type != "application/pdf":
        text = part.data.decode("utf-8-sig", "replace")
        source = {"type": "text", "media_type": "text/plain", "data": text}
    return {"type": "document", "source": source, "title": part.name}
