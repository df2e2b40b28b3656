"""Whatever a server sends, it is a fault or a reply that can be stored and sent back."""

import codecs
import json
import urllib.request
from contextlib import suppress

from tests.chat.frames import asked, delta, piece, read, wire_for
from turnkit.chat import ModelSettings
from turnkit.chat.faults import Fault, refusal
from turnkit.chat.values import Query
from turnkit.chat.wires.sse import Frames
from turnkit.core.messages import Message, ToolSpec
from turnkit.tape.entry import checked
from turnkit.tape.records import Spent
from turnkit.testing import Fail, ScriptedModel, Think, Use

STEPS = [[Think("Hm."), "Text.", Use("add", a=1), Use("add", a=[2])], ["Half", Fail(529, "Busy.")]]
QUIRKS = [
    delta(content="<think>Hm.</think>\nSo."),
    delta(content=[{"thinking": [{"text": "Hm."}], "text": "So."}], refusal="No."),
    delta(reasoning_details=[{"type": "reasoning.text", "index": 0, "text": "a"}] * 2),
    piece(0, "a", "add", "{}", extra_content={"google": {"thought_signature": "s"}}),
    piece(0, "b", None, {"a": 1}),
    {"usage": {"prompt_tokens": 1, "total_tokens": 3, "cost": 0.5}},
    delta("stop"),
]


def bodies(name):
    wire = wire_for(name)
    request = b"".join(
        wire.request(Query(asked(), "", (ToolSpec("add", "", {}),)), ModelSettings())
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with ScriptedModel(*STEPS) as model:
        for _ in STEPS:
            with opener.open(model.base_url + wire.path, request) as reply:
                yield reply.read()


def seeds(name):
    if name == "events":
        yield from (*bodies("messages"), b"\xef\xbb\xbf: hi\r\ndata: {}\r\ndata: {\r\ndata:}\r\n")
        return
    for body in bodies(name):
        yield b"\n".join(frames(body))
    if name == "completions":
        yield "\n".join(map(json.dumps, QUIRKS)).encode()


def frames(*chunks):
    splitter = Frames()
    return [frame for chunk in (*filter(None, chunks), b"") for frame in splitter.feed(chunk)]


def check(name, data):
    if name == "events":  # Where the network cuts a body makes no difference.
        size = len(data) % 17 + 1
        data = data[:1] + data[1:].replace(codecs.BOM_UTF8, b"")  # It may only open a body.
        assert frames(data) == frames(*(data[at : at + size] for at in range(0, len(data), size)))
        return
    lines = data.split(b"\n")
    refusal(400, {"retry-after": lines[0].decode("latin-1")}, lines[-1]).error("test")
    with suppress(Fault):
        reply = read(b"".join(b"data: %b\n\n" % line for line in lines), wire=name)
        checked(Spent(reply.usage, reply.model))
        history = asked()
        history.append(checked(reply.message))
        history.append(Message("user", "Go on."))
        json.loads(b"".join(wire_for(name).request(Query(history, "", ()), ModelSettings())))
