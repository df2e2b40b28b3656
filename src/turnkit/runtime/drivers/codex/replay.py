"""Runs a parked call, which Codex itself never offers again."""

import re
import shlex
from base64 import b64decode, b64encode
from collections.abc import Callable, Generator
from os.path import dirname
from typing import Any

import msgspec

from turnkit.core.calls import Call
from turnkit.runtime.driver import Actions
from turnkit.runtime.drivers.codex.frames import Change
from turnkit.runtime.drivers.codex.rpc import Requests

_Steps = Generator[tuple[str, dict[str, Any]], Any, None]
_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? .*\n", re.MULTILINE)
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_MARKED = re.compile(rb"^([-+ ])(.*)(?:\n\\.*|(\n))", re.MULTILINE)


def shell_line(call: Call) -> str:
    enter = f"cd {shlex.quote(call.cwd)} || exit\n" if call.cwd else ""
    return f"{enter}{call.command}"


def edit(call: Call, requests: Requests, then: Callable[[str | None], Actions]) -> Actions:
    """Make the change through Codex's own file requests. `then` gets the fault, if any."""
    steps = _steps(msgspec.convert(call.input["changes"], list[Change]))

    def advance(result: object) -> Actions:
        try:
            method, params = steps.send(result)
        except StopIteration:
            return then(None)
        except ValueError as error:
            return then(str(error))
        return (requests.call(method, params, object, advance, then),)

    return advance(None)


def _steps(changes: list[Change]) -> _Steps:
    """Nothing is written until every change is known to fit."""
    written: dict[str, bytes] = {}
    for change in changes:
        if change.kind.type == "add":
            written[change.path] = change.diff.encode()
            continue
        old = b64decode((yield "fs/readFile", {"path": change.path})["dataBase64"])
        if change.kind.type == "update":
            written[change.kind.move_path or change.path] = patched(old, change.hunks.encode())
        elif old != change.diff.encode():
            raise ValueError("The file has changed since its deletion was asked for.")
    for path, data in written.items():
        yield "fs/createDirectory", {"path": dirname(path), "recursive": True}
        yield "fs/writeFile", {"path": path, "dataBase64": b64encode(data).decode()}
    for change in changes:
        if change.path not in written:
            yield "fs/remove", {"path": change.path, "recursive": False}


def patched(old: bytes, hunks: bytes) -> bytes:
    """Apply a unified diff exactly where it says, or raise `ValueError`."""
    lines, new, done = _LINE.findall(old), [], 0
    parts = _HUNK.split(hunks)[1:]
    for first, count, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        start = int(first) - (count != b"0")
        marked = [(mark, text + end) for mark, text, end in _MARKED.findall(body)]
        before = [line for mark, line in marked if mark != b"+"]
        if lines[start : start + len(before)] != before:
            raise ValueError("The file has changed since the edit was asked for.")
        new += lines[done:start] + [line for mark, line in marked if mark != b"-"]
        done = start + len(before)
    return b"".join(new + lines[done:])
