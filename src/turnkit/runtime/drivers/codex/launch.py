"""How Codex is started, so that every call asks and none runs twice."""

from pathlib import Path
from typing import Any

from turnkit.core.capabilities import Capabilities
from turnkit.runtime.driver import Launch, Provider
from turnkit.runtime.drivers.codex.frames import Settings
from turnkit.runtime.drivers.codex.home import project_doc
from turnkit.turn.mcp import McpServer

PROVIDER = Provider(
    executable="codex",
    install="npm install -g @openai/codex",
    login="codex login",
    tested_version="0.177.4",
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
            "cost": "Codex reports tokens alone; the cost is estimated from the model's price.",
            "files": "Codex takes text and images, but no other files.",
            "subagents": "A subagent starts unasked, and is stopped if the gate denies it.",
            "python_tools": "A conversation's tools are fixed, so new ones begin from a briefing.",
        },
    ),
)

_FEATURES_OFF = (
    # They act without asking.
    "unified_exec_tty view_image image_generation standalone_web_search browser_use computer_use "
    "apps plugins tool_suggest skill_mcp_dependency_install "
    # They answer or skip an approval in the gate's place.
    "hooks request_permissions_tool exec_permission_approvals "
    # They begin turns of their own.
    "goals memories wake_on_agent_messages "
    # With no network, a turn would last until its timeout.
    "unbounded_connection_retries"
)
_OVERRIDES = (
    *(f"features.{name}=false" for name in _FEATURES_OFF.split()),
    'web_search="disabled"',
    "features.default_mode_request_user_input=true",
    "tools.update_plan.enabled=true",
)
"""They go in argv, because those given with a thread are lost when it is resumed."""

GATED = {"approvalPolicy": "untrusted", "approvalsReviewer": "user"}
"""Every command and patch asks, and it asks this client."""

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


def argv(launch: Launch) -> list[str]:
    return [launch.executable, "app-server", *(f"--config={each}" for each in _OVERRIDES)]


def instructions(launch: Launch, settings: Settings) -> str:
    parts = [settings.developer_instructions, launch.instructions]
    if not launch.trust_project:
        parts.append(project_doc(launch.cwd))
    if launch.output and launch.output.strict_schema is None:
        from turnkit.core.value import to_json

        parts.append(f"Your final answer is only JSON that fits {to_json(launch.output.schema)}")
    return "\n\n".join(filter(None, parts))


def dynamic_tools(launch: Launch) -> list[dict[str, Any]]:
    return [
        {"type": "function", "name": t.name, "description": t.description, "inputSchema": t.schema}
        for t in launch.tools
    ]


def thread_params(launch: Launch, settings: Settings, told: str) -> dict[str, Any]:
    """For starting, resuming and forking alike."""
    # Codex writes trust into the user's config.toml for a folder that has no verdict.
    trust = {"trust_level": "trusted" if launch.trust_project else "untrusted"}
    here = Path(launch.cwd)
    folders = {here, *here.parents, here.resolve(), *here.resolve().parents}
    servers = {name: _asking(own) for name, own in (settings.mcp_servers or {}).items()}
    servers |= {name: _server(given) for name, given in launch.mcp_servers.items()}
    return {
        **GATED,
        # Inside Codex's sandbox, an accepted command that fails is run again outside it.
        "sandbox": "danger-full-access",
        "cwd": launch.cwd,
        "model": launch.model,
        "developerInstructions": told or None,
        "config": {"projects": dict.fromkeys(map(str, folders), trust), "mcp_servers": servers},
    }


def _asking(server: dict[str, Any]) -> dict[str, Any]:
    tools = {name: {"approval_mode": "prompt"} for name in server.get("tools") or ()}
    return {"default_tools_approval_mode": "prompt", "tools": tools}


def _server(server: McpServer) -> dict[str, Any]:
    # Codex would otherwise begin the turn without the tools of a server that is slow to start.
    common = {**_asking({}), "required": True}
    if server.url:
        return {**common, "url": server.url, "http_headers": server.headers}
    return {**common, "command": server.command, "args": server.args, "env": server.env}
