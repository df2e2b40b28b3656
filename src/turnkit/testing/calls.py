"""Turns an action into calls of whichever tools a request offers."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import assert_never

import msgspec

from turnkit.core.value import to_json
from turnkit.testing.actions import (
    Ask,
    Delegate,
    Edit,
    Output,
    Plan,
    Read,
    Say,
    Shell,
    ToolAction,
    Use,
    Write,
)
from turnkit.testing.reply import Call, new_id
from turnkit.testing.request import Json, Refusal, Request, Tool

_CWD = re.compile(r"<cwd>(.+?)</cwd>|(?:Primary working|Working) directory: (.+)")
"""Where each CLI tells the model its folder."""


def calls_for(action: ToolAction, request: Request) -> list[Call] | None:
    """The calls that do `action`, or None if no tool on offer does it."""
    offered = {tool.name: tool for tool in request.offered}
    code_mode = request.wire == "responses" and offered.keys() >= {"exec", "wait"}
    if isinstance(action, Use):
        tool = _named(action.name, offered)
        if tool is None and code_mode:
            suffix = to_json(f"__{action.name}")
            name = (
                f"ALL_TOOLS.map(tool => tool.name).find(name => `__${{name}}`.endsWith({suffix}))"
            )
            return [_through_exec(name, action.arguments)]
        return [Call(tool.name, action.arguments, tool.namespace)] if tool else None
    if isinstance(action, Output):
        tool = _named("StructuredOutput", offered) or _named("final_output", offered)
        if tool is None:
            return None
        value = _shaped(action.value, tool.parameters)
        return [Call(tool.name, value if isinstance(value, dict) else {"value": value})]
    if isinstance(action, Plan) and "TaskCreate" in offered:  # Claude Code adds one item a call.
        return [Call("TaskCreate", {"subject": s, "description": s}) for s in action.steps]
    for name, arguments in _spellings(action, request):
        if (tool := offered.get(name)) and _fits(arguments, tool):
            return [Call(name, arguments, tool.namespace)]
        if code_mode and name in ("exec_command", "apply_patch", "update_plan"):
            return [_through_exec(to_json(name), arguments)]
    return None


def without_tool(action: ToolAction, request: Request) -> Say | Call:
    """What the model does when no tool on offer fits."""
    if isinstance(action, Use):
        return Call(action.name, action.arguments)  # As a confused model would.
    if isinstance(action, Output):
        return Say(to_json(_shaped(action.value, _response_schema(request.body))))
    offered = ", ".join(request.tools) or "none"
    raise Refusal(f"no tool can do {type(action).__name__}; the request offers: {offered}")


def _through_exec(name: str, arguments: object) -> Call:
    """Codex's newer models call most tools from JavaScript. `name` is an expression."""
    return Call("exec", f"text(await tools[{name}]({to_json(arguments)}))")


def _named(name: str, offered: dict[str, Tool]) -> Tool | None:
    # Codex has namespaces instead of `SERVER_` prefixes, and its own `view_image` is no `image`.
    prefixes = (
        ("", "mcp__.+__") if offered.keys() & {"exec_command", "exec"} else ("", "mcp__.+__", ".+_")
    )
    for prefix in prefixes:
        for tool in offered.values():
            if re.fullmatch(prefix + re.escape(name), tool.name):
                return tool
    return None


def _fits(arguments: dict[str, object] | str, tool: Tool) -> bool:
    """Agents share tool names, so the parameters tell them apart."""
    known = (tool.parameters or {}).get("properties")
    return not known or isinstance(arguments, str) or arguments.keys() <= known.keys()


def _shaped(value: object, schema: Json | None) -> object:
    """`value` as plain JSON, inside `{"value": ...}` if that is what the schema asks for."""
    plain = msgspec.json.decode(to_json(value))
    wanted = list((schema or {}).get("properties", ())) == ["value"]
    wrapped = isinstance(plain, dict) and list(plain) == ["value"]
    return {"value": plain} if wanted and not wrapped else plain


def _response_schema(body: Json) -> Json | None:
    for setting, key in (
        ("text", "format"),
        ("output_config", "format"),
        ("response_format", "json_schema"),
    ):
        if form := (body.get(setting) or {}).get(key):
            return dict(form.get("schema") or {})
    return None


def _spellings(
    action: Shell | Read | Write | Edit | Ask | Plan | Delegate, request: Request
) -> Iterator[tuple[str, dict[str, object] | str]]:
    """The action as the embedded agent, Claude Code, OpenCode and Codex each spell it."""
    match action:
        case Shell(command, description):
            yield "shell", {"command": command}
            yield "Bash", {"command": command, "description": description}
            yield "bash", {"command": command}
            yield "exec_command", {"cmd": command}
        case Read(path):
            yield "read", {"path": str(path)}
            file = str(_cwd(request) / path)
            yield "Read", {"file_path": file}
            yield "read", {"filePath": file}
            yield "exec_command", {"cmd": shlex.join(["cat", str(path)])}
        case Write(path, content):
            yield "write", {"path": str(path), "content": content}
            file = str(_cwd(request) / path)
            yield "Write", {"file_path": file, "content": content}
            yield "write", {"filePath": file, "content": content}
            yield "apply_patch", _patch(f"Add File: {path}\n{_marked('+', content)}")
        case Edit(path, old, new):
            yield "edit", {"path": str(path), "old": old, "new": new}
            file = str(_cwd(request) / path)
            yield "Edit", {"file_path": file, "old_string": old, "new_string": new}
            yield "edit", {"filePath": file, "oldString": old, "newString": new}
            yield "apply_patch", _patch(f"Update File: {path}\n@@\n{_hunk(Path(file), old, new)}")
        case Ask(question=question, options=options):
            yield "ask_user", {"question": question, "options": options}
            choices = [{"label": option, "description": option} for option in options]
            asked = {"question": question, "header": "Question", "options": choices}
            yield "AskUserQuestion", {"questions": [{**asked, "multiSelect": False}]}
            yield "question", {"questions": [asked]}
            yield "request_user_input", {"questions": [{**asked, "id": "question"}]}
        case Plan(steps=steps):
            todos = [{"content": step, "status": "pending"} for step in steps]
            yield "TodoWrite", {"todos": [{**t, "activeForm": t["content"]} for t in todos]}
            yield "todowrite", {"todos": [{**todo, "priority": "medium"} for todo in todos]}
            yield "update_plan", {"plan": [{"step": step, "status": "pending"} for step in steps]}
        case Delegate(prompt=prompt):
            task = {"description": "Delegated task", "prompt": prompt}
            general: Json = {**task, "subagent_type": "general-purpose"}
            yield "Agent", {**general, "run_in_background": False}
            yield "Agent", general
            yield "task", {**task, "subagent_type": "general"}
            named = {"task_name": new_id("task_"), "fork_turns": "none"}
            yield "spawn_agent", {"message": prompt, **named}
            yield "spawn_agent", {"message": prompt}
        case _:
            assert_never(action)


def _cwd(request: Request) -> Path:
    told = (item.text for item in request.history if item.kind in ("system", "user"))
    found = [tagged or labelled for text in told for tagged, labelled in _CWD.findall(text)]
    return Path(found[-1] if found else "")


def _patch(change: str) -> str:
    return f"*** Begin Patch\n*** {change}*** End Patch\n"


def _marked(sign: str, text: str) -> str:
    return "".join(f"{sign}{line}\n" for line in text.removesuffix("\n").split("\n") if text)


def _hunk(file: Path, old: str, new: str) -> str:
    """A patch replaces whole lines, so take the rest of those that `old` touches from the file."""
    try:
        before, found, after = file.read_text("utf-8", "replace").partition(old)
    except OSError:
        found = ""
    if found:
        head = before.rpartition("\n")[2]
        whole = old.endswith("\n") and (head + new).endswith("\n")
        tail = "" if whole else "".join(after.partition("\n")[:2])
        old, new = head + old + tail, head + new + tail
    return _marked("-", old) + _marked("+", new)
