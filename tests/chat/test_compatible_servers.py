"""The chat-completions wire against the ways in which servers depart from it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chat.frames import asked, delta, piece, read, sse
from turnkit.chat import ModelSettings
from turnkit.chat.faults import Fault
from turnkit.core.errors import ModelError, ProtocolError
from turnkit.core.messages import History, Message
from turnkit.core.results import Usage
from turnkit.testing import Fail, Raw

STOP = delta("stop")
A, B = '{"n":1}', '{"n":2}'
TWO_CALLS = {
    "interleaved": [
        piece(0, "a", "f", '{"n"'),
        piece(1, "b", "f", '{"n"'),
        piece(0, arguments=":1}"),
        piece(1, arguments=":2}"),
    ],
    "no index": [piece(None, "a", "f"), piece(arguments=A), piece(None, "b", "f", B)],
    "always index 0": [piece(0, "a", "f", A), piece(0, "b", "f"), piece(0, arguments=B)],
    "no index or id": [piece(name="f", arguments=A), piece(name="f", arguments=B)],
    "empty ids": [piece(0, "", "f", A), piece(0, "", "f", ""), piece(0, "", "", B)],
    "the name with each piece": [
        *(piece(0, "a", "f", part) for part in ('{"n"', ":1", "}", "", '{"n":', "2}")),
    ],
    "one id for both": [piece(0, "a", "f", A), piece(1, "a", "f", B)],
    "one id and index for both": [piece(0, "a", "f", A), piece(0, "a", "f", B)],
    "one id and index, arguments later": [
        piece(0, "a", "f", ""),
        piece(0, arguments=A),
        piece(0, "a", "f", ""),
        piece(0, arguments=B),
    ],
    "indexes from 1, numbers as ids": [piece(1, 7, "f", A), piece(2, 8, "f", B)],
    "id and name on every piece": [
        piece(0, "a", "f", '{"n":'),
        piece(0, "a", "f", "1}"),
        piece(0, "a", "f", ""),
        piece(1, "b", "f", B),
    ],
    "a new id on every piece": [
        piece(0, "a", "f", '{"n":'),
        piece(0, "x", None, "1}"),
        piece(1, "b", "f", B),
    ],
    "interleaved by id alone": [
        piece(None, "a", "f", '{"n":'),
        piece(None, "b", "f", '{"n":'),
        piece(None, "a", None, "1}"),
        piece(None, "b", None, "2}"),
    ],
    "name after arguments": [piece(0, "a", None, A), piece(0, name="f"), piece(1, "b", "f", B)],
    "objects": [piece(0, "a", "f", {"n": 1}), piece(1, "b", "f", {"n": 2})],
    "a placeholder": [piece(0, "a", "f", "{}"), piece(0, arguments=A), piece(1, "b", "f", B)],
    "an empty piece": [piece(0, "a", "f", A), piece(1, "b", "f", B), piece(2, "", "", "")],
}


@pytest.mark.parametrize("frames", TWO_CALLS.values(), ids=TWO_CALLS)
def test_calls_stay_apart(frames):
    calls = read(sse(*frames, STOP)).message.calls
    assert [(call.name, call.arguments) for call in calls] == [("f", A), ("f", B)]
    assert len({call.id for call in calls} - {""}) == 2


def test_a_name_in_pieces_is_joined_and_no_arguments_are_an_empty_object():
    (call,) = read(sse(piece(0, "a", "get_"), piece(0, name="time"), STOP)).message.calls
    assert (call.name, call.arguments) == ("get_time", "{}")


def test_a_call_cut_off_before_its_arguments_is_not_a_call_without_any():
    reply = read(sse(piece(0, "a", "delete_all"), delta("length")))
    assert reply.stop == "length"
    with pytest.raises(json.JSONDecodeError):
        json.loads(reply.message.calls[0].arguments)


async def test_an_id_that_the_history_has_is_replaced(model, connect):
    model.play(otherwise=Raw(sse(piece(0, "call_0", "f", A), STOP)))
    client, history = connect(), asked()
    for n in range(3):
        message = (await client.complete(history)).message
        history += [message, Message("tool", str(n), call_id=message.calls[0].id)]
    assert len({message.call_id for message in history[2::2]}) == 3
    assert model.requests[-1].results == ["0", "1"]


@pytest.mark.parametrize(
    ("ending", "stop"),
    [
        ([delta("tool_calls")], "end"),
        ([delta("eos")], "end"),
        ([delta(""), "[DONE]"], "end"),
        ([delta("MAX_TOKENS")], "length"),
        ([delta("model_context_window_exceeded")], "length"),
        ([delta("length"), delta("stop"), "[DONE]"], "length"),
        ([delta("content_filter")], "filter"),
        ([delta(refusal="No."), STOP], "filter"),
    ],
)
def test_endings(ending, stop):
    reply = read(sse(delta(content="Hi"), *ending))
    assert (reply.stop, reply.message.calls) == (stop, ())


@pytest.mark.parametrize(
    "body",
    [
        b"",
        sse("[DONE]"),
        sse(delta(content="Hi")),
        sse(delta(content="Hi")) + b'data: {"choi',
        sse(delta(content="Hi"), delta("error"), "[DONE]"),
        sse(delta(content="Hi"), "{oops", STOP),
        sse(delta(content="Hi"), {"error": "upstream died"}, "[DONE]"),
        sse(delta(content="Hi"), {"object": "error", "message": "died", "code": 500}, "[DONE]"),
        sse(delta(content="Hi")) + b'error: {"code":500,"message":"died"}\n\n' + sse("[DONE]"),
    ],
)
def test_a_broken_stream_is_never_an_answer(body):
    with pytest.raises(Fault) as raised:
        read(body)
    assert raised.value.retryable


@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(
    texts=st.lists(st.text(st.characters(codec="utf-8"), max_size=5), max_size=5),
    newline=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    field=st.sampled_from([b"data: ", b"data:", b": ping\nevent: chunk\nid: 1\ndata: "]),
    gap=st.sampled_from([b"\n\n", b"\n", b"\n\n\n:\n\ndata:\n\n"]),
    bom=st.sampled_from([b"", b"\xef\xbb\xbf"]),
    size=st.integers(1, 200),
)
def test_framing_and_chunking_do_not_change_the_answer(texts, newline, field, gap, bom, size):
    texts = ["A", *texts]
    frames = [*(delta(content=text) for text in texts), {"choices": []}, {"choices": None}, STOP]
    lines = [field + json.dumps(frame, ensure_ascii=False).encode() for frame in frames]
    body = bom + gap.join(lines).replace(b"\n", newline)
    reply = read(*(body[at : at + size] for at in range(0, len(body), size)))
    assert reply.message.text == "".join(texts)


def test_a_frame_may_span_lines():
    body = b'data: {"choices":\r\ndata: [{"delta":{"content":"Hi"}}]}\r\n\r\n' + sse(STOP)
    assert read(body).message.text == "Hi"


def test_half_a_character_is_replaced():
    body = b'data: {"choices":[{"delta":{"content":"a\\ud83d b\xff"}}],"x":NaN}\n\n' + sse(STOP)
    assert read(body).message.text == "a\ufffd b\ufffd"


def test_a_server_that_ignores_stream_is_understood():
    calls = [{"id": "", "function": {"name": "f", "arguments": ""}}] * 2
    whole = {"choices": [{"message": {"content": "Hi", "tool_calls": calls}}]}
    message = read(json.dumps(whole, indent=2).encode()).message
    assert (message.text, len(message.calls)) == ("Hi", 2)


def test_usage_is_counted_once():
    def counts(n):
        return {"prompt_tokens": 10, "completion_tokens": n, "prompt_cache_hit_tokens": 4}

    frames = [delta(content="x") | {"usage": counts(n)} for n in (1, 2, 3)]
    assert read(sse(*frames, STOP | {"usage": {}})).usage == Usage(10, 3, 4)
    assert read(sse(STOP | {"x_groq": {"usage": counts(2)}})).usage == Usage(10, 2, 4)
    inside = {"choices": [{"finish_reason": "stop", "usage": counts(2)}]}
    assert read(sse(inside)).usage == Usage(10, 2, 4)
    priced = counts(2) | {"total_tokens": 50, "cost": 0.5}
    assert read(sse(STOP, {"usage": priced})).usage == Usage(10, 40, 4, cost=0.5)


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("content", "reasoning", "text"),
    [
        ("\n<think>a < b</think>\n\nYes <think>", "a < b", "Yes <think>"),
        ("<think>cut </th", "cut </th", ""),
        (" <thing>", "", " <thing>"),
        ("<thi", "", "<thi"),
    ],
)
def test_reasoning_in_tags_is_not_the_answer(content, reasoning, text, size):
    frames = [delta(content=content[at : at + size]) for at in range(0, len(content), size)]
    message = read(sse(*frames, STOP)).message
    assert (message.reasoning, message.text) == (reasoning, text)


def test_content_may_be_a_list_of_parts():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    message = read(sse(delta(content=[thinking, {"type": "text", "text": "Hi"}]), STOP)).message
    assert (message.reasoning, message.text) == ("Hm", "Hi")


async def test_reasoning_goes_back_only_to_the_model_that_wrote_it(model, connect):
    signature = {"google": {"thought_signature": "sig"}}
    frames = [delta(reasoning_content="Hm"), piece(0, "a", "f", A, extra_content=signature), STOP]
    model.play(Raw(sse(*frames)), otherwise="Done")
    history = asked()
    history += [(await connect().complete(history)).message, Message("tool", "1", call_id="a")]

    async def sent_to(name):
        await connect(name=name).complete(history)
        message = model.requests[-1].body["messages"][1]
        return message.get("reasoning_content"), message["tool_calls"][0].get("extra_content")

    assert await sent_to("openai:test") == ("Hm", signature)
    assert await sent_to("groq:other") == (None, None)
    assert await sent_to("deepseek:other") == ("", None)
    assert "skip_thought_signature_validator" in str(await sent_to("gemini:other"))


def test_signed_details_are_put_together():
    details = [
        {"type": "reasoning.text", "index": 0, "text": "a", "signature": None},
        {"type": "reasoning.text", "index": 0, "text": "b"},
        {"type": "reasoning.text", "index": 0, "signature": "sig"},
        {"type": "reasoning.encrypted", "index": 0, "data": "x"},
    ]
    reply = read(sse(*(delta(reasoning_details=[detail]) for detail in details), STOP))
    assert reply.message.native["details"] == [
        {"type": "reasoning.text", "index": 0, "text": "ab", "signature": "sig"},
        details[-1],
    ]


async def test_an_extra_that_a_server_refuses_is_dropped_for_good(model, connect):
    detail = [{"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}]
    newer = Fail(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    model.play(Raw(json.dumps({"detail": detail}), 422), newer, otherwise="Hi")
    client = connect(retries=0, settings=ModelSettings(max_tokens=5))
    assert [await client.chat("1"), await client.chat("2")] == ["Hi", "Hi"]
    assert len(model.requests) == 4
    body = model.requests[-1].body
    assert body["max_completion_tokens"] == 5
    assert not {"stream_options", "max_tokens"} & body.keys()


async def test_a_server_that_keeps_refusing_is_not_asked_for_ever(model, connect):
    model.play(otherwise=Fail(400, "bad stream_options"))
    with pytest.raises(ModelError, match="bad stream_options"):
        await connect().chat("Hi")
    assert len(model.requests) == 2


async def test_a_web_page_points_at_the_address(model, connect):
    model.play(Raw("<!doctype html>\n<p>Welcome</p>"))
    with pytest.raises(ProtocolError, match="base_url"):
        await connect().chat("Hi")


@pytest.mark.parametrize(
    ("complaint", "fits"),
    [
        (
            "Tool call id was call_0 but must be a-z, A-Z, 0-9, with a length of 9.",
            lambda sent: len(sent[1]["tool_calls"][0]["id"]) == 9,
        ),
        ("Unexpected role 'user' after role 'tool'", lambda sent: sent[3]["role"] == "assistant"),
        (
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
            lambda sent: all("reasoning_content" in m for m in sent if m["role"] == "assistant"),
        ),
        (
            "Function call is missing a thought_signature in functionCall parts.",
            lambda sent: "extra_content" in sent[1]["tool_calls"][0],
        ),
        (
            "'messages.1' : property 'reasoning' is unsupported",
            lambda sent: "reasoning" not in sent[1],
        ),
    ],
)
async def test_what_a_model_demands_of_messages_is_learned_on_any_host(
    model, connect, complaint, fits
):
    client = connect(name="bare", retries=0)
    model.play(Raw(sse(delta(reasoning="Hm"), piece(0, "call_0", "f", A), STOP)))
    said = (await client.complete(asked())).message
    rest = [said, Message("tool", "1", call_id="call_0"), Message("user", "And?")]
    rest += [Message("assistant", "Yes."), Message("user", "Sure?")]
    model.play(otherwise=lambda r: "Hi" if fits(r.body["messages"]) else Fail(400, complaint))
    for _ in range(2):
        assert (await client.complete(History([*asked(), *rest]))).message.text == "Hi"
    assert len(model.requests) == 4


def test_a_cost_that_is_no_float_is_left_out():
    usage = read(sse(delta("stop"), {"usage": {"prompt_tokens": 1, "cost": 10**400}})).usage
    assert (usage.input_tokens, usage.cost) == (1, None)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text('{}[]"\\ x')), st.integers(1, 4))
def test_a_call_that_repeats_its_name_ends_where_its_json_does(texts, step):
    whole = json.dumps({"a": [{"b": text} for text in texts]})
    parts = [whole[at : at + step] for at in range(0, len(whole), step)]
    reply = read(sse(*(piece(0, "a", "f", part) for part in parts * 2), STOP))
    assert [call.arguments for call in reply.message.calls] == [whole, whole]
