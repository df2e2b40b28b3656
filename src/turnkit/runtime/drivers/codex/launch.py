"""How Codex is started, so that every call asks and none runs twice."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from turnkit.core.capabilities import Capabilities
from turnkit.core.errors import ProtocolError
from turnkit.core.value import to_json
from turnkit.runtime.driver import Launch, Provider
from turnkit.runtime.drivers.codex.frames import Hook, Settings
from turnkit.turn.guidance import guidance, project_folders
from turnkit.turn.mcp import McpServer

PROVIDER = Provider(
    executable="codex",
    install="npm install -g @openai/codex",
    login="codex login",
    tested_version="0.177.4",
    # Its thread is saved as it goes, and at exit it would wait 2 s for MCP servers that are dead.
    exit_timeout=0.25,
    variables=("CODEX_*", "OPENAI_*"),
    withheld=(
        # What Codex sets for its own commands.
        *("CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED", "CODEX_CI"),
        *("CODEX_THREAD_ID", "CODEX_SESSION_ID", "CODEX_INTERNAL_ORIGINATOR_OVERRIDE"),
        "CODEX_EXEC_SERVER_URL",  # Commands would run on a machine that the policy cannot see.
    ),
    capabilities=Capabilities(
        changed_arguments=False,
        cost=False,
        files=False,
        limits={
            "changed_arguments": "Codex takes only yes or no for a call, so a rewrite denies it.",
            "cost": "Codex reports tokens alone; under a cap, cost comes from the model's price.",
            "files": "Codex takes text and images, but no other files.",
            "questions": "Newer models may go on working while a question waits for its answer.",
            "subagents": "A subagent starts unasked, so denying it refuses all its calls.",
            "python_tools": "A conversation's tools are fixed, so new ones begin from a briefing.",
        },
    ),
)

_FEATURES_OFF = (
    # They act without asking.
    "unified_exec_tty view_image image_generation standalone_web_search browser_use computer_use "
    "apps plugins tool_suggest skill_mcp_dependency_install "
    # They answer or skip an approval in the gate's place.
    "request_permissions_tool exec_permission_approvals "
    # They begin turns of their own.
    "goals memories wake_on_agent_messages "
    # With no network, a turn would last until its timeout.
    "unbounded_connection_retries"
)
_OVERRIDES = (
    *(f"features.{name}=false" for name in _FEATURES_OFF.split()),
    'web_search="disabled"',
    "features.default_mode_request_user_input=true",
    "suppress_unstable_features_warning=true",
    "tools.update_plan.enabled=true",
    # This tool never asks and has no switch, but a hook can refuse it.
    "features.hooks=true",
    'hooks.PreToolUse=[{matcher="^read_mcp_resource$",hooks=[{type="command",'
    'command="echo It cannot be approved here >&2; exit 2"}]}]',
)
"""They go in argv, because those given with a thread are lost when it is resumed."""

GATED = {
    "approvalPolicy": "untrusted",
    "approvalsReviewer": "user",
    "sandbox": "danger-full-access",
}
"""Every command and patch asks this client. In a sandbox, one that failed would run again."""

INITIALIZE = {
    "clientInfo": {"name": "turnkit", "version": "1"},
    "capabilities": {
        "experimentalApi": True,
        "optOutNotificationMethods": [
            "account/rateLimits/updated",
            "item/commandExecution/outputDelta",
            "thread/readState/changed",
            "thread/started",
            "thread/status/changed",
            "turn/diff/updated",
        ],
    },
}


def argv(launch: Launch, opening: list[Path]) -> list[str]:
    """Each folder gets a verdict, or Codex would write its trust into the user's config.toml."""
    level = "trusted" if launch.trust_project else "untrusted"
    levels = dict.fromkeys(opening, "trusted")
    levels |= dict.fromkeys([Path(launch.cwd), *project_folders(launch.cwd)], level)
    projects = ",".join(f'{to_json(str(p))}={{trust_level="{v}"}}' for p, v in levels.items())
    overrides = [*_OVERRIDES, f"projects={{{projects}}}"]
    if not launch.trust_project:  # Its own reading of AGENTS.md follows a symlink anywhere.
        overrides.append("project_doc_max_bytes=0")
    return [launch.executable, "app-server", *(f"--config={each}" for each in overrides)]


def instructions(launch: Launch, settings: Settings) -> str:
    parts = [settings.developer_instructions, launch.instructions]
    if not launch.trust_project:
        parts += guidance(launch.cwd, ("AGENTS.override.md", "AGENTS.md"), first_only=True)
    if launch.output and launch.output.strict_schema is None:
        parts.append(f"Your final answer is only JSON that fits {to_json(launch.output.schema)}")
    return "\n\n".join(filter(None, parts))


def dynamic_tools(launch: Launch) -> list[dict[str, Any]]:
    return [
        {"type": "function", "name": t.name, "description": t.description, "inputSchema": t.schema}
        for t in launch.tools
    ]


def thread_config(launch: Launch, settings: Settings, hooks: list[Hook]) -> dict[str, Any]:
    own = settings.mcp_servers or {}
    servers = {name: _asking(server, launch.cwd) for name, server in own.items()}
    for name, given in launch.mcp_servers.items():
        server = _server(given)
        servers[name] = _asking(own.get(name, {}) | server, launch.cwd) | server
    return {"mcp_servers": servers, "hooks.state": dict(_hook_states(hooks))}


def _hook_states(hooks: list[Hook]) -> Iterator[tuple[str, dict[str, object]]]:
    for hook in hooks:
        if hook.source == "sessionFlags":
            yield hook.key, {"enabled": True, "trusted_hash": hook.current_hash}
        elif hook.event_name == "permissionRequest":
            if hook.is_managed:
                raise ProtocolError(f"a hook in {hook.source_path} would answer for the gate")
            yield hook.key, {"enabled": False}


def _asking(server: dict[str, Any], cwd: str) -> dict[str, Any]:
    tools = {name: {"approval_mode": "prompt"} for name in server.get("tools") or ()}
    folder = {"cwd": server.get("cwd") or cwd} if server.get("command") else {}
    return {"default_tools_approval_mode": "prompt", "tools": tools, **folder}


def _server(server: McpServer) -> dict[str, Any]:
    # Codex would otherwise begin the turn without the tools of a server that is slow to start.
    common = {"required": True}
    if server.url:
        return {**common, "url": server.url, "http_headers": server.headers}
    return {**common, "command": server.command, "args": server.args, "env": server.env}
