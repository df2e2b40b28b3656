"""What holds on every wire, and what is each one's own."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chat.frames import asked, read, sse, wire_for
from turnkit.chat import ModelSettings
from turnkit.chat.body import slices
from turnkit.chat.faults import Fault
from turnkit.chat.values import Query
from turnkit.chat.wires.sse import Frames
from turnkit.core.events import ReasoningDelta, TextDelta
from turnkit.core.messages import File, History, Image, Message, ToolSpec, ToolUse
from turnkit.core.results import Usage
from turnkit.testing import Fail, Say, Think, Use

TOOLS = (ToolSpec("add", "Add.", {"type": "object", "properties": {"a": {"type": "integer"}}}),)
PICTURE = Image(b"\x89PNG")


def encoded(wire, history, **query):
    return json.loads(b"".join(slices(wire.request(Query(history, **query), ModelSettings()))))


async def test_a_step_with_reasoning_text_and_calls(model, connect, wire, sink):
    usage = Usage(100, 10, cache_read_tokens=30)
    step = [Think("Hm"), Say("Adding", chunk=2), Use("add", a=1), Use("add", a=2)]
    model.play(step, "3", usage=usage)
    client, history = connect(wire), asked()
    reply = await client.complete(history, system="Be brief.", tools=TOOLS, sink=sink)
    assert sink == [ReasoningDelta("Hm"), TextDelta("Ad"), TextDelta("di"), TextDelta("ng")]
    assert (reply.message.text, reply.message.reasoning, reply.usage) == ("Adding", "Hm", usage)
    first, second = reply.message.calls
    assert [json.loads(call.arguments) for call in (first, second)] == [{"a": 1}, {"a": 2}]

    history += [
        reply.message,
        Message("tool", "two", (PICTURE,), call_id=second.id),
        Message("tool", "one", call_id=first.id),
    ]
    assert (await client.complete(history, system="Be brief.", tools=TOOLS)).message.text == "3"
    request = model.requests[-1]
    assert (request.results, request.tools, request.images) == (["one", "two"], ["add"], 1)
    assert request.text.startswith("Be brief.")


@pytest.mark.parametrize("stop", ["length", "filter"])
async def test_a_cut_answer_says_so(model, connect, wire, stop):
    model.play(Say("Half", stop=stop))
    assert (await connect(wire).complete(asked())).stop == stop


async def test_a_response_that_used_up_its_limit_is_cut_whatever_its_status(model, connect):
    model.play(otherwise="Half", usage=Usage(100, 10))
    for limit, stop in ((10, "length"), (11, "end")):
        settings = ModelSettings(max_tokens=limit)
        assert (await connect("responses").complete(asked(), settings=settings)).stop == stop


async def test_images_and_files_reach_the_model(model, connect, wire):
    model.play("Seen")
    files = [
        File(b"\xef\xbb\xbfa,b", "text/csv", "t.csv"),
        File(b"%PDF", "application/pdf"),
        File(b"jpeg", "image/jpeg"),
        File(b"PK\0\0", "application/zip", "a.zip"),
    ]
    await connect(wire).chat(["Look", PICTURE, *files])
    request = model.requests[0]
    assert request.images == 2
    assert '<file name="t.csv">\na,b\n' in request.text
    assert "a.zip (application/zip) is binary" in request.text
    assert "JVBERg==" in json.dumps(request.body)


SENT = {
    "completions": {
        "max_tokens": 9,
        "reasoning_effort": "low",
        "tool_choice": {"type": "function", "function": {"name": "add"}},
        "parallel_tool_calls": False,
    },
    "responses": {
        "max_output_tokens": 9,
        "reasoning": {"effort": "low", "summary": "auto"},
        "tool_choice": {"type": "function", "name": "add"},
        "parallel_tool_calls": False,
        "store": False,
    },
    "messages": {
        "max_tokens": 9,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "low"},
        "tool_choice": {"type": "tool", "name": "add", "disable_parallel_tool_use": True},
    },
}


async def test_settings_pass_through(model, connect, wire):
    model.play("Hi")
    own = ModelSettings(temperature=1, top_p=0.5, max_tokens=9, extra_body={"seed": 1})
    changes = ModelSettings(
        temperature=0,
        reasoning_effort="low",
        tool_choice="add",
        parallel_tool_calls=False,
        extra_body={"top_p": None},
        extra_headers={"X-Team": "a"},
    )
    await connect(wire, settings=own).complete(asked(), tools=TOOLS, settings=changes)
    request = model.requests[0]
    assert request.body.items() >= (SENT[wire] | {"temperature": 0, "seed": 1}).items()
    assert "top_p" not in request.body
    assert request.headers["x-team"] == "a"


IDS = st.sampled_from(["a", "b", "", "functions.f:0", "x" * 90, "é|\ud800"])
TEXTS = st.sampled_from(["", " \n", "text", "half \ud83d"])
CALLS = st.builds(
    ToolUse,
    IDS,
    st.sampled_from(["add", "", "mcp.server/tool", "n" * 99]),
    st.sampled_from(['{"a":1}', "", '{"a":', "[1]", "null", '{"a":"\\ud800"}', '{"a":1e999}']),
)
ATTACHED = st.sampled_from([(), (), (PICTURE,)])
MESSAGES = st.one_of(
    st.builds(Message, st.just("user"), TEXTS, ATTACHED),
    st.builds(Message, st.just("assistant"), TEXTS, calls=st.lists(CALLS, max_size=3).map(tuple)),
    st.builds(Message, st.just("tool"), TEXTS, ATTACHED, call_id=IDS, is_error=st.booleans()),
)


def outline(body):
    """A request as (kind, id, content), with the checks that need the wire's own fields."""
    for item in body.get("messages") or body["input"]:
        if item.get("type") == "function_call":
            yield "call", item["call_id"], (item["name"], json.loads(item["arguments"]))
        elif item.get("type") == "function_call_output":
            yield "result", item["call_id"], item["output"]
        elif item["role"] == "tool":
            yield "result", item["tool_call_id"], item["content"]
        elif isinstance(item["content"], list):
            assert item["content"]
            for block in item["content"]:
                if block["type"] == "tool_use":
                    yield "call", block["id"], (block["name"], block["input"])
                elif block["type"] == "tool_result":
                    yield "result", block["tool_use_id"], block["content"]
                else:
                    yield item["role"], None, block.get("text", "an image")
        else:
            if item["content"] or "tool_calls" not in item:
                yield item["role"], None, item["content"]
            for call in item.get("tool_calls", ()):
                function = call["function"]
                yield "call", call["id"], (function["name"], json.loads(function["arguments"]))


@pytest.mark.parametrize(
    ("name", "vendor", "ids"),
    [
        ("completions", "openai", ".{1,40}"),
        ("completions", "mistral", "[a-zA-Z0-9]{9}"),
        ("responses", "openai", ".{1,64}"),
        ("messages", "anthropic", "[a-zA-Z0-9_-]+"),
    ],
)
@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(messages=st.lists(MESSAGES, max_size=10))
def test_any_history_makes_a_valid_request(name, vendor, ids, messages):
    wire, growing = wire_for(name, f"{vendor}:test"), History()
    body = encoded(wire, growing)
    for message in messages:
        growing.append(message)
        body = encoded(wire, growing)
    assert body == encoded(wire, History(messages))

    parts = list(outline(body))
    assert parts[0][0] == "user"
    assert parts[-1][0] in ("user", "result")
    seen, unanswered, before = set(), [], None
    for kind, id, content in parts:
        if kind == "call":
            assert re.fullmatch(ids, id)
            assert id not in seen
            assert re.fullmatch("[a-zA-Z0-9_-]{1,64}", content[0])
            assert isinstance(content[1], dict)
            seen.add(id)
            unanswered.append(id)
        else:
            assert str(content).strip()
        if kind == "result":
            assert id == unanswered.pop(0)
        elif kind == "user" or before == "result":
            assert not unanswered[: -1 if kind == "call" else None]
        before = kind
    assert not unanswered
    roles = [item["role"] for item in body.get("messages", ())]
    assert not re.search(r"(user|assistant) \1", " ".join(roles))
    assert vendor != "mistral" or "tool user" not in " ".join(roles)


def test_a_step_encodes_only_what_is_new(wire):
    wire, history = wire_for(wire), asked()
    for n in range(500):
        history += [Message("assistant", f"a{n}"), Message("user", f"u{n}")]
    encoded(wire, history)
    rounds, items = [], wire.items
    wire.items = lambda round: rounds.append(round) or items(round)
    history += [Message("assistant", "a"), Message("user", "u")]
    assert len(list(outline(encoded(wire, history)))) == 1003
    assert len(rounds) == (2 if wire.mark_last else 1)


async def test_large_requests_arrive_whole_as_a_history_grows(model, connect, wire):
    model.play(otherwise="Seen.")
    client = connect(wire)
    prompts = ["é" * size for size in (3, 400_000, 5, 70_000, 7)]
    for prompt in prompts:
        await client.chat(prompt, tape="t")
    request = model.requests[-1]
    assert [item.text for item in request.history if item.is_prompt] == prompts
    assert "transfer-encoding" not in request.headers


def test_the_cache_breakpoint_moves_and_the_prefix_stays():
    wire, history = wire_for("messages"), asked()
    first = encoded(wire, history, system="S", tools=TOOLS)
    history += [Message("assistant", "Hello"), Message("user", "More")]
    second = encoded(wire, history, system="S", tools=TOOLS)
    assert json.dumps(second).count("cache_control") == 3
    assert "cache_control" in second["messages"][-1]["content"][-1]
    del first["messages"][0]["content"][0]["cache_control"]
    assert second | {"messages": second["messages"][:1]} == first


def block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for each in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": each}


def test_thinking_goes_back_whole_and_in_its_place():
    counts = {"input_tokens": 5, "cache_read_input_tokens": 7, "cache_creation_input_tokens": 1}
    body = sse(
        {"type": "message_start", "message": {"usage": counts}},
        {"type": "ping"},
        *block(0, {"type": "thinking"}, {"thinking": "Hm"}, {"signature": "sig"}),
        *block(1, {"type": "tool_use", "id": "a", "name": "f", "input": {"whole": True}}),
        *block(2, {"type": "redacted_thinking", "data": "secret"}),
        *block(3, {"type": "server_tool_use", "id": "s"}, {"partial_json": "{}"}),
        *block(4, {"type": "text", "text": "H"}, {"text": "i"}),
        *block(5, {"type": "thinking"}, {"signature": "trailing"}),
        {"type": "message_delta", "delta": {"stop_reason": "x"}, "usage": {"output_tokens": 3}},
    )
    reply = read(body, wire="messages")
    assert reply.usage == Usage(13, 3, 7, 1)
    history = History([*asked(), reply.message])
    assert encoded(wire_for("messages"), history)["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Hm", "signature": "sig"},
        {"type": "tool_use", "id": "a", "name": "f", "input": {"whole": True}},
        {"type": "redacted_thinking", "data": "secret"},
        {"type": "text", "text": "Hi"},
    ]
    for other in (wire_for("messages", "other"), wire_for("responses"), wire_for("completions")):
        assert not re.search("sig|secret|Hm", json.dumps(encoded(other, history)))


def test_response_items_go_back_with_their_ids_and_phase():
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "secret"},
        {"type": "message", "id": "msg_1", "phase": "commentary", "content": [{"text": "Hi"}]},
        {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "f", "arguments": "{}"},
    ]

    def sent_back(items):
        body = sse({"type": "response.completed", "response": {"output": items}})
        history = History([*asked(), read(body, wire="responses").message])
        return encoded(wire_for("responses"), history)["input"][1:-1]

    reasoning, message, call = sent_back(items)
    assert (reasoning, call) == (items[0], items[2])
    assert (message["id"], message["content"][0]["text"]) == ("msg_1", "Hi")
    message, call = sent_back(items[1:])
    assert message["phase"] == "commentary"
    assert "id" not in message | call


@pytest.mark.parametrize(
    ("wire", "frame"),
    [
        ("responses", {"type": "response.output_text.delta", "delta": "Hi"}),
        ("responses", {"type": "error", "code": "server_error", "message": "Oops"}),
        ("responses", {"type": "response.failed", "response": {"error": None}}),
        ("messages", next(block(0, {"type": "text", "text": "Hi"}))),
        ("messages", {"type": "error", "error": {"type": "overloaded_error"}}),
    ],
)
def test_a_stream_without_its_ending_is_never_an_answer(wire, frame):
    with pytest.raises(Fault) as raised:
        read(sse(frame, "[DONE]"), wire=wire)
    assert raised.value.retryable


@pytest.mark.parametrize(
    ("wire", "complaint", "field"),
    [
        ("messages", "messages.1.content.0: Invalid `signature` in `thinking` block", "signature"),
        ("responses", "The encrypted content could not be verified.", '"encrypted_content"'),
    ],
)
async def test_signatures_that_went_stale_are_left_out(model, connect, wire, complaint, field):
    model.play([Think("Hm"), "Hi"], Fail(400, complaint), [Think("Hm"), "Again"], "Done")
    client = connect(wire)
    for prompt in "abc":
        await client.chat(prompt, tape="t")
    assert [json.dumps(r.body).count(field) for r in model.requests] == [0, 1, 0, 1]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(b"data: |data:|{}| |\n|\n\n|\r\n|\r|:".split(b"|"))))
def test_a_stream_gives_the_same_frames_whole_and_byte_by_byte(parts):
    body = b"data: " + b"".join(parts) + b"\n\n"

    def frames(chunks):
        feed = Frames().feed
        return [frame for chunk in (*chunks, b"") for frame in feed(chunk)]

    assert frames([body]) == frames(bytes([byte]) for byte in body)
