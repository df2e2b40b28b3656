"""Spans and metrics, read back through the OpenTelemetry SDK."""

import json

import pytest
from opentelemetry.trace import SpanKind, StatusCode

import turnkit as tk
from tests.plugins.traces import Traces
from turnkit.plugins.delegation import Delegation
from turnkit.testing import Fail, ScriptedModel, Use


@pytest.fixture
def traces():
    return Traces()


def lookup(key: str) -> str:
    """Look something up."""
    if key == "bad":
        raise ValueError("private reason")
    return "private value"


async def test_a_turn_is_a_tree_with_no_content(build, model, traces):
    def traced() -> None:
        traces.provider.get_tracer("app").start_span("query").end()

    usage = tk.Usage(100, 20, cache_read_tokens=40)
    steps = Use("lookup", key="private key"), Use("lookup", key="bad"), Use("traced"), "private end"
    model.play(*steps, usage=usage)
    kit = build(hooks=traces.plugin(), tools=[lookup, traced])
    kit.agent.name = "clerk"
    with traces.provider.get_tracer("app").start_as_current_span("request"):
        result = await kit.agent.run("private prompt")

    assert traces.paths() == {
        "request",
        "request > invoke_agent clerk",
        "request > invoke_agent clerk > chat gpt-5",
        "request > invoke_agent clerk > execute_tool lookup",
        "request > invoke_agent clerk > execute_tool traced",
        "request > invoke_agent clerk > execute_tool traced > query",
    }
    [turn], chats, (good, bad, _) = map(traces.named, ("invoke_agent", "chat", "execute_tool"))
    assert turn.attributes["gen_ai.conversation.id"] == result.tape
    assert turn.attributes["gen_ai.usage.input_tokens"] == 400
    assert (chats[0].kind, chats[0].attributes["gen_ai.provider.name"]) == (
        SpanKind.CLIENT,
        "openai",
    )
    assert chats[0].attributes["gen_ai.usage.cache_read.input_tokens"] == 40
    assert chats[0].end_time <= good.start_time <= good.end_time
    assert chats[0].end_time < chats[1].start_time < chats[1].end_time <= bad.start_time
    assert (good.status.is_ok, bad.attributes["error.type"]) == (True, "failed")
    assert "private" not in "".join(span.to_json() for span in traces.spans)

    points = traces.points()
    assert [p.value for p in points["gen_ai.client.inference.usage.output_tokens"]] == [80]
    assert [p.count for p in points["gen_ai.client.inference.duration"]] == [4]
    assert [p.count for p in points["gen_ai.invoke_agent.duration"]] == [1]
    assert sum(p.count for p in points["gen_ai.execute_tool.duration"]) == 3


async def test_content_is_added_on_request_without_secrets(build, model, traces):
    model.play(Use("lookup", key="hunter2"), "Done.")
    hooks = [traces.plugin(content=True), tk.Redact("hunter2", "value")]
    await build(hooks=hooks, tools=[lookup]).agent.run("Use hunter2.")
    [turn], [call] = traces.named("invoke_agent"), traces.named("execute_tool")
    assert json.loads(turn.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Use [redacted]."}]}
    ]
    assert "Done." in turn.attributes["gen_ai.output.messages"]
    assert call.attributes["gen_ai.tool.call.arguments"] == '{"key":"[redacted]"}'
    assert call.attributes["gen_ai.tool.call.result"] == "private [redacted]"


async def test_a_failure_and_a_denial_are_errors(build, model, traces):
    model.play(Use("lookup", key="a"), Fail.bad_key())
    kit = build(hooks=traces.plugin(), tools=[lookup], policy=tk.Policy(deny=["tool(lookup)"]))
    with pytest.raises(tk.NotLoggedIn):
        await kit.agent.run("Go.")
    errors = [s for s in traces.spans if s.status.status_code is StatusCode.ERROR]
    assert [span.attributes["error.type"] for span in errors] == ["denied", "not_logged_in"]


async def test_a_delegate_nests_under_its_call_also_when_it_resumes(
    build, model, traces, sqlite_url
):
    with ScriptedModel(Use("lookup", key="a"), "Found.") as inner:
        tools = [tk.tool(lookup, approval=True)]
        clerk = build("clerk", base_url=inner.base_url, tools=tools, hooks=traces.plugin())
        hooks = [Delegation({"clerk": clerk.agent}), traces.plugin()]
        lead = build("lead", hooks=hooks, store=sqlite_url)
        model.play(Use("ask_clerk", prompt="Find it."), "Done.")
        waiting = await lead.agent.run("Go.", interactions=tk.Defer())
        statuses = [span.attributes["turnkit.turn.status"] for span in traces.named("invoke_agent")]
        assert statuses == ["waiting", "waiting"]

        traces.exporter.clear()
        await lead.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
        await lead.agent.resume(waiting.tape)
    nested = "invoke_agent lead > execute_tool ask_clerk > invoke_agent clerk > execute_tool lookup"
    assert nested in traces.paths()
    assert model.requests[-1].results == ["Found."]
    assert [point.count for point in traces.points()["gen_ai.invoke_agent.duration"]] == [2, 2]
    assert len(traces.named("chat")) == 2


async def test_a_fallback_chain_is_one_span_with_the_provider_that_answered(build, model, traces):
    model.play("Done.")
    async with tk.Runtime() as runtime:
        missing = runtime.agent("claude", executable="/no/such/claude", hooks=traces.plugin())
        await tk.Fallback(missing, build().agent, name="chain").run("Go.")
    assert traces.paths() == {"invoke_agent chain", "invoke_agent chain > chat gpt-5"}
    assert traces.named("chat")[0].attributes["gen_ai.provider.name"] == "openai"
