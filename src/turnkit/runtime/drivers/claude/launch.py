"""How Claude Code is started, and what is switched off in it."""

import os

from turnkit.core.capabilities import Capabilities
from turnkit.core.value import encode
from turnkit.runtime.driver import Command, Conversation, Launch, Provider
from turnkit.runtime.drivers.claude.frames import Json
from turnkit.turn.mcp import McpServer

PATIENCE = 2_000_000
"""Seconds that the CLI waits for the gate or a tool: about the most that its timers can hold."""
HOST = "turnkit"
"""The MCP server that offers the program's own tools."""

PROVIDER = Provider(
    executable="claude",
    install="npm install -g @anthropic-ai/claude-code",
    login="claude auth login",
    tested_version="2.1.358",
    variables=("ANTHROPIC_*", "CLAUDE_*", "DISABLE_*", "MCP_*", "BASH_*"),
    withheld=("CLAUDE_CODE_ENTRYPOINT",),
    capabilities=Capabilities(),
)

_TOOLS = (
    "Agent,AskUserQuestion,Bash,Edit,Glob,Grep,NotebookEdit,Read,Skill,TodoWrite,ToolSearch,"
    "WebFetch,WebSearch,Write"
)
_SWITCHES = {
    "CLAUDE_CODE_SIMPLE": "0",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
    "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",
    "CLAUDE_CODE_ENABLE_TASKS": "0",
    "CLAUDE_CODE_EAGER_FLUSH": "1",
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
}


def command(launch: Launch, conversation: Conversation, session_id: str, scratch: str) -> Command:
    def private(name: str, value: Json) -> str:
        path = os.path.join(scratch, name)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(encode(value))
        return path

    settings = {"permissions": {"ask": ["*"]}, "env": _SWITCHES}
    argv = [
        launch.executable,
        *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
        *("--include-partial-messages", "--forward-subagent-text", "--system-prompt-snapshot=off"),
        *("--permission-prompt-tool=stdio", "--permission-mode=default", f"--tools={_TOOLS}"),
        f"--settings={private('settings.json', settings)}",
    ]
    servers = {name: _server(server) for name, server in launch.mcp_servers.items()}
    if launch.tools:
        servers[HOST] = {"type": "sdk", "name": HOST, "alwaysLoad": True}
    if servers:
        argv.append(f"--mcp-config={private('mcp.json', {'mcpServers': servers})}")
    if not launch.trust_project:
        argv += ["--setting-sources=user", f"--add-dir={launch.cwd}"]
    if launch.model:
        argv.append(f"--model={launch.model}")
    if conversation.handle:
        argv.append(f"--resume={conversation.handle.id}")
    if conversation.fork:
        argv.append("--fork-session")
    if conversation.fork or not conversation.handle:
        argv.append(f"--session-id={session_id}")
    return Command(argv, launch.env | _SWITCHES, launch.cwd)


def _server(server: McpServer) -> Json:
    if server.url:
        return {"type": "http", "url": server.url, "headers": server.headers}
    return {"type": "stdio", "command": server.command, "args": server.args, "env": server.env}
