"""Anthropic's messages."""

from typing import Any

import msgspec
from msgspec import Struct

from turnkit.chat.body import placeholder
from turnkit.chat.faults import Fault, reported
from turnkit.chat.values import ModelSettings, Query, Stop
from turnkit.chat.vendors import Target
from turnkit.chat.wires.base import Wire, parameters, present
from turnkit.chat.wires.reader import Draft, Json, Reader
from turnkit.chat.wires.rounds import Round, contents
from turnkit.core.messages import Attachment, Image, Message, ToolUse
from turnkit.core.results import Usage
from turnkit.core.value import to_json

MAX_TOKENS = 32_000
"""The output limit when the settings give none. This API demands one."""

_CACHE = {"type": "ephemeral"}
_NO_TOOL = {"name": "none", "input_schema": {"type": "object", "properties": {}}}


class Messages(Wire):
    path = "/messages"
    headers = {"anthropic-version": "2023-06-01"}  # noqa: RUF012
    schema_words = "(?i)output_config|output.format|schema"

    def __init__(self, target: Target) -> None:
        super().__init__(target, r"[a-zA-Z0-9_-]{1,64}")

    def base(self, path: str) -> str:
        return f"{path.removesuffix('/v1')}/v1"  # Anthropic's own clients take it without.

    def reader(self, settings: ModelSettings) -> "BlockReader":
        return BlockReader()

    def fields(self, query: Query, settings: ModelSettings, has_calls: bool) -> Json:
        effort = settings.reasoning_effort
        output = present(
            effort=None if effort == "none" else effort,
            format=query.schema and {"type": "json_schema", "schema": query.schema},
        )
        fields: Json = {
            "model": self.target.name,
            "stream": True,
            "max_tokens": settings.max_tokens or MAX_TOKENS,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "thinking": effort and {"type": "disabled" if effort == "none" else "adaptive"},
            "output_config": output or None,
        }
        if query.tools:
            fields["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": parameters(t)}
                for t in query.tools
            ]
            fields["tools"][-1]["cache_control"] = _CACHE
            fields["tool_choice"] = _tool_choice(settings)
        elif has_calls:  # Some hosts of this API refuse calls in a request that has no tools.
            fields |= {"tools": [_NO_TOOL], "tool_choice": {"type": "none"}}
        if query.system.strip():
            fields["system"] = [{"type": "text", "text": query.system, "cache_control": _CACHE}]
        return fields

    def items(self, round: Round) -> list[Json]:
        said = [_said(*block) for message in round.said for block in self.blocks(message)]
        heard: list[Json] = [
            {
                "type": "tool_result",
                "tool_use_id": result.call_id,
                "content": _blocks(result) if result.attachments else result.text,
                "is_error": result.is_error and not result.attachments,  # An error is only text.
            }
            for result in round.results
        ]
        if round.user:
            heard += _blocks(round.user)
        user = {"role": "user", "content": heard}
        return [{"role": "assistant", "content": said}, user] if said else [user]

    def mark_last(self, items: list[Json]) -> None:
        items[-1]["content"][-1]["cache_control"] = _CACHE


def _tool_choice(settings: ModelSettings) -> Json | None:
    choice, parallel = settings.tool_choice, settings.parallel_tool_calls
    serial = {} if parallel is None else {"disable_parallel_tool_use": not parallel}
    match choice:
        case None | "auto":
            return {"type": "auto", **serial} if choice or serial else None
        case "none":
            return {"type": "none"}
        case "required":
            return {"type": "any", **serial}
    return {"type": "tool", "name": choice, **serial}


def _said(content: str | ToolUse | None, slot: Json) -> Json:
    if isinstance(content, ToolUse):
        arguments = msgspec.json.decode(content.arguments)
        return {"type": "tool_use", "id": content.id, "name": content.name, "input": arguments}
    return slot if content is None else _block(content)


def _blocks(message: Message) -> list[Json]:
    return [_block(part) for part in contents(message)]


def _block(part: str | Attachment) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": placeholder(part)}
    if isinstance(part, Image):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": part.name}


class Thinking(Struct, gc=False):
    thinking_tokens: int | None = None


class Counts(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens_details: Thinking | None = None

    def over(self, known: Usage) -> Usage:
        """Counts are running totals, and a frame may leave any of them out."""
        fresh = known.input_tokens - known.cache_read_tokens - known.cache_write_tokens
        read = self.cache_read_input_tokens or known.cache_read_tokens
        written = self.cache_creation_input_tokens or known.cache_write_tokens
        thinking = self.output_tokens_details and self.output_tokens_details.thinking_tokens
        return Usage(
            (self.input_tokens or fresh) + read + written,
            self.output_tokens or known.output_tokens,
            read,
            written,
            thinking or known.reasoning_tokens,
        )


class Piece(Struct, gc=False):
    """A block's start, a delta to a block, or a delta to the message."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None


class Opening(Struct, gc=False):
    usage: Counts | None = None


class Frame(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: Piece | None = None
    content_block: Piece | None = None
    message: Opening | str | None = None
    usage: Counts | None = None
    error: Any = None


_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "filter",
}


class Block:
    def __init__(self, start: Piece) -> None:
        self.start = start
        self.text: list[str] = []
        self.signature = ""
        self.call = Draft(start.id or "", start.name or "")


class BlockReader(Reader[Frame]):
    decode = msgspec.json.Decoder(Frame).decode

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[Block] = []
        self._by_index: dict[int, Block] = {}

    def receive(self, frame: Frame) -> None:
        piece = frame.delta or frame.content_block
        match frame.type:
            case "content_block_delta" if piece:
                self._add(self._by_index.get(frame.index) or self._open(frame.index, piece), piece)
            case "content_block_start" if piece:
                self._add(self._open(frame.index, piece), piece)
            case "message_start" if isinstance(frame.message, Opening) and frame.message.usage:
                self.usage = frame.message.usage.over(self.usage)
            case "message_delta":
                if frame.usage:
                    self.usage = frame.usage.over(self.usage)
                if piece and piece.stop_reason:
                    self._finish(piece.stop_reason)
            case "message_stop":
                self._finish("end_turn")
                self.end()
            case _ if frame.error or frame.type == "error":
                raise reported(frame.error or frame.message)

    def native(self) -> Json:
        layout: list[Json] = []
        for block in self._blocks:
            match block.start.type:
                case "thinking" if block.signature:
                    text = "".join(block.text)
                    layout.append(
                        {"type": "thinking", "thinking": text, "signature": block.signature}
                    )
                case "redacted_thinking":
                    layout.append({"type": "redacted_thinking", "data": block.start.data})
                case "tool_use":
                    layout.append({"type": "call"})
                case "text":
                    layout.append({"type": "text", "length": sum(map(len, block.text))})
        return {"layout": layout} if any("thinking" in slot["type"] for slot in layout) else {}

    def _open(self, index: int, start: Piece) -> Block:
        block = self._by_index[index] = Block(start)
        self._blocks.append(block)
        if start.type == "tool_use":
            self.calls.append(block.call)
        return block

    def _add(self, block: Block, piece: Piece) -> None:
        if piece.text:
            block.text.append(piece.text)
            self.say(piece.text)
        elif piece.partial_json:
            block.call.arguments.append(piece.partial_json)
        elif piece.thinking:
            block.text.append(piece.thinking)
            self.think(piece.thinking)
        if piece.signature:
            block.signature += piece.signature

    def _finish(self, reason: str) -> None:
        if reason == "schema_enforcement_failed":
            raise Fault(f"gave up on its reply ({reason})", retryable=True)
        self.stop = self.stop or _STOPS.get(reason, "end")
        for block in self._blocks:
            if block.start.input and not block.call.arguments:  # Proxies send it all at the start.
                block.call.arguments.append(to_json(block.start.input))
