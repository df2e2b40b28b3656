"""Codex's items as calls and results, and turnkit's content as Codex's."""

import os
import shlex
from base64 import b64encode
from typing import Any

import msgspec

from turnkit.core.calls import Call, unified_diff
from turnkit.core.messages import Image, Message
from turnkit.runtime.driver import Launch
from turnkit.runtime.drivers.codex.frames import Change, Item, McpResult
from turnkit.tape.records import Finished
from turnkit.turn.tools import ToolOutput

_SHELLS = ("bash", "zsh", "sh", "dash")
_SYSTEM_FOLDERS = (
    "/bin",
    "/usr/bin",
    "/usr/local/bin",
    "/opt/homebrew/bin",
    "/run/current-system/sw/bin",
)


def shell_call(id: str, wrapped: str, cwd: str | None, launch: Launch, parent: str | None) -> Call:
    line = _unwrapped(wrapped, launch)
    if cwd and os.path.realpath(cwd) == os.path.realpath(launch.cwd):
        cwd = None
    input = {"cmd": line, "workdir": cwd} if cwd else {"cmd": line}
    return Call(id, "exec_command", "shell", input, command=line, cwd=cwd, parent=parent)


def _unwrapped(wrapped: str, launch: Launch) -> str:
    """The line inside `bash -lc`. The model can name the shell, and any file can be a `bash`."""
    try:
        shell, flag, line = shlex.split(wrapped)
    except ValueError:
        return wrapped
    folder, name = os.path.split(shell)
    known = folder in _SYSTEM_FOLDERS or shell == launch.env.get("SHELL")
    return line if known and name in _SHELLS and flag in ("-c", "-lc") else wrapped


def edit_call(item: Item, parent: str | None) -> Call:
    changes = sorted(item.changes, key=lambda change: change.path)
    paths = tuple(path for each in changes for path in (each.path, each.kind.move_path) if path)
    input, diff = {"changes": msgspec.to_builtins(changes)}, "".join(map(_diff, changes))
    return Call(item.id, "apply_patch", "edit", input, paths=paths, diff=diff, parent=parent)


def _diff(change: Change) -> str:
    path, target = change.path, change.kind.move_path
    match change.kind.type:
        case "add":
            return unified_diff(path, "", change.diff)
        case "delete":
            return unified_diff(path, change.diff, "")
    return f"--- {path}\n+++ {target or path}\n{change.hunks}"


def mcp_call(item: Item, parent: str | None) -> Call:
    name = f"mcp__{item.server}__{item.tool}"
    return Call(item.id, name, input=arguments(item.arguments), parent=parent)


def delegate_call(item: Item, parent: str | None) -> Call:
    # Newer models encrypt the task, which leaves only its name.
    input = {"prompt": item.prompt} if item.prompt else {"task": item.agent_path}
    return Call(item.id, "spawn_agent", "delegate", input, parent=parent, standing="bookkeeping")


def arguments(given: object) -> dict[str, Any]:
    return given if isinstance(given, dict) else {}


def finished(call_id: str, item: Item) -> Finished:
    output = item.aggregated_output or ""
    if item.error:
        output = item.error.message
    elif isinstance(item.result, McpResult):
        output = "\n".join(part.text for part in item.result.content if part.text)
    succeeded = item.status == "completed" and not item.exit_code
    return Finished(call_id, "completed" if succeeded else "failed", output)


def user_input(message: Message) -> list[dict[str, str]]:
    text = [{"type": "text", "text": message.text}] if message.text else []
    images = (part for part in message.attachments if isinstance(part, Image))
    return text + [{"type": "image", "url": _data_url(image)} for image in images]


def tool_content(output: ToolOutput) -> list[dict[str, str]]:
    return [{"type": "inputText", "text": output.text}] + [
        {"type": "inputImage", "imageUrl": _data_url(part)}
        if isinstance(part, Image)
        else {"type": "inputText", "text": f"[{part.name} is left out: Codex takes no files]"}
        for part in output.attachments
    ]


def _data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{b64encode(image.data).decode()}"
