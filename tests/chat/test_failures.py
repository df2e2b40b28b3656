"""Errors, retries and fallbacks."""

import json
import time
import traceback
from email.utils import formatdate

import pytest

from tests.chat.frames import asked
from turnkit.chat import ModelSettings
from turnkit.chat.faults import refusal
from turnkit.core.errors import (
    ContextOverflow,
    ModelError,
    NotLoggedIn,
    QuotaExceeded,
    RateLimited,
)
from turnkit.core.events import Notice, Retrying, TextDelta
from turnkit.testing import Fail, Hang, Raw, ScriptedModel


@pytest.mark.parametrize(
    ("failure", "error", "requests"),
    [
        (Fail.bad_key(), NotLoggedIn, 1),
        (Fail.quota(), QuotaExceeded, 1),
        (Fail.context_overflow(), ContextOverflow, 1),
        (Fail(404, "No such model"), ModelError, 1),
        (Fail.rate_limit(), RateLimited, 3),
        (Fail(503), ModelError, 3),
    ],
)
async def test_only_what_can_pass_is_retried(model, connect, wire, failure, error, requests):
    model.play(otherwise=failure)
    with pytest.raises(error, match=":test answered HTTP") as raised:
        await connect(wire, retries=2).chat("Hi")
    assert type(raised.value) is error
    assert (len(model.requests), raised.value.retryable) == (requests, requests > 1)


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, {"error": {"type": "exceed_context_size_error", "code": 400}}, ContextOverflow),
        (400, {"message": "This model's maximum context length is 4096"}, ContextOverflow),
        (400, [{"error": {"message": "The input token count (9) exceeds 8"}}], ContextOverflow),
        (500, {"error": "the request exceeds the available context size"}, ContextOverflow),
        (400, {"message": "invalid params, context window exceeds limit"}, ContextOverflow),
        (400, {"message": "prompt token count of 9 exceeds the limit of 8"}, ContextOverflow),
        (413, "<html>Too large</html>", ContextOverflow),
        (429, {"error": {"message": "You exceeded your token limit per minute"}}, RateLimited),
        (402, {"error": {"message": "Pay up"}}, QuotaExceeded),
        (400, [{"error": {"message": "API key not valid."}}], NotLoggedIn),
        (400, {"error": {"metadata": {"raw": "prompt is too long: 9 tokens"}}}, ContextOverflow),
        (400, None, ModelError),
    ],
)
def test_errors_of_compatible_servers(status, body, kind):
    assert refusal(status, {}, json.dumps(body).encode()).kind is kind


def test_retry_after_in_each_of_its_forms():
    def wait(**headers):
        return refusal(429, {k.replace("_", "-"): v for k, v in headers.items()}, b"").retry_after

    assert wait(retry_after="2") == 2
    assert wait(retry_after="2", retry_after_ms="1500") == 1.5
    assert 0 < wait(retry_after=formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert [wait(retry_after=text) for text in ("soon", "-1", "nan", "")] == [None] * 4


async def test_the_servers_delay_is_kept_unless_it_is_too_long(model, connect, sink):
    model.play(Raw("", 429, {"retry-after-ms": "20"}), Fail.rate_limit(3600))
    with pytest.raises(RateLimited) as raised:
        await connect().complete(asked(), sink=sink)
    (retrying,) = sink
    assert 0.02 <= retrying.delay <= 0.024
    assert raised.value.retry_after == 3600


@pytest.mark.parametrize("ending", [Fail(500), Hang()])
async def test_the_sink_is_told_what_to_drop(model, connect, wire, sink, ending):
    model.play(["Half é", ending], otherwise="Whole")
    client = connect(wire, stall_timeout=0.2 if ending == Hang() else 60)
    assert (await client.complete(asked(), sink=sink)).message.text == "Whole"
    assert sum(event.discard for event in sink.of(Retrying)) == 6
    assert (sink[0], sink[-1]) == (TextDelta("Half é"), TextDelta("Whole"))


@pytest.mark.parametrize("error", [OSError("mine"), TimeoutError(), RateLimited("mine")])
async def test_a_sinks_exception_is_not_retried(model, connect, error):
    async def sink(event):
        raise error

    model.play(otherwise="Hi")
    with pytest.raises(type(error)) as raised:
        await connect(fallbacks=["other"]).complete(asked(), sink=sink)
    assert raised.value is error
    assert len(model.requests) == 1


async def test_fallbacks_are_tried_in_order_each_with_its_own_key(model, connect, sink):
    model.play(Fail.quota(), ["Half", Fail(500)])
    private = ModelSettings(temperature=0, extra_headers={"x-gateway-key": "for-the-first"})
    with ScriptedModel("Whole") as other:
        last = connect("messages", base_url=other.url, api_key="second-key")
        client = connect(retries=0, fallbacks=["openai:small", last])
        reply = await client.complete(asked(), sink=sink, settings=private)
    assert (reply.model, reply.message.text) == ("anthropic:test", "Whole")
    assert [request.body["model"] for request in model.requests] == ["test", "small"]
    assert [notice.code for notice in sink.of(Notice)] == ["model_fallback"] * 2
    assert [event.discard for event in sink.of(Retrying)] == [0, 4]
    (request,) = other.requests
    assert (request.headers["x-api-key"], request.body["temperature"]) == ("second-key", 0)
    assert not {"authorization", "x-gateway-key"} & set(request.headers)
    assert set(client.secrets) == {"dummy-key-0123456789", "second-key"}


async def test_a_fallback_that_has_no_key_does_not_hide_the_first_failure(model, connect):
    model.play(Fail.quota())
    with pytest.raises(NotLoggedIn, match=r"(?s)GROQ_API_KEY.*openai:test .*quota"):
        await connect(fallbacks=["groq:test"]).chat("Hi")


async def test_an_overflow_does_not_fall_back(model, connect):
    model.play(Fail.context_overflow(), "Hi")
    with pytest.raises(ContextOverflow):
        await connect(fallbacks=["other"]).chat("Hi")


async def test_errors_hold_no_key_no_request_and_no_control_characters(model, connect, sink):
    key = "sk-" + "k" * 40
    detail = [{"loc": ["body"], "msg": f"\x1b[2J{'.' * 550} {key}", "input": "tool" + "-input"}]
    model.play(otherwise=Raw(json.dumps({"detail": detail}), 500))
    with pytest.raises(ModelError) as raised:
        await connect(api_key=key, retries=1).complete(asked(), sink=sink)
    shown = "".join(traceback.format_exception(raised.value)) + sink[0].reason
    assert "[redacted]" in shown
    assert not any(text in shown for text in ("sk-k", "tool-input", "\x1b"))
    assert raised.value.__context__ is None
