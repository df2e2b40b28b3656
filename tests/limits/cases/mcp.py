"""What an MCP server sends, over stdio and HTTP."""

import os
import sys
from contextlib import asynccontextmanager

from tests.environment import ROOT
from tests.limits.case import MIB, Case, agent_of
from turnkit.process import spawn
from turnkit.testing import Use


@asynccontextmanager
async def server_of(transport, *behaviour):
    argv = [sys.executable, str(ROOT / "tests/limits/mcp_server.py"), transport]
    argv += map(str, behaviour)
    if transport == "stdio":
        yield {"command": argv[0], "args": argv[1:]}
        return
    child = await spawn(argv, cwd=".", env=os.environ)
    try:
        yield {"url": f"http://127.0.0.1:{int((await child.read_lines())[0])}/"}
    finally:
        await child.kill()


def served(transport, what):
    async def job(size):
        async with (
            server_of(transport, what, size) as server,
            agent_of(Use("mcp__s__t0"), mcp_servers={"s": server}) as (agent, model),
        ):
            await agent.run("Go.", timeout=60)
            return model.requests[-1].results[0]

    return job


CASES = {
    "mcp: tools": Case(served("stdio", "tools"), 2000, "^x", "2,000 tools", True),
    "mcp: pages": Case(served("stdio", "pages"), 2000, "^x", "2,000 tools or pages", True),
    "mcp: line": Case(served("stdio", "size"), 64 * MIB, "^x", "64 MiB", True),
    "mcp: event": Case(served("events", "size"), 32 * MIB, "^x", "33554432 byte", True, margin=99),
    "mcp: body": Case(served("json", "size"), 32 * MIB, "^x", "32 MiB", True),
    "mcp: nesting": Case(
        served("stdio", "nesting"), 200, "^x", "nested too deeply", True, margin=2
    ),
    "mcp: nesting of an event": Case(
        served("events", "nesting"), 200, "^x", "recursion limit", True, margin=2
    ),
    "mcp: blocks": Case(served("stdio", "blocks"), 50_000, "^x", heavy=True),
    "mcp: noise": Case(served("stdio", "noise"), 100_000, "^x", heavy=True),
}
