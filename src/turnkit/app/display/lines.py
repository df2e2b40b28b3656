"""Calls, requests, plans and usage as lines for a person."""

import json
import os

import turnkit as tk
from turnkit.app.display.text import bold, cyan, dim, green, one_line, red, safe, yellow
from turnkit.core.interactions import Question, Request

MAX_DIFF_LINES = 40
"""The lines shown of an edit that ran. A request for approval shows them all."""

_MARKS = {
    "running": cyan("▸"),
    "completed": green("✓"),
    "failed": red("✗"),
    "denied": yellow("⊘"),
    "interrupted": yellow("■"),
}
_STEPS = {"pending": "○", "in_progress": cyan("◐"), "completed": green("●")}
_DIFF_STYLES = {"+": green, "-": red, "@": cyan}


def title(call: tk.Call | tk.ToolCall) -> str:
    """The same word for a kind of call, whichever agent makes it."""
    return one_line(call.name if call.kind == "other" else call.kind, 60)


def subject(call: tk.Call | tk.ToolCall, cwd: str) -> str:
    """What a call acts on. The text is not yet safe."""
    if call.command is not None:
        return call.command
    if call.kind == "search" and isinstance(pattern := call.input.get("pattern"), str):
        # Not `paths`, which repeat a glob's pattern and hold what only the policy needs.
        places = (_short(call.input.get(key) or "", cwd) for key in ("path", "glob", "include"))
        where = " ".join(place for place in places if place not in ("", "."))
        return f"{pattern} in {where}" if where else pattern
    paths = ", ".join(_short(path, cwd) for path in call.paths)
    texts = (value for value in call.input.values() if isinstance(value, str))
    return call.url or paths or next(texts, "")


def _short(path: object, cwd: str) -> str:
    return "." if cwd and path == cwd else str(path).removeprefix(os.path.join(cwd, ""))


def call_line(call: tk.ToolCall, cwd: str, width: int) -> str:
    name = title(call)
    status = "" if call.status in ("running", "completed") else f" ({call.status})"
    what = subject(call, cwd).strip().replace("\n", " ↵ ")
    what = one_line(what, max(width - len(name) - len(status) - 3, 20))
    return f"{_MARKS[call.status]} {bold(name)} {what}".rstrip() + (status and dim(status))


def diff_lines(diff: str, limit: int | None = None) -> list[str]:
    lines = safe(diff).removesuffix("\n").split("\n")
    if limit is not None:  # The call's own line names the file.
        lines = lines[next((i for i, line in enumerate(lines) if line.startswith("@@")), 0) :]
        lines = [line for line in lines if not line.startswith("\\")]  # "No newline at end".
    shown = [_DIFF_STYLES.get(line[:1], dim)(line) for line in lines[:limit]]
    if left := len(lines) - len(shown):
        shown.append(dim(f"… {left:,} more lines"))
    return shown


def request_lines(request: Request, cwd: str) -> list[str]:
    """All that a person needs to decide, with nothing cut."""
    if isinstance(request, tk.QuestionRequest):
        return [line for question in request.questions for line in question_lines(question)]
    call = request.call
    if call.command is not None:
        body = safe(call.command).split("\n")
    elif call.diff:
        body = [*safe(subject(call, cwd)).split("\n"), *diff_lines(call.diff)]
    else:
        body = safe(json.dumps(call.input, indent=2, ensure_ascii=False)).split("\n")
    if call.cwd not in (None, cwd):
        body.append(dim(f"in {one_line(call.cwd or '')}"))
    heading = f"{yellow('?')} {bold(title(call))} needs approval: {one_line(request.reason)}"
    return [heading, *(f"{yellow('│')} {line}" for line in body)]


def question_lines(question: Question) -> list[str]:
    options = enumerate(question.options, 1)
    return [
        f"{yellow('?')} {bold(safe(question.text))}",
        *(f"{yellow('│')} {number}. {one_line(option)}" for number, option in options),
    ]


def plan_lines(plan: tk.PlanUpdated, width: int) -> list[str]:
    return [f"{_STEPS[step.status]} {one_line(step.text, width - 2)}" for step in plan.steps]


def usage_text(usage: tk.Usage) -> str:
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    cost = "" if usage.cost is None else f" · ${usage.cost:.{2 if usage.cost >= 1 else 4}f}"
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out{cost}"
