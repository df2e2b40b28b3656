"""Anthropic's messages."""

import re
from collections.abc import Iterator

from turnkit.core.results import Usage
from turnkit.core.value import to_json
from turnkit.testing.actions import Fail, Say, Think
from turnkit.testing.reply import Call, Part, Reply, halves, new_id
from turnkit.testing.request import Item, Json, Refusal, Tool
from turnkit.testing.wires.common import (
    SLOT,
    Frames,
    blocks,
    content,
    deltas,
    event,
    images,
    result,
)

_STOPS = {"end": "end_turn", "calls": "tool_use", "length": "max_tokens", "filter": "refusal"}

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}

_WORDED = {
    "insufficient_quota": "Your credit balance is too low to access the Anthropic API.",
    "context_length_exceeded": "prompt is too long: 250000 tokens > 200000 maximum",
}
"""This API has no code for these: each is a 400 that clients know by its words."""

_DEFERRED = re.compile(r"deferred tools are now available.*\n((?:[\w-]+(?:\n|$))+)")
"""Claude Code lists most tools by name alone, and runs them when they are called."""


def history(body: Json) -> Iterator[Item]:
    yield from content("system", body.get("system"))
    for n, message in enumerate(body["messages"]):
        role, pictures = message["role"], []
        if not message["content"] and role != "system":
            raise Refusal(f"messages.{n}: all messages must have non-empty content")
        for block in blocks(message["content"]):
            match block["type"]:
                case "tool_use":
                    yield Item("call", to_json(block["input"]), block["id"])
                case "tool_result":
                    yield result(block["tool_use_id"], block.get("content"))
                    pictures += images(block.get("content"))
                case "thinking":
                    yield Item("assistant", block["thinking"])
                case "text" if not block["text"].strip():
                    raise Refusal(f"messages.{n}: text content blocks must be non-empty")
                case _:
                    yield from content(role, [block])
        yield from pictures


def tools(body: Json) -> Iterator[Tool]:
    listed = [Tool(tool["name"], tool.get("input_schema")) for tool in body.get("tools") or ()]
    yield from listed
    if "ToolSearch" in (names := {tool.name for tool in listed}):
        deferred = " ".join(m for item in history(body) for m in _DEFERRED.findall(item.text))
        yield from (Tool(name) for name in deferred.split() if name not in names)


def whole(reply: Reply, body: Json) -> Json:
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": body.get("model"),
        "content": [_block(part) for part in reply.parts],
        "stop_reason": _STOPS[reply.stop],
        "stop_sequence": None,
        "usage": _usage(reply.usage),
    }


def stream(reply: Reply, body: Json) -> Frames:
    message = whole(reply, body)
    usage = {**message["usage"], "output_tokens": min(1, reply.usage.output_tokens)}
    opening: Json = {**message, "content": [], "stop_reason": None, "usage": usage}
    yield event("message_start", message=opening)
    for index, part in enumerate(reply.parts):
        yield from _stream_block(index, part, message["content"][index])
        if not reply.breaks_off(index):
            yield event("content_block_stop", index=index)
    if isinstance(reply.fault, Fail):
        yield event("error", error=error(reply.fault)[1]["error"])
    elif reply.fault is None:
        ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield event("message_delta", delta=ending, usage=message["usage"])
        yield event("message_stop")


def error(fail: Fail) -> tuple[int, Json]:
    status, message = fail.status, fail.message
    if fail.code in _WORDED:
        status, message = 400, _WORDED[fail.code]
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return status, {"type": "error", "error": {"type": kind, "message": message}}


def _stream_block(index: int, part: Part, block: Json) -> Frames:
    def start(**blank: object) -> bytes:
        return event("content_block_start", index=index, content_block={**block, **blank})

    def delta(kind: str, **fields: str) -> bytes:
        return event("content_block_delta", index=index, delta={"type": kind, **fields})

    match part:
        case Say():
            yield start(text="")
            yield from deltas(part, delta("text_delta", text=SLOT))
        case Think(text):
            yield start(thinking="", signature="")
            yield delta("thinking_delta", thinking=text)
            yield delta("signature_delta", signature=block["signature"])
        case Call():
            yield start(input={})
            for half in halves(to_json(part.arguments)):
                yield delta("input_json_delta", partial_json=half)


def _block(part: Part) -> Json:
    match part:
        case Say(text):
            return {"type": "text", "text": text}
        case Think(text):
            return {"type": "thinking", "thinking": text, "signature": new_id("sig_")}
        case Call():
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    }
