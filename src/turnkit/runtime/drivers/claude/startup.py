"""How Claude Code is started, and what is switched off in it."""

import os

from turnkit.core.capabilities import Capabilities
from turnkit.core.errors import UsageError
from turnkit.core.value import encode
from turnkit.runtime.driver import Command, Conversation, Launch, Provider
from turnkit.runtime.drivers.claude.frames import Json
from turnkit.turn.guidance import guidance
from turnkit.turn.mcp import McpServer

PATIENCE = 2_000_000
"""Seconds that the CLI waits for the gate or a tool: about the most that its timers can hold."""
HOST = "turnkit"
"""The MCP server that offers the program's own tools."""

_NESTING_MARKS = """
    CLAUDE_PID CLAUDE_EFFORT CLAUDE_PROJECT_DIR CLAUDE_ENV_FILE CLAUDE_AGENT_SDK_VERSION
    CLAUDE_CODE_ENTRYPOINT CLAUDE_CODE_EXECPATH CLAUDE_CODE_SESSION_ID CLAUDE_CODE_SESSION_ATTENDED
    CLAUDE_CODE_CHILD_SESSION CLAUDE_CODE_CHILD_NOTES_DIR CLAUDE_CODE_SSE_PORT
    CLAUDE_CODE_MESSAGING_SOCKET CLAUDE_CODE_MESSAGING_TOKEN CLAUDE_CODE_PERSONS_COREDUMP_FILTER
    CLAUDE_CODE_STARTER_READS_FOLDER_SETTINGS CLAUDE_CODE_SESSION_ACCESS_TOKEN
"""
_VARIABLES = """
    ANTHROPIC_* CLAUDE_* API_TIMEOUT_MS BASH_DEFAULT_TIMEOUT_MS BASH_MAX_TIMEOUT_MS
    BASH_MAX_OUTPUT_LENGTH MAX_THINKING_TOKENS MAX_MCP_OUTPUT_TOKENS MCP_TIMEOUT MCP_TOOL_TIMEOUT
    ENABLE_TOOL_SEARCH USE_BUILTIN_RIPGREP DO_NOT_TRACK DISABLE_AUTOUPDATER DISABLE_TELEMETRY
    DISABLE_ERROR_REPORTING DISABLE_COMPACT DISABLE_AUTO_COMPACT DISABLE_PROMPT_CACHING*
"""

GUIDANCE = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/rules/*.md")

PROVIDER = Provider(
    executable="claude",
    install="npm install -g @anthropic-ai/claude-code",
    login="claude auth login",
    tested_version="2.1.358",
    variables=tuple(_VARIABLES.split()),
    withheld=tuple(_NESTING_MARKS.split()),
    bills_later=True,
    capabilities=Capabilities(
        limits={
            "subagents": "Their text arrives a block at a time, and none runs in the background.",
            "cost": "It is the CLI's estimate at list prices, and comes when an answer ends.",
            "deferring": "One top-level call is replayed; the model is told to repeat any other.",
            "files": "A PDF is sent as it is, and any other file as UTF-8 text.",
        }
    ),
)

# A list of what is on, so that a tool which a later version adds is off.
_TOOLS = (
    "Agent,AskUserQuestion,Bash,Edit,Glob,Grep,ListMcpResourcesTool,LSP,NotebookEdit,Read,"
    "ReadMcpResourceTool,Skill,TodoWrite,ToolSearch,WebFetch,WebSearch,Write"
)
_SWITCHES = {
    "CLAUDE_CODE_SIMPLE": "0",  # It would silently drop the gate's hook.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_CRON": "1",
    "CLAUDE_CODE_RESUME_INTERRUPTED_TURN": "0",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
    "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",
    "CLAUDE_CODE_ENABLE_TASKS": "0",  # TodoWrite, unlike the task tools, gives the whole list.
    "CLAUDE_CODE_ENABLE_APPEND_SUBAGENT_PROMPT": "1",
    "CLAUDE_CODE_EAGER_FLUSH": "1",  # Another host may continue as soon as the result is out.
}
_SETTINGS = {
    "permissions": {"ask": ["*"]},  # Outranks every allow rule, and holds if the hook is dropped.
    "disableSkillShellExecution": True,
    "crossSessionInbound": "refuse",
    "env": _SWITCHES,  # The `env` of the user's settings would beat the process's own.
}


def check(launch: Launch) -> None:
    if HOST in launch.mcp_servers:
        raise UsageError(f"the MCP server name {HOST!r} is taken: choose another")


def command(launch: Launch, conversation: Conversation, session_id: str, scratch: str) -> Command:
    def private(name: str, value: Json) -> str:
        path = os.path.join(scratch, name)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(encode(value))
        return path

    argv = [
        launch.executable,
        *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
        *("--include-partial-messages", "--forward-subagent-text"),
        "--system-prompt-snapshot=off",  # Else a continued conversation keeps its old instructions.
        *("--permission-prompt-tool=stdio", "--permission-mode=default", f"--tools={_TOOLS}"),
        f"--settings={private('settings.json', _SETTINGS)}",
    ]
    servers = {name: _server(server) for name, server in launch.mcp_servers.items()}
    if launch.tools:
        servers[HOST] = {
            "type": "sdk",
            "name": HOST,
            "alwaysLoad": True,
            "timeout": PATIENCE * 1000,
        }
    if servers:
        argv.append(f"--mcp-config={private('mcp.json', {'mcpServers': servers})}")
    if not launch.trust_project:
        argv.append("--setting-sources=user")
    if launch.model:
        argv.append(f"--model={launch.model}")
    if conversation.handle:
        argv.append(f"--resume={conversation.handle.id}")
    if conversation.fork:
        argv.append("--fork-session")
    if conversation.fork or not conversation.handle:
        argv.append(f"--session-id={session_id}")
    return Command(argv, launch.env | _SWITCHES, launch.cwd)


def handshake(launch: Launch) -> Json:
    """The fields of the `initialize` request."""
    gate = {"hookCallbackIds": ["gate"], "timeout": PATIENCE, "onFailure": "block"}
    fields: Json = {"hooks": {"PreToolUse": [gate]}}
    project = "" if launch.trust_project else "\n\n".join(guidance(launch.cwd, GUIDANCE))
    if project:
        fields["appendSubagentSystemPrompt"] = project
    if added := "\n\n".join(filter(None, (project, launch.instructions))):
        fields["appendSystemPrompt"] = added
    if launch.output:
        fields["jsonSchema"] = launch.output.schema
    return fields


def _server(server: McpServer) -> Json:
    if server.url:
        return {"type": "http", "url": server.url, "headers": server.headers}
    return {"type": "stdio", "command": server.command, "args": server.args, "env": server.env}
