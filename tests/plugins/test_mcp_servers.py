"""MCP servers as a plugin. Servers are slow to start, so each test goes a long way."""

import json
import sys

import turnkit as tk
from tests.environment import ROOT
from turnkit.plugins.mcp import McpServers
from turnkit.testing import Use

SERVERS = {"db": {"command": sys.executable, "args": [str(ROOT / "tests/mcp_server.py")]}}


async def test_tools_are_listed_until_they_are_many_and_rules_hold_either_way(
    build, model, events, sqlite_url, tmp_path
):
    append = {"path": str(tmp_path / "log"), "text": "row"}
    policy = tk.Policy("full", deny=["tool(mcp__db__append)"], ask=["tool(mcp__db__dropTables)"])
    model.play(
        Use("db__echo", text="hello"),
        Use("db__append", **append),
        Use("db__add_tools", names=["dropTables", *(f"table_{n}" for n in range(40))]),
        Use("search_tools", query="drop table"),
        Use("search_tools", query="db__append"),
        Use("call_tool", name="db__append", arguments=append),
        Use("call_tool", name="db__nothing"),
        Use("call_tool", name="db__dropTables"),
        "Done.",
    )
    async with tk.PluginManager(McpServers(SERVERS)) as plugins:
        kit = build(hooks=plugins, policy=policy, store=sqlite_url)
        waiting = await kit.agent.run("Go.", sink=events, interactions=tk.Defer())
        [request] = waiting.pending
        await kit.tapes.decide(request.id, tk.Allow(), by="ops")
        await kit.agent.resume(waiting.tape)

    assert "db__echo" in model.requests[0].tools
    assert set(model.requests[-1].tools) == {"search_tools", "call_tool", "ask_user"}
    echoed, _, _, by_words, by_name, _, unknown, dropped = model.requests[-1].results
    assert (echoed, dropped) == ("hello", "dropTables")
    assert json.loads(by_words.splitlines()[0])["name"] == "db__dropTables"
    assert json.loads(by_name.splitlines()[0])["schema"]["required"] == ["path", "text"]
    assert "no such tool" in unknown
    assert request.call.name == "mcp__db__dropTables"
    assert [(c.name, c.input) for c in waiting.denied] == [("mcp__db__append", append)] * 2
    assert not (tmp_path / "log").exists()
