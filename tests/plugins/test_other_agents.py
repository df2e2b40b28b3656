"""Giving tasks to named agents, here and behind an A2A endpoint."""

from opentelemetry.trace import SpanKind

import turnkit as tk
from tests.a2a.rig import Rig
from tests.plugins.traces import Traces
from turnkit.a2a import RemoteAgent
from turnkit.plugins import A2A, Delegation
from turnkit.testing import ScriptedModel, Use


async def test_each_agent_is_a_tool_that_rules_can_name(build, model):
    with ScriptedModel("Twelve.") as inner:
        agents = {name: build(base_url=inner.base_url).agent for name in ("clerk", "coder")}
        plugin = Delegation(agents, {"clerk": "Counts the stock."})
        model.play(Use("ask_clerk", prompt="Count."), Use("ask_coder", prompt="Fix."), "Done.")
        result = await build(hooks=plugin, policy=tk.Policy(deny=["tool(ask_coder)"])).agent.run(
            "Go."
        )
    assert "Counts the stock." in str(model.requests[0].body["tools"])
    assert [request.prompt for request in inner.requests] == ["Count."]
    assert model.requests[-1].results[0] == "Twelve."
    assert [call.name for call in result.denied] == ["ask_coder"]


async def test_a_remote_agent_is_a_tool_and_has_a_client_span(build, model, sqlite_url):
    async with ScriptedModel() as inner, Rig(inner, sqlite_url) as rig:
        url, traces = (await rig.serve()).url, Traces()
        shop, stranger = A2A(url, name="shop", token="ann-token"), A2A(url, token="wrong")
        model.play(Use("ask_shop", prompt="Hello."), Use("ask_remote", prompt="Hello."), "Done.")
        async with tk.PluginManager(shop, stranger) as plugins:
            await build(hooks=plugins).agent.run("Go.")
        async with RemoteAgent(url, token="ann-token", hooks=traces.plugin()) as remote:
            await remote.run("Hello.")
    answered, refused = model.requests[-1].results
    assert answered == "Echo: Hello."
    assert refused.startswith("remote failed")
    [span] = traces.spans
    assert (span.kind, span.attributes["server.address"]) == (SpanKind.CLIENT, "127.0.0.1")
