"""Exact replies, for the tests that need a server's quirks."""

import json

from turnkit.chat import ModelSettings
from turnkit.chat.vendors import resolve
from turnkit.chat.wires import load_wire
from turnkit.core.messages import History, Message


def asked(text="Hi"):
    return History([Message("user", text)])


def sse(*frames):
    lines = (f if isinstance(f, str) else json.dumps(f, ensure_ascii=False) for f in frames)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def piece(index=None, id=None, name=None, arguments=None, **extra):
    call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return delta(tool_calls=[call | extra])


def wire_for(name, model="test"):
    return load_wire(resolve(model, "http://127.0.0.1:1", "", name))


def read(*chunks, wire="completions", model="test"):
    """The reply that these pieces of a body make."""
    wire = wire_for(wire, model)
    reader = wire.reader(ModelSettings())
    for chunk in (*filter(None, chunks), b""):
        if not reader.done:
            reader.feed(chunk)
    return wire.reply(reader, asked())
