"""The same plugins on each real CLI. Those are slow to start, so one test covers them all."""

import sys

import pytest

import turnkit as tk
from tests.contract.rig import CLIS, Rig
from tests.environment import ROOT
from tests.plugins.traces import Traces
from turnkit.plugins.delegation import Delegation
from turnkit.plugins.mcp import McpServers
from turnkit.plugins.skills import Skills
from turnkit.plugins.tapes import TapeTools
from turnkit.plugins.web import WebFetch
from turnkit.testing import ScriptedModel, Use

SERVERS = {"db": {"command": sys.executable, "args": [str(ROOT / "tests/mcp_server.py")]}}


@pytest.mark.parametrize("provider", CLIS)
async def test_plugins_work_on_a_cli(provider, model, repo, build):
    (skill := repo / "skills/pdf").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: pdf\ndescription: Fill in forms.\n---\nUse ink.")
    traces, searches = Traces(), provider == "claude"

    def mcp(name, **arguments):
        return (
            Use("call_tool", name=name, arguments=arguments) if searches else Use(name, **arguments)
        )

    model.play(
        mcp("db__echo", text="echoed"),
        mcp("db__fail"),
        Use("load_skill", name="pdf"),
        Use("web_fetch", url=model.url),
        Use("ask_clerk", prompt="Count."),
        Use("search_tape", query="echoed"),
        Use("handoff", summary="Half is done."),
        "Done.",
    )
    async with Rig(provider, model, repo) as rig, ScriptedModel("Twelve.") as inner:
        clerk = build("clerk", base_url=inner.base_url, hooks=traces.plugin()).agent
        servers = McpServers(SERVERS, search_above=0 if searches else 30)
        rig.push_async_callback(servers.close)
        hooks = [servers, Skills("skills"), WebFetch(), Delegation({"clerk": clerk}), TapeTools()]
        policy = tk.Policy("full", deny=["tool(mcp__db__fail)"])
        agent = rig.agent(hooks=[*hooks, traces.plugin()], policy=policy)
        result = await agent.run("The task.", sink=rig.sink)

        outputs = {call.name: call.output for call in rig.finals()}
        assert outputs["mcp__db__echo"] == "echoed"
        assert [call.name for call in result.denied] == ["mcp__db__fail"]
        assert "Fill in forms." in model.requests[-1].text
        assert outputs["load_skill"].startswith("Use ink.")
        assert "not a public one" in outputs["web_fetch"]
        assert outputs["ask_clerk"] == "Twelve."
        assert '"result":"echoed"' in outputs["search_tape"]
        nested = f"invoke_agent {provider} > execute_tool ask_clerk > invoke_agent clerk"
        assert nested in traces.paths()
        counted = sum(span.attributes["gen_ai.usage.input_tokens"] for span in traces.named("chat"))
        assert counted == result.usage.input_tokens > 0

        model.play("Done.")
        await agent.run("Go on.", tape=result.tape)
        assert "Half is done." in model.requests[-1].text
        assert "Use ink." not in model.requests[-1].text
