"""OpenAI's responses."""

import time
from collections.abc import Iterable, Iterator

from turnkit.core.results import Usage
from turnkit.core.value import to_json
from turnkit.testing.actions import Fail, Say, Think
from turnkit.testing.reply import Call, Part, Reply, halves, new_id
from turnkit.testing.request import Item, Json, Tool
from turnkit.testing.wires.chat import error as error
from turnkit.testing.wires.common import SLOT, Frames, content, deltas, event, images, result

_INCOMPLETE = {"length": "max_output_tokens", "filter": "content_filter"}

_STREAMED = {"content", "summary", "arguments", "input"}
"""The fields of an item that start empty."""


def history(body: Json) -> Iterator[Item]:
    yield from content("system", body.get("instructions"))
    for item in _input(body):
        match item.get("type", "message"):
            case "message":
                yield from content(item["role"], item["content"])
            case "agent_message":  # Between Codex's agents. A subagent's task comes "encrypted".
                for block in item["content"]:
                    task = block.get("encrypted_content")
                    yield Item("user", task) if task else Item("system", block.get("text", ""))
            case "reasoning":
                yield from content("assistant", item.get("summary"))
            case "function_call" | "custom_tool_call":
                yield Item("call", item.get("arguments") or item.get("input", ""), item["call_id"])
            case "function_call_output" | "custom_tool_call_output":
                yield result(item["call_id"], item["output"])
                yield from images(item["output"])
            case "tool_search_output":
                yield Item("search", id=item["call_id"])


def tools(body: Json) -> Iterator[Tool]:
    for holder in (body, *_input(body)):  # A search's output adds tools.
        yield from _flattened(holder.get("tools") or ())


def whole(reply: Reply, body: Json) -> Json:
    reason = _INCOMPLETE.get(reply.stop)
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": body.get("model"),
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "error": None,
        "output": [_item(part) for part in reply.parts],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _usage(reply.usage),
    }


def stream(reply: Reply, body: Json) -> Frames:
    number = 0
    for frame in _events(reply, whole(reply, body)):
        if isinstance(frame, bytes):
            yield b'%b,"sequence_number":%d}\n\n' % (frame.removesuffix(b"}\n\n"), number)
            number += 1
        else:
            yield frame


def _events(reply: Reply, response: Json) -> Frames:
    blank: Json = {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield event("response.created", response=response | blank)
    for index, (part, item) in enumerate(zip(reply.parts, response["output"], strict=True)):
        empty = {key: type(item[key])() for key in _STREAMED & item.keys()}
        yield event("response.output_item.added", output_index=index, item=item | empty)
        at = {"item_id": item["id"], "output_index": index}
        yield from _growth(part, item, at)
        if reply.breaks_off(index):
            break
        if isinstance(part, Say):
            at["content_index"] = 0
            yield event("response.output_text.done", **at, text=part.text, logprobs=[])
            yield event("response.content_part.done", **at, part=item["content"][0])
        yield event("response.output_item.done", output_index=index, item=item)
    if isinstance(fail := reply.fault, Fail):
        problem = {"code": fail.code or "server_error", "message": fail.message}
        failed = {"status": "failed", "error": problem}
        yield event("response.failed", response=response | blank | failed)
    elif reply.fault is None:
        yield event(f"response.{response['status']}", response=response)


def _growth(part: Part, item: Json, at: Json) -> Frames:
    match part:
        case Say():
            at = {**at, "content_index": 0}
            yield event("response.content_part.added", **at, part=_text(""))
            yield from deltas(
                part, event("response.output_text.delta", **at, delta=SLOT, logprobs=[])
            )
        case Think(text):
            at, summary = {**at, "summary_index": 0}, item["summary"][0]
            yield event("response.reasoning_summary_part.added", **at, part=summary | {"text": ""})
            yield event("response.reasoning_summary_text.delta", **at, delta=text)
            yield event("response.reasoning_summary_text.done", **at, text=text)
            yield event("response.reasoning_summary_part.done", **at, part=summary)
        case Call(name) if item["type"] == "function_call":
            text = item["arguments"]
            for half in halves(text):
                yield event("response.function_call_arguments.delta", **at, delta=half)
            yield event("response.function_call_arguments.done", **at, name=name, arguments=text)


def _item(part: Part) -> Json:
    match part:
        case Say(text):
            message = {"role": "assistant", "status": "completed", "content": [_text(text)]}
            return {"type": "message", "id": new_id("msg_"), **message}
        case Think(text):
            summary = [{"type": "summary_text", "text": text}]
            thought = {"summary": summary, "encrypted_content": new_id("sig_")}
            return {"type": "reasoning", "id": new_id("rs_"), **thought}
        case Call("tool_search", arguments):
            call: Json = {"type": "tool_search_call", "execution": "client", "arguments": arguments}
        case Call(name, str(text)):
            call = {"type": "custom_tool_call", "name": name, "input": text}
        case Call(name, arguments):
            call = {"type": "function_call", "name": name, "arguments": to_json(arguments)}
    if part.namespace:
        call["namespace"] = part.namespace
    return {**call, "id": new_id("fc_"), "call_id": part.id, "status": "completed"}


def _text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _input(body: Json) -> list[Json]:
    given = body["input"]
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _flattened(tools: Iterable[Json], namespace: str | None = None) -> Iterator[Tool]:
    for tool in tools:
        if tool["type"] == "namespace":
            yield from _flattened(tool["tools"], tool["name"])
        else:
            yield Tool(tool.get("name") or tool["type"], tool.get("parameters"), namespace)


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.total_tokens,
    }
