"""OpenAI's chat completions."""

import time
from collections.abc import Iterator

from turnkit.core.results import Usage
from turnkit.core.value import encode, to_json
from turnkit.testing.actions import Fail, Say, Think
from turnkit.testing.reply import Call, Reply, halves, new_id
from turnkit.testing.request import Item, Json, Tool
from turnkit.testing.wires.common import SLOT, Frames, content, deltas, result

_STOPS = {"end": "stop", "calls": "tool_calls", "length": "length", "filter": "content_filter"}


def history(body: Json) -> Iterator[Item]:
    for message in body["messages"]:
        if message["role"] == "tool":
            yield result(message["tool_call_id"], message["content"])
            continue
        yield from content(message["role"], message.get("content") or "")
        for call in message.get("tool_calls") or ():
            yield Item("call", call["function"]["arguments"], call["id"])


def tools(body: Json) -> Iterator[Tool]:
    for tool in body.get("tools") or ():
        yield Tool(tool["function"]["name"], tool["function"].get("parameters"))


def whole(reply: Reply, body: Json) -> Json:
    text = "".join(part.text for part in reply.parts if isinstance(part, Say))
    message: Json = {"role": "assistant", "content": text or None}
    if reasoning := "".join(part.text for part in reply.parts if isinstance(part, Think)):
        message["reasoning_content"] = reasoning
    if calls := [_call(p, to_json(p.arguments)) for p in reply.parts if isinstance(p, Call)]:
        message["tool_calls"] = calls
    choice = {"index": 0, "message": message, "finish_reason": _STOPS[reply.stop]}
    return {**_head("chat.completion", body), "choices": [choice], "usage": _usage(reply.usage)}


def stream(reply: Reply, body: Json) -> Frames:
    head = _head("chat.completion.chunk", body)

    def chunk(finish: str | None = None, **delta: object) -> bytes:
        return _data({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk(role="assistant", content="")
    index = 0
    for part in reply.parts:
        match part:
            case Say():
                yield from deltas(part, chunk(content=SLOT))
            case Think(text):
                yield chunk(reasoning_content=text)
            case Call():
                yield chunk(tool_calls=[{"index": index, **_call(part, "")}])
                for half in halves(to_json(part.arguments)):
                    yield chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
                index += 1
    if isinstance(reply.fault, Fail):
        yield _data(error(reply.fault)[1])
    elif reply.fault is None:
        yield chunk(_STOPS[reply.stop])
        if (body.get("stream_options") or {}).get("include_usage"):
            yield _data({**head, "choices": [], "usage": _usage(reply.usage)})
        yield b"data: [DONE]\n\n"


def error(fail: Fail) -> tuple[int, Json]:
    if fail.code == "insufficient_quota":
        kind = fail.code
    elif fail.status == 429:
        kind = "requests"
    else:
        kind = "server_error" if fail.status >= 500 else "invalid_request_error"
    details = {"message": fail.message, "type": kind, "param": None, "code": fail.code}
    return fail.status, {"error": details}


def _data(value: Json) -> bytes:
    return b"data: %b\n\n" % encode(value)


def _head(kind: str, body: Json) -> Json:
    created = int(time.time())
    return {
        "id": new_id("chatcmpl-"),
        "object": kind,
        "created": created,
        "model": body.get("model"),
    }


def _call(call: Call, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
