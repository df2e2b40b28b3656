"""A tape's entries as text for a person."""

import time
from functools import lru_cache

import turnkit as tk
from turnkit.app.display.lines import subject, title, usage_text
from turnkit.app.display.text import bold, dim, one_line, safe, verb
from turnkit.tape import records as r

MAX_RESULT_LINES = 10
"""The lines of a tool's result that are shown unless all are asked for."""
MAX_RESULT_CHARACTERS = 2_000
"""The same, for a result with long lines."""

_LABEL_WIDTH = 12


def entry_lines(entry: tk.Entry, *, full: bool) -> list[str]:
    label, text = describe(entry)
    shown = text
    if entry.kind == r.KINDS[r.Finished] and not full:
        shown = "\n".join(text[:MAX_RESULT_CHARACTERS].split("\n")[:MAX_RESULT_LINES])
    first, *rest = safe(shown).split("\n")
    if cut := len(text) - len(shown):
        rest.append(dim(f"… {cut:,} more characters (--full shows them)"))
    margin = f"{entry.id:>5} {_clock(entry.micros // 1_000_000)} "
    indent = " " * (len(margin) + _LABEL_WIDTH + 1)
    head = f"{dim(margin)}{_label(label)} {first}"
    return [head, *(line and indent + line for line in rest)]


@lru_cache(1)
def _clock(seconds: int) -> str:
    return time.strftime("%H:%M:%S", time.localtime(seconds))


@lru_cache(64)
def _label(label: str) -> str:
    return bold(one_line(label).ljust(_LABEL_WIDTH))


def describe(entry: tk.Entry) -> tuple[str, str]:
    """A word for an entry, and its text, which is not yet safe."""
    match record := entry.record():
        case r.Started(resumed=True):
            text = f"{record.agent} resumes"
        case r.Started():
            text = f"{record.agent} in {record.settings.get('cwd')}, {entry.date.astimezone():%F}"
        case tk.Message():
            calls = ", ".join(use.name for use in record.calls)
            return record.role, record.text.strip() or (calls and f"(calls {calls})")
        case r.Called(call):
            text = _call(call)
        case r.Finished():
            unstarted = f" {_call(record.call)}" if record.call else ""
            text = f"{record.status}{unstarted}\n{record.output}".rstrip()
        case r.Asked(tk.ApprovalRequest() as request):
            text = f"{request.id} {_call(request.call)}"
        case r.Asked(tk.QuestionRequest() as request):
            text = f"{request.id} " + "\n".join(question.text for question in request.questions)
        case r.Decided(_, decision, by):
            text = f"{verb(decision).lower()} by {by}"
            if not isinstance(decision, tk.Allow):
                said = decision.each if isinstance(decision, tk.Answer) else [decision.reason]
                text += ": " + "\n".join(said)
        case r.Spent(usage):
            text = usage_text(usage)
        case r.Handle():
            text = f"{record.provider} {record.id}"
        case r.Noted(tk.Notice() as notice):
            text = notice.text
        case r.Anchor():
            text = f"{record.name}\n{record.summary}".rstrip()
        case r.Forked(source):
            text = "imported" if source is None else f"from {source}"
        case r.Ended(result):
            text = result.status + (f": {result.error.message}" if result.error else "")
        case _:
            text = entry.payload_json.decode(errors="replace")
    return entry.kind, text


def _call(call: tk.Call) -> str:
    return f"{title(call)} {subject(call, '')}"
