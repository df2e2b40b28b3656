"""Starts `opencode serve`, and has it load the plugin."""

import asyncio
import os
import socket
from base64 import b64encode
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from turnkit.core.errors import Crashed, ProtocolError
from turnkit.core.value import encode, to_json
from turnkit.process import Child
from turnkit.runtime.driver import Command, Launch
from turnkit.runtime.drivers.opencode import calls, faults, settings
from turnkit.runtime.session import START_TIMEOUT
from turnkit.turn.guidance import guidance
from turnkit.turn.mcp import McpServer

MAX_REPLY = 64 * 1024
"""The bytes that are read of the reply to the request that loads the plugin."""

_HOST = "127.0.0.1"
_SWITCHED_OFF = {
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS": "0",  # They would outlive the turn.
    "OPENCODE_EXPERIMENTAL_CODE_MODE": "0",  # It calls tools from a script.
    "OPENCODE_EXPERIMENTAL_PLAN_MODE": "0",  # It changes the agent, and prompts by itself.
    "OPENCODE_EXPERIMENTAL_WORKSPACES": "0",  # They move a session to another folder.
}
_USER_CODE = ("plugin", "plugins", "tool", "tools", "package.json")
_OUTPUT_TOOL = "Give your final answer. Call this once, when all other work is done."
_OUTPUT_RULE = f"Give your final answer by calling the {calls.OUTPUT} tool, not as text."


class Server:
    def __init__(self, launch: Launch, scratch: str, *, replays: bool) -> None:
        self._cwd, self._port = launch.cwd, _free_port()
        password = os.urandom(24).hex()
        self._authorization = "Basic " + b64encode(f"opencode:{password}".encode()).decode()

        plugin = Path(scratch, "plugin.js")
        plugin.write_bytes(Path(__file__).with_name(plugin.name).read_bytes())
        config = settings.inline_config(launch.env)
        config["plugin"].append(plugin.as_uri())  # The last, so it sees what other hooks changed.
        passing = {
            "OPENCODE_CONFIG_CONTENT": to_json(config),
            "OPENCODE_SERVER_USERNAME": "opencode",
            "OPENCODE_SERVER_PASSWORD": password,
            **_npm_variables(launch),
        }
        own = _plugin_settings(launch, scratch) | {
            "replays": replays,
            "authorization": self._authorization,
            "restore": {name: launch.env.get(name) for name in passing},
        }
        self._settings = plugin.with_name("settings.json")
        self._settings.touch(0o600)
        self._settings.write_bytes(encode(own))

        env = launch.env | passing | _SWITCHED_OFF | _no_proxy(launch.env)
        if not launch.trust_project:
            env["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
        argv = [launch.executable, "serve", "--hostname", _HOST, "--port", str(self._port)]
        self.command = Command(argv, env, launch.cwd, (self._port,))

    async def attach(self, child: Child) -> None:
        """Return once the plugin listens, or the process has gone: the runtime then says why."""
        try:
            async with asyncio.timeout(START_TIMEOUT):
                if not await self._listening(child):
                    return
                reply = await self._first_request()
        except TimeoutError:
            raise ProtocolError(f"opencode did not start in {START_TIMEOUT:g} s") from None
        if reply and self._settings.exists():
            raise _refusal(reply)

    async def _listening(self, child: Child) -> bool:
        address = f"http://{_HOST}:{self._port}".encode()
        while lines := await child.read_lines():
            if any(address in line for line in lines):
                return True
        return False

    async def _first_request(self) -> bytes:
        """OpenCode loads its plugins at the first request that names a folder."""
        reply = b""
        with suppress(ConnectionError):
            reader, writer = await asyncio.open_connection(_HOST, self._port)
            with closing(writer):
                writer.write(
                    f"GET /path?directory={quote(os.fsencode(self._cwd))} HTTP/1.0\r\n"
                    f"Host: {_HOST}\r\nAuthorization: {self._authorization}\r\n\r\n".encode()
                )
                reply = await reader.read(MAX_REPLY)
        return reply


def _refusal(reply: bytes) -> Exception:
    head, _, body = reply.partition(b"\r\n\r\n")
    if head.split()[1:2] == [b"200"]:
        return ProtocolError(
            "opencode did not load turnkit's gate, so it was sent no prompt: "
            "unset OPENCODE_PURE, or install the tested version"
        )
    with suppress(ValueError, LookupError, TypeError):
        error = msgspec.json.decode(body)
        if error["name"].startswith("Config"):
            return faults.bad_config(str(error["data"]["path"]))
    return Crashed(f"opencode could not open its folder: {faults.quoted(head.decode('latin-1'))}")


def _free_port() -> int:
    """OpenCode takes `--port 0` to mean 4096, where the user's own server may want to be."""
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        return int(probe.getsockname()[1])


def _no_proxy(env: dict[str, str]) -> dict[str, str]:
    """The plugin's requests carry prompts and the password, and must not go to a proxy."""
    if not any(name.upper() in ("HTTP_PROXY", "ALL_PROXY") for name in env):
        return {}
    hosts = env.get("no_proxy") or env.get("NO_PROXY")
    hosts = hosts if hosts == "*" else ",".join(filter(None, (hosts, _HOST)))
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def _npm_variables(launch: Launch) -> dict[str, str]:
    """Before it loads any plugin, OpenCode installs a package into each of its config folders.

    turnkit's plugin does not need it. Unless other code may, the install is made to fail at once.
    """
    variables = {"npm_config_fetch_retries": "0", "npm_config_fetch_timeout": "20000"}
    found: set[str] = set()
    for folder in filter(os.path.isdir, settings.folders(launch.env)):
        found.update(os.listdir(folder))
    if not launch.trust_project and found.isdisjoint(_USER_CODE):
        variables["npm_config_@opencode-ai:registry"] = "none://turnkit/"
    return variables


def _plugin_settings(launch: Launch, scratch: str) -> dict[str, Any]:
    tools = {
        calls.HOSTED + tool.name: {"description": tool.description, "schema": tool.schema}
        for tool in launch.tools
    }
    instructions = [launch.instructions]
    if launch.output:  # OpenCode's own `format` leaves a session that cannot be listed or forked.
        tools[calls.OUTPUT] = {"description": _OUTPUT_TOOL, "schema": launch.output.schema}
        instructions.append(_OUTPUT_RULE)
    config = {"snapshot": False}  # It copies the work tree at every step, for an undo command.
    if not launch.trust_project:  # Both run the repository's own programs and config files.
        config |= {"formatter": False, "lsp": False}
    return {
        "config": config,
        "tools": tools,
        "instructions": "\n\n".join(filter(None, instructions)),
        "instruction_files": [] if launch.trust_project else [_guidance_file(launch, scratch)],
        "mcp": {name: _mcp_config(server) for name, server in launch.mcp_servers.items()},
    }


def _guidance_file(launch: Launch, scratch: str) -> str:
    """Switching off the project's config drops its instructions too. A file reaches subagents."""
    found = guidance(launch.cwd, ("AGENTS.md", "CLAUDE.md", "CONTEXT.md"), first_only=True)
    (file := Path(scratch, "guidance.md")).write_text("\n\n".join(found), "utf-8")
    return str(file)


def _mcp_config(server: McpServer) -> dict[str, object]:
    if server.url:
        return {"type": "remote", "url": server.url, "headers": server.headers, "oauth": False}
    return {"type": "local", "command": [server.command, *server.args], "environment": server.env}
