"""OpenCode's tools in provider-neutral terms."""

import os
import re
from base64 import b64decode
from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec

from turnkit.core.calls import Call, FinalStatus, unified_diff
from turnkit.core.events import PlanStep
from turnkit.core.interactions import Question
from turnkit.core.messages import Image
from turnkit.runtime.drivers.opencode.frames import ToolState
from turnkit.tape.records import Finished

HOSTED = "turnkit__"
"""The prefix of the program's own tools, which keeps them from replacing one of OpenCode's."""
OUTPUT = "StructuredOutput"

_BOOKKEEPING = ("todowrite", "invalid", OUTPUT)  # `invalid` only tells the model of its mistake.
_OWN = ("apply_patch", "list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource")
# Every line that can name a file. OpenCode trims a name as JavaScript does, which takes U+FEFF too.
_PATCHED = re.compile(r"\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)")
_JS_SPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_BASE64_URL = r"data:[^,]*;base64,(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?"


class Tools:
    def __init__(self, cwd: str, servers: Iterable[str] = ()) -> None:
        self._cwd = cwd
        self.saved: set[str] = set()
        """The files in which OpenCode has kept long results for the model."""
        self._servers = {re.sub(r"[^\w-]", "_", name, flags=re.A) + "_": name for name in servers}

    def describe(self, id: str, tool: str, parent: str | None, input: dict[str, Any]) -> Call:
        """Raises `ValueError` if the arguments do not fit the tool."""

        def text(name: str, default: str | None = None) -> str:
            value = default if input.get(name) is None else input[name]
            if not isinstance(value, str):
                raise ValueError(f"The argument {name!r} must be a string.")
            return value

        call = partial(Call, id, self._neutral_name(tool), input=input, parent=parent)
        match tool:
            case "bash":
                folder = os.path.normpath(os.path.join(self._cwd, text("workdir", "")))
                cwd = None if folder == self._cwd else folder
                return call(kind="shell", command=text("command"), cwd=cwd)
            case "read" if (path := text("filePath")) in self.saved:
                return call(kind="read", paths=(path,), standing="bookkeeping")
            case "read" | "lsp":
                return call(kind="read", paths=_readings(text("filePath")))
            case "glob":
                return call(kind="search", paths=_searched(text("path", ""), text("pattern")))
            case "grep":
                folder = text("path", "")
                target = os.path.realpath(os.path.join(self._cwd, folder))
                if os.path.isfile(target):  # OpenCode then searches the whole folder that holds it.
                    paths = (folder, *_searched(os.path.dirname(target), text("include", "")))
                    return call(kind="search", paths=paths)
                return call(kind="search", paths=_searched(folder, text("include", "")))
            case "write" | "edit":
                path = text("filePath")
                old = text("oldString") if tool == "edit" else ""
                diff = unified_diff(path, old, text("newString" if tool == "edit" else "content"))
                if input.get("replaceAll"):
                    diff += "\\ Every occurrence\n"
                return call(kind="edit", paths=_readings(path), diff=diff)
            case "apply_patch":
                patch = text("patchText")
                names = (name.strip(_JS_SPACE) for name in _PATCHED.findall(patch))
                paths = tuple(dict.fromkeys(path for name in names for path in _readings(name)))
                return call(kind="edit", paths=paths, diff=patch)
            case "webfetch":
                return call(kind="fetch", url=text("url"))
            case "websearch":
                return call(kind="fetch")
            case "task":
                # `task_id` opens any of the user's sessions, whoever started it.
                resumes = bool(input.get("task_id"))
                return call(kind="delegate", standing="judged" if resumes else "bookkeeping")
        return call(standing="bookkeeping" if tool in _BOOKKEEPING else "judged")

    def _neutral_name(self, tool: str) -> str:
        prefix = max((each for each in self._servers if tool.startswith(each)), key=len, default="")
        if not prefix or tool in _OWN:
            return tool
        return f"mcp__{self._servers[prefix]}__{tool.removeprefix(prefix)}"


def _readings(path: str) -> tuple[str, ...]:
    """Some of OpenCode's tools fold `link/..` away as text, and some follow the link."""
    return (path, os.path.normpath(path)) if ".." in path.split("/") else (path,)


def _searched(folder: str, glob: str) -> tuple[str, ...]:
    if folder and glob:
        return tuple(f"{each.rstrip('/')}/{glob}" for each in _readings(folder))
    return _readings(folder or glob or ".")


def finished(call: Call, state: ToolState) -> Finished:
    if state.status == "error":
        return Finished(call.id, "failed", state.error)
    failed = call.name == "invalid" or (call.kind == "shell" and state.metadata.get("exit") != 0)
    status: FinalStatus = "failed" if failed else "completed"
    images = tuple(
        Image(b64decode(each.url.partition(",")[2]), each.mime)
        for each in state.attachments
        if each.mime.startswith("image/") and re.fullmatch(_BASE64_URL, each.url)
    )
    return Finished(call.id, status, state.output, images)


class _Todo(msgspec.Struct):
    content: str
    status: str


class _Option(msgspec.Struct):
    label: str


class _Question(msgspec.Struct):
    question: str
    options: list[_Option] = []
    multiple: bool = False


def plan(input: dict[str, Any]) -> tuple[PlanStep, ...]:
    return tuple(
        PlanStep(todo.content, status)
        for todo in msgspec.convert(input.get("todos"), list[_Todo])
        for status in ("pending", "in_progress", "completed")
        if todo.status == status
    )


def questions(input: dict[str, Any]) -> tuple[Question, ...]:
    """Raises `ValueError` if the arguments do not fit."""
    return tuple(
        Question(each.question, tuple(option.label for option in each.options), each.multiple)
        for each in msgspec.convert(input.get("questions"), list[_Question])
    )
