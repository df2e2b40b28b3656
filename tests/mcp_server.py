"""A real MCP server for tests: `python mcp_server.py [--http PORT [--legacy]]`.

It speaks stdio by default. With `--http` it prints its port (0 picks one) and serves `/mcp` on
loopback, to callers that send `Authorization: Bearer $MCP_TOKEN` if that is set. With `--legacy`
it refuses `server/discover`, as servers from before that method do.
"""

import argparse
import asyncio
import os
import socket

from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

PAGE = 4
parser = argparse.ArgumentParser()
parser.add_argument("--http", type=int)
parser.add_argument("--legacy", action="store_true")


class PagedServer(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        tools = await self.list_tools()
        end = int(getattr(params, "cursor", None) or 0) + PAGE
        cursor = str(end) if end < len(tools) else None
        return types.ListToolsResult(tools=tools[end - PAGE : end], next_cursor=cursor)


server = PagedServer("test", log_level="CRITICAL")


@server.tool()
def echo(text: str) -> str:
    """Say the text back."""
    return text


@server.tool()
def append(path: str, text: str) -> str:
    """Append a line to a file."""
    with open(path, "a") as file:
        file.write(f"{text}\n")
    return "appended"


@server.tool()
def append_and_die(path: str, text: str) -> str:
    """Append a line to a file, and exit without answering."""
    append(path, text)
    os._exit(1)


@server.tool()
async def append_and_hang(path: str, text: str) -> str:
    """Append a line to a file, and never answer."""
    append(path, text)
    return await asyncio.Future()


@server.tool()
def about() -> dict:
    """The server's pid, folder and environment."""
    return {"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)}


@server.tool()
def fail() -> str:
    """Fail."""
    raise ToolError("out of stock")


@server.tool()
def picture() -> Image:
    """Return an image."""
    return Image(data=b"\x89PNG\r\n", format="png")


def constant(value):
    return lambda: value


@server.tool()
async def add_tools(names: list[str], ctx: Context) -> str:
    """Offer more tools, each of which returns its own name."""
    for name in names:
        server.add_tool(constant(name), name=name)
    await ctx.notify_tools_changed()
    await ctx.session.send_tool_list_changed()
    return "added"


def serve_http(port, legacy):
    import uvicorn
    from starlette.responses import Response

    inner, token = server.streamable_http_app(), os.environ.get("MCP_TOKEN")

    async def app(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if headers and token and headers.get(b"authorization") != f"Bearer {token}".encode():
            return await Response(status_code=401)(scope, receive, send)
        if legacy and headers.get(b"mcp-method") == b"server/discover":
            return await Response(status_code=400)(scope, receive, send)
        return await inner(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", port))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if __name__ == "__main__":
    options = parser.parse_args()
    if options.http is None:
        server.run()
    else:
        serve_http(options.http, options.legacy)
