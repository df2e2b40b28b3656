"""Entries and requests as the page shows them: cut to size, without attachments or settings."""

import os
from typing import Any

import msgspec

import turnkit as tk
from turnkit.app.console.markdown import tree
from turnkit.app.display.lines import subject
from turnkit.core.interactions import Request
from turnkit.process.managed.log import plain
from turnkit.tape import records as r

MAX_SHOWN = 12_000
"""Characters of each text that are sent before someone asks for all of it."""
MAX_WHOLE = 2_000_000
"""Characters of each text that are sent when someone does."""
MAX_SUBJECT = 200
"""Characters in the one line that stands for a call."""

Row = dict[str, Any]


class _Trim:
    """Cuts the texts of one row, and remembers whether any lost something."""

    def __init__(self, whole: bool) -> None:
        self.whole, self._limit = whole, MAX_WHOLE if whole else MAX_SHOWN
        self.cut = False

    def __call__(self, text: str | None) -> str:
        self.cut |= len(text := text or "") > self._limit
        return text[: self._limit]


def folder(path: str | None) -> str | None:
    home = os.path.expanduser("~/")
    return "~/" + path.removeprefix(home) if path and path.startswith(home) else path


def _call(call: tk.Call, cwd: str, trim: _Trim) -> Row:
    cwd = call.cwd or cwd
    paths = (path.removeprefix(f"{cwd}/") if cwd else path for path in call.paths)
    header = "--- {0}\n+++ {0}\n".format(*call.paths) if len(call.paths) == 1 else ""
    return {
        "id": call.id,
        "name": call.name,
        "kind": call.kind,
        "parent": call.parent,
        "cwd": folder(call.cwd),
        "subject": subject(call, cwd)[:MAX_SUBJECT],
        "command": trim(call.command),
        "paths": trim("\n".join(paths)),
        "url": trim(call.url),
        "diff": trim(call.diff and call.diff.removeprefix(header)),
        "input": trim(msgspec.json.format(tk.to_json(call.input))) if call.input else "",
    }


def request_row(request: Request, cwd: str, whole: bool = False) -> Row:
    trim = _Trim(whole)
    row: Row = {"id": request.id, "tape": request.tape, "expires": request.expires}
    if isinstance(request, tk.ApprovalRequest):
        row |= {"call": _call(request.call, cwd, trim), "reason": request.reason}
    else:
        row |= {"questions": request.questions}
    return row | {"cut": trim.cut}


def entry_row(entry: tk.Entry, cwd: str, whole: bool = False) -> Row | None:
    """None for an entry that says nothing to a person. Paths within `cwd` become relative."""
    trim = _Trim(whole)
    if (fields := _fields(entry.record(), cwd, trim)) is None:
        return None
    common = {"id": entry.id, "kind": entry.kind, "turn": entry.turn_id}
    return fields | common | {"time": entry.micros // 1000, "cut": trim.cut}


def _fields(record: r.Record | None, cwd: str, trim: _Trim) -> Row | None:
    match record:
        case r.Started():
            return {"agent": record.agent, "resumed": record.resumed}
        case tk.Message(role="user"):
            files = [a.name if isinstance(a, tk.File) else a.media_type for a in record.attachments]
            text = trim(record.text)
            return {"role": "user", "text": text, "files": files, "parent": record.parent}
        case tk.Message(role="assistant") if record.text or record.reasoning:
            body = tree(trim(record.text))
            return {"body": body, "reasoning": trim(record.reasoning), "parent": record.parent}
        case r.Called():
            return {"call": _call(record.call, cwd, trim), "key": record.key}
        case r.Finished():
            return {
                "call_id": record.call_id,
                "call": record.call and _call(record.call, cwd, trim),
                "status": record.status,
                "output": plain(trim(record.output)),
            }
        case r.Asked():
            return {"request": request_row(record.request, cwd, trim.whole)}
        case r.Decided():
            return {"request_id": record.request_id, "decision": record.decision, "by": record.by}
        case r.Control():
            return {"action": record.action, "text": trim(record.text)}
        case r.Noted():
            return {"event": record.event}
        case r.Anchor():
            return {"name": record.name, "summary": trim(record.summary)}
        case r.Forked():
            return {"source": record.source}
        case r.Ended(result):
            error = trim(result.error.message if result.error else None)
            return {"status": result.status, "error": error, "usage": result.usage}
    return None
