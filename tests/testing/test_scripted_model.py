import asyncio
import json
import subprocess
import sys

import aiohttp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkit.core.errors import UsageError
from turnkit.core.results import Usage
from turnkit.testing import (
    Delegate,
    Fail,
    Hang,
    Output,
    Raw,
    Read,
    Say,
    ScriptedModel,
    Shell,
    Think,
    Use,
)

PATHS = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}
every_wire = pytest.mark.parametrize("wire", PATHS)


def user(text):
    return {"role": "user", "content": text}


def call(wire, id):
    if wire == "responses":
        return {"type": "function_call", "call_id": id, "name": "add", "arguments": "{}"}
    if wire == "messages":
        use = {"type": "tool_use", "id": id, "name": "add", "input": {}}
        return {"role": "assistant", "content": [use]}
    function = {"name": "add", "arguments": "{}"}
    return {"role": "assistant", "tool_calls": [{"id": id, "function": function}]}


def result(wire, id, text):
    if wire == "responses":
        return {"type": "function_call_output", "call_id": id, "output": text}
    if wire == "messages":
        return user([{"type": "tool_result", "tool_use_id": id, "content": text}])
    return {"role": "tool", "tool_call_id": id, "content": text}


def tool(name, *parameters):
    schema = {"type": "object", "properties": {parameter: {} for parameter in parameters}}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def post(model, wire="chat", history=None, **body):
    body["input" if wire == "responses" else "messages"] = history or [user("hi")]
    return aiohttp.request("POST", f"{model.base_url}/{PATHS[wire]}", json=body)


async def answer(*arguments, **body):
    async with post(*arguments, **body) as response:
        return response.status, await response.json()


async def said(model, **body):
    """The text of a chat reply, its one call, or its error."""
    status, reply = await answer(model, **body)
    if status != 200:
        return reply["error"]["message"]
    message = reply["choices"][0]["message"]
    if calls := message.get("tool_calls"):
        return calls[0]["function"]["name"], json.loads(calls[0]["function"]["arguments"])
    return message["content"]


async def streamed(model, wire):
    async with post(model, wire, stream=True) as response:
        lines = (await response.read()).split(b"\n")
    return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


def text_deltas(events):
    found = []
    for event in events:
        match event:
            case {"choices": [{"delta": {"content": text}}]} if text:
                found.append(text)
            case {"type": "response.output_text.delta", "delta": text} | {"delta": {"text": text}}:
                found.append(text)
    return found


async def test_steps_come_in_order_and_then_the_script_says_that_it_has_ended():
    async with ScriptedModel("one", lambda request: request.prompt.upper()) as model:
        assert [await said(model), await said(model)] == ["one", "HI"]
        status, reply = await answer(model)
        assert status == 400
        assert "script has ended: it had 2" in reply["error"]["message"]
        model.play("first", otherwise="again")
        assert [await said(model) for _ in range(3)] == ["first", "again", "again"]


async def test_a_retry_past_the_end_meets_the_same_failure():
    with ScriptedModel(Fail(500, "down")) as model:
        assert [await said(model), await said(model)] == ["down", "down"]
        assert "script has ended" in await said(model, history=[user("something else")])


async def test_side_requests_take_no_step():
    title = [{"role": "system", "content": "You are a title generator."}, user("hi")]
    with ScriptedModel("one") as model:
        await said(model, history=title)
        async with aiohttp.request("HEAD", f"{model.url}/api/hello") as response:
            assert response.status == 404
        assert await said(model) == "one"
    assert len(model.requests) == 1


@every_wire
def test_any_text_survives_any_chunking(wire):
    @settings(derandomize=True, max_examples=25, deadline=None, database=None)
    @given(st.text(min_size=1), st.integers(1, 5))
    def check(text, chunk):
        model.play(Say(text, chunk=chunk))
        deltas = text_deltas(asyncio.run(streamed(model, wire)))
        assert "".join(deltas) == text
        assert {len(delta) for delta in deltas[:-1]} <= {chunk}

    with ScriptedModel() as model:
        check()


@every_wire
async def test_a_burst_larger_than_one_write_arrives_whole(wire):
    with ScriptedModel(Say("ab" * 5000, chunk=2)) as model:
        assert text_deltas(await streamed(model, wire)) == ["ab"] * 5000


@every_wire
@pytest.mark.parametrize(
    "step", [Say("§¶", chunk=1, pace=3600), ["§", Hang()]], ids=["pace", "hang"]
)
async def test_text_is_flushed_before_a_pause_and_closing_cuts_the_pause_short(wire, step):
    model = ScriptedModel(step).__enter__()
    async with post(model, wire, stream=True) as response:
        await response.content.readuntil("§".encode())
        await model.__aexit__()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


@every_wire
async def test_a_failure_after_text_arrives_inside_the_stream(wire):
    with ScriptedModel(["so far", Fail(500, "broke")]) as model:
        events = await streamed(model, wire)
    assert text_deltas(events) == ["so far"]
    assert events[-1].get("response", events[-1])["error"]["message"] == "broke"


@pytest.mark.parametrize(
    ("wire", "fail", "status", "field", "value"),
    [
        ("chat", Fail.bad_key(), 401, "code", "invalid_api_key"),
        ("responses", Fail.quota(), 429, "type", "insufficient_quota"),
        ("messages", Fail.bad_key(), 401, "type", "authentication_error"),
        ("messages", Fail.quota(), 400, "message", "credit balance is too low"),
        ("messages", Fail.context_overflow(), 400, "message", "prompt is too long"),
    ],
)
async def test_failures_take_the_form_of_the_wire(wire, fail, status, field, value):
    with ScriptedModel(fail) as model:
        got, reply = await answer(model, wire, stream=True)
    assert got == status
    assert value in reply["error"][field]


async def test_headers_and_raw_bytes_are_sent_as_given():
    with ScriptedModel(Fail.rate_limit(7), Raw(b"\xff<", 502, {"X-Via": "proxy"})) as model:
        async with post(model) as response:
            assert (response.status, response.headers["Retry-After"]) == (429, "7")
        async with post(model) as response:
            assert (response.status, response.headers["X-Via"]) == (502, "proxy")
            assert await response.read() == b"\xff<"


async def test_reasoning_is_signed_and_usage_follows_the_wire():
    usage = Usage(input_tokens=50, output_tokens=5, cache_read_tokens=20)
    with ScriptedModel(otherwise=[Think("hm"), Say("cut", stop="length")], usage=usage) as model:
        _, message = await answer(model, "messages")
        _, response = await answer(model, "responses")
    assert message["content"][0]["signature"]
    assert (message["stop_reason"], message["usage"]["input_tokens"]) == ("max_tokens", 30)
    assert response["output"][0]["encrypted_content"]
    assert (response["status"], response["usage"]["input_tokens"]) == ("incomplete", 50)


@every_wire
async def test_a_request_looks_the_same_on_every_wire(wire):
    image = {"type": {"chat": "image_url", "responses": "input_image", "messages": "image"}[wire]}
    history = [
        *(user([{"type": "text", "text": "old"}, image]), call(wire, "a"), result(wire, "a", "1")),
        *(user("new"), call(wire, "b"), result(wire, "b", "2")),
        user("<system-reminder>not the user's words</system-reminder>"),
    ]
    with ScriptedModel("ok") as model:
        assert (await answer(model, wire, history))[0] == 200
    [request] = model.requests
    assert (request.wire, request.prompt, request.step, request.images) == (wire, "new", 1, 1)
    assert request.results == ["1", "2"]
    assert "old" in request.text


@every_wire
async def test_a_broken_history_is_refused_without_taking_a_step(wire):
    with ScriptedModel("ok") as model:
        for history, cause in [
            ([user("hi"), call(wire, "a"), user("and?")], "not followed by its result"),
            ([user("hi"), result(wire, "a", "1")], "answers no call"),
            ([{"content": "no role"}], "role"),
        ]:
            status, reply = await answer(model, wire, history)
            assert status == 400
            assert cause in reply["error"]["message"]
        assert (await answer(model, wire))[0] == 200


@pytest.mark.parametrize("content", ["", [], [{"type": "text", "text": " "}]])
async def test_the_messages_wire_refuses_empty_content(content):
    with ScriptedModel("ok") as model:
        status, reply = await answer(model, "messages", [user(content)])
    assert status == 400
    assert "non-empty" in reply["error"]["message"]


@pytest.mark.parametrize(
    ("action", "offered", "expected"),
    [
        (Read("/a"), [tool("read", "path")], ("read", {"path": "/a"})),
        (Read("/a"), [tool("read", "filePath")], ("read", {"filePath": "/a"})),
        (Use("add", name=1), [tool("host_add"), tool("add")], ("add", {"name": 1})),
        (Use("add"), [tool("mcp__host__add")], ("mcp__host__add", {})),
        (Use("absent"), [], ("absent", {})),
        (Output([1]), [tool("final_output", "value")], ("final_output", {"value": [1]})),
        (Output({"n": 1}), [tool("StructuredOutput", "n")], ("StructuredOutput", {"n": 1})),
        (Output({"n": 1}), [], '{"n":1}'),
        (
            Shell("ls"),
            [tool("add")],
            "scripted model: no tool can do Shell; the request offers: add",
        ),
        (lambda _: 1 / 0, [], "scripted model: ZeroDivisionError: division by zero"),
    ],
)
async def test_an_action_uses_the_tools_on_offer(action, offered, expected):
    with ScriptedModel(action) as model:
        assert await said(model, tools=offered) == expected


async def test_a_subagent_is_served_from_its_own_steps():
    with ScriptedModel(Delegate("look", "child"), "parent") as model:
        assert (await said(model, tools=[tool("task")]))[1]["prompt"] == "look"
        assert await said(model, history=[user("look")]) == "child"
        assert await said(model, history=[user("please look")]) == "parent"


async def test_an_embedding_depends_on_its_text_alone():
    body = {"input": ["a", "b", "a"], "dimensions": 4}
    with ScriptedModel() as model:
        async with aiohttp.request("POST", f"{model.base_url}/embeddings", json=body) as response:
            a, b, again = (row["embedding"] for row in (await response.json())["data"])
    assert a == again != b
    assert len(a) == 4


async def test_requested_waits_for_a_request_that_gets_no_answer():
    with ScriptedModel(Hang(), "next") as model:
        with pytest.raises(TimeoutError, match="0 of 1 requests"):
            await model.requested(1, timeout=0.01)
        hanging = asyncio.create_task(said(model))
        await model.requested(1)
        assert await said(model) == "next"
        assert hanging.cancel()


@pytest.mark.parametrize("step", [42, ["text", None], ["text", Raw(b"")]])
def test_a_malformed_step_fails_when_the_script_is_made(step):
    with pytest.raises(UsageError, match="step"):
        ScriptedModel(step)


def test_settings_that_someone_else_wrote_are_never_replaced(tmp_path):
    config = tmp_path / ".codex/config.toml"
    with ScriptedModel() as model:
        assert model.env("codex", tmp_path) == model.env("codex", tmp_path)
        config.write_text('model = "mine"')
        with pytest.raises(UsageError, match="holds other settings"):
            model.env("codex", tmp_path)
    assert config.read_text() == 'model = "mine"'


def test_importing_needs_neither_pytest_nor_the_server():
    code = "import sys, turnkit.testing; print({'pytest', 'aiohttp'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
