"""Claude Code's tools in provider-neutral terms."""

import os
import re
from typing import Any

import msgspec

from turnkit.core.calls import Call, unified_diff
from turnkit.core.events import PlanStep, PlanUpdated
from turnkit.core.interactions import Question
from turnkit.runtime.drivers.claude.frames import Json

_BOOKKEEPING = ("TodoWrite", "ToolSearch", "StructuredOutput")
_GLOB = re.compile(r"(?:\{[^\s{}]*\}|[^\s,])+")
"""Grep takes several globs, set apart by spaces or by commas outside braces."""


def describe(
    id: str, name: str, cwd: str | None, parent: str | None, input: Json, saved: str | None = None
) -> Call:
    """Raises `LookupError` or `TypeError` if `input` does not fit the tool.

    `saved` is the folder in which the CLI keeps this conversation's long results for the model.
    """

    def text(key: str, default: str | None = None) -> str:
        value = input[key] if default is None else input.get(key) or default
        if not isinstance(value, str):
            raise TypeError(f"{key} is not a string")
        return value

    def edit(path: str, old: str, new: str, how: str = "") -> Json:
        return {"kind": "edit", "paths": (path,), "diff": how + unified_diff(path, old, new)}

    facts: dict[str, Any] = {}
    match name:
        case "Bash":
            facts = {"kind": "shell", "command": text("command")}
        case "Read":
            facts = {"kind": "read", "paths": (text("file_path"),)}
            if os.path.dirname(text("file_path")) == saved:
                facts["standing"] = "bookkeeping"
        case "Glob":
            facts = {"kind": "search", "paths": (os.path.join(text("path", "."), text("pattern")),)}
        case "Grep":
            folder = text("path", ".")
            globs = [os.path.join(folder, glob) for glob in _GLOB.findall(text("glob", ""))]
            facts = {"kind": "search", "paths": (folder, *globs)}
        case "Write":
            facts = edit(text("file_path"), "", text("content"))
        case "Edit":
            # The diff identifies the effect, so a grant for one place must not cover them all.
            how = "Every occurrence:\n" if input.get("replace_all") else ""
            facts = edit(text("file_path"), text("old_string"), text("new_string"), how)
        case "NotebookEdit":
            how = f"Cell {text('cell_id', '')!r}, {text('edit_mode', 'replace')}:\n"
            facts = edit(text("notebook_path"), "", text("new_source", ""), how)
        case "WebFetch":
            facts = {"kind": "fetch", "url": text("url")}
        case "WebSearch":
            facts = {"kind": "fetch"}
        case "Agent":
            facts = {"kind": "delegate", "standing": "bookkeeping"}
        case "Skill":  # It may start a subagent, and bring hooks of its own.
            facts = {"kind": "delegate"}
        case _ if name in _BOOKKEEPING:
            facts = {"standing": "bookkeeping"}
    return Call(id, name, input=input, cwd=cwd, parent=parent, **facts)


def plan_of(call: Call) -> PlanUpdated:
    steps = [{"text": todo["content"], "status": todo["status"]} for todo in call.input["todos"]]
    return PlanUpdated(msgspec.convert(steps, tuple[PlanStep, ...]), call.parent)


def questions_of(input: Json) -> tuple[Question, ...]:
    return tuple(
        Question(
            msgspec.convert(asked["question"], str),
            tuple(msgspec.convert(option["label"], str) for option in asked.get("options", ())),
            bool(asked.get("multiSelect")),
        )
        for asked in input["questions"]
    )
