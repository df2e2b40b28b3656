import asyncio
import json
import os
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import pytest

from turnkit.core.errors import MissingExtra, NotInstalled, NotLoggedIn, TurnError, UsageError
from turnkit.core.messages import Image
from turnkit.turn import mcp_connection
from turnkit.turn.context import Context
from turnkit.turn.mcp import McpServer, mcp_servers
from turnkit.turn.mcp_client import McpTools
from turnkit.turn.tools import ToolOutput

SCRIPT = str(Path(__file__).parents[1] / "mcp_server.py")
STDIO = McpServer(sys.executable, [SCRIPT], {"GIVEN": "yes"})


class Client(McpTools):
    def __init__(self, server, cwd):
        super().__init__({"s": server}, cwd=str(cwd))

    async def named(self):
        return {tool.spec.name.removeprefix("mcp__s__"): tool for tool in await self.tools()}

    async def call(self, tool, /, **input):
        return await (await self.named())[tool].invoke(input, Context())

    async def about(self):
        return json.loads((await self.call("about")).text)

    aclose = McpTools.close


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def written(path):
    return path.exists() and path.read_text()


@asynccontextmanager
async def http_server(cwd, port, *flags):
    argv = [sys.executable, SCRIPT, "--http", str(port), *flags]
    env = {"MCP_TOKEN": "t0ken"}
    process = await asyncio.create_subprocess_exec(*argv, stdout=subprocess.PIPE, cwd=cwd, env=env)
    try:
        yield int(await process.stdout.readline())
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


def test_servers_are_hashable_values_that_keep_secrets_out_of_repr():
    url = "https://me:k3y@example.org/k3y?key=k3y"
    servers = mcp_servers(
        {
            "a": {"type": "stdio", "command": Path("run"), "args": ["k3y"], "env": {"K": "k3y"}},
            "b": {"type": "http", "url": url, "headers": {"Authorization": "k3y"}},
        }
    )
    assert {servers["a"], McpServer("run", ("k3y",), {"K": "k3y"})} == {servers["a"]}
    assert servers["a"] != McpServer("run", ("k3y",), {"K": "other"})
    assert repr(servers) == "{'a': McpServer('run'), 'b': McpServer('https://example.org')}"


@pytest.mark.parametrize(
    ("servers", "said"),
    [
        ([STDIO], "maps names"),
        ({"a b": STDIO}, "a name has only"),
        ({"s": "run"}, "'s': give a tk.McpServer"),
        ({"s": {}}, "either a command or a url"),
        ({"s": {"command": "a", "url": "http://a"}}, "either a command or a url"),
        ({"s": {"command": "a", "args": "-v"}}, "args is a list"),
        ({"s": {"command": "a", "env": {"N": 1}}}, "must be a string, not int"),
        ({"s": {"command": "a", "headers": {"A": "b"}}}, "headers with a url"),
        ({"s": {"command": "a", "argv": []}}, "'argv' is not a setting"),
        ({"s": {"url": "example.org"}}, "http://"),
        ({"s": {"url": "http://a", "type": "sse"}}, "'sse' is not supported"),
        ({"s": {"url": "http://a", "headers": {"A": "b\n"}}}, "line break"),
    ],
)
def test_a_bad_setting_is_named(servers, said):
    with pytest.raises(UsageError, match=said):
        mcp_servers(servers)


def test_a_missing_sdk_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(MissingExtra, match=r"turnkit\[mcp\]"):
        McpTools({"s": STDIO}, cwd=".")


async def test_a_stdio_server_is_listed_called_and_stopped(tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "no")
    noisy = ["-c", 'echo Starting; exec "$@"', "sh", sys.executable, SCRIPT]
    async with aclosing(Client(McpServer("sh", noisy, STDIO.env), tmp_path)) as client:
        first, second = await asyncio.gather(client.tools(), client.tools())
        assert first is second is await client.tools()
        assert len(first) == 8  # Two pages.
        assert first[0].spec.schema["required"] == ["text"]
        assert first[0].describe("1", {}, ".").standing == "judged"
        assert await client.call("echo", text="é" * 200_000) == ToolOutput("é" * 200_000)
        assert (await client.call("picture")).attachments == (Image(b"\x89PNG\r\n"),)
        failed = await client.call("fail")
        assert failed.failed
        assert "out of stock" in failed.text
        about = await client.about()
        assert (about["cwd"], about["env"]["GIVEN"]) == (str(tmp_path), "yes")
        assert "HOST_SECRET" not in about["env"]

        names = ["a.b", "a_b", "c.d", "x" * 70 + "1", "x" * 70 + "2"]
        await client.call("add_tools", names=names)

        async def grown():
            return len(await client.tools()) == 13

        await until(grown)
        assert [(await t.invoke({}, Context())).text for t in (await client.tools())[8:]] == names
        assert [(await client.call(name)).text for name in ("a_b", "c_d")] == ["a_b", "c.d"]

        hung = asyncio.create_task(client.call("append_and_hang", path="log", text="x"))
        await until(lambda: written(tmp_path / "log"))
        await asyncio.create_task(client.close())
        assert "outcome is unknown" in (await hung).text
    with pytest.raises(ProcessLookupError):
        os.kill(about["pid"], 0)
    assert asyncio.all_tasks() == {asyncio.current_task()}


def test_a_call_in_flight_is_not_resent_and_a_new_loop_reconnects(tmp_path):
    client = Client(STDIO, tmp_path)

    async def die_and_return():
        lost = await client.call("append_and_die", path="log", text="once")
        assert (lost.failed, lost.lost) == (True, True)
        assert "outcome is unknown" in lost.text
        return await client.about(), await client.tools()

    async def again():
        async with aclosing(client):
            return await client.about(), await client.tools()

    about, tools = asyncio.run(die_and_return())
    with pytest.raises(ProcessLookupError):
        os.kill(about["pid"], 0)
    assert asyncio.run(again())[1] is tools
    assert (tmp_path / "log").read_text() == "once\n"


@pytest.mark.parametrize("flags", [(), ("--legacy",)])
async def test_an_http_server_is_reached_again_after_a_restart(tmp_path, flags):
    async with http_server(tmp_path, 0, *flags) as port:
        url = f"http://127.0.0.1:{port}/mcp"
        with pytest.raises(NotLoggedIn, match="HTTP 401"):
            await Client(McpServer(url=url), tmp_path).tools()
        client = Client(McpServer(url=url, headers={"Authorization": "Bearer t0ken"}), tmp_path)
        assert (await client.call("echo", text="hi")).text == "hi"
        tools = await client.tools()
        hung = asyncio.create_task(client.call("append_and_hang", path="log", text="once"))
        await until(lambda: written(tmp_path / "log"))
    assert "outcome is unknown" in (await hung).text
    assert (await client.tools()) is tools
    async with http_server(tmp_path, port, *flags), aclosing(client):
        assert (await client.call("append", path="log", text="next")).text == "appended"
    assert (tmp_path / "log").read_text() == "once\nnext\n"


async def test_a_server_that_does_not_start_says_why(tmp_path, monkeypatch):
    with pytest.raises(NotInstalled, match="MCP server s cannot be started"):
        await Client(McpServer("./absent"), tmp_path).tools()
    with pytest.raises(TurnError, match="no licence"):
        await Client(McpServer("sh", ["-c", "echo no licence >&2"]), tmp_path).tools()
    monkeypatch.setattr(mcp_connection, "CONNECT_TIMEOUT", 0.05)
    with pytest.raises(TurnError, match=r"no answer within 0\.05 s"):
        await Client(McpServer("sleep", ["600"]), tmp_path).tools()
