"""The plugin that makes the embedded loop a coding agent."""

import asyncio
import base64
import json
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from turnkit.core.calls import Call, unified_diff
from turnkit.core.messages import Image
from turnkit.core.schema import ShapeError
from turnkit.plugins import files
from turnkit.policy.paths import SECRET_FILE
from turnkit.process import Child
from turnkit.process.variables import shell_argv
from turnkit.turn.context import Context
from turnkit.turn.guidance import guidance
from turnkit.turn.hooks import Hooks
from turnkit.turn.threads import in_thread
from turnkit.turn.tools import FunctionTool, Tool, ToolError

FILE_TIMEOUT = 60.0
"""Seconds for a read, an edit or a write."""

SEARCH_TIMEOUT = 30.0
"""Seconds before a search is killed."""

SHELL_TIMEOUT = 120.0
"""Seconds before a command is killed, unless the call says otherwise."""

MAX_SHELL_TIMEOUT = 1800.0
"""The most seconds that a call may ask for."""

MAX_SHELL_BYTES = 256 * 1024
"""How much of a command's output is kept: half from its start and half from its end."""

_Path = Annotated[str, "Absolute, or relative to the working folder."]


class Workspace(Hooks):
    """Gives `read`, `search`, `edit`, `write` and `shell` in the turn's folder, and AGENTS.md."""

    def tools(self) -> list[Tool]:
        return [
            _JudgedTool(read, kind="read", idempotent=True, timeout=FILE_TIMEOUT),
            _JudgedTool(search, kind="search", idempotent=True),
            _JudgedTool(edit, kind="edit", timeout=FILE_TIMEOUT),
            _JudgedTool(write, kind="edit", timeout=FILE_TIMEOUT),
            _JudgedTool(shell, kind="shell"),
        ]

    async def instructions(self, ctx: Context[Any]) -> str:
        loaded = await in_thread(lambda: list(guidance(ctx.cwd, ["[Aa][Gg][Ee][Nn][Tt][Ss].md"])))
        return "\n\n".join((f"The working folder is {ctx.cwd}.", *loaded))


class _JudgedTool(FunctionTool):
    """The model chooses what these touch, so the policy judges each call as it does a CLI's."""

    def describe(self, call_id: str, input: dict[str, Any], cwd: str) -> Call:
        arguments = self.signature.arguments(input)
        if any("\0" in arguments.get(name, "") for name in ("path", "command")):
            raise ShapeError("A path or a command cannot hold a NUL character.")
        if self.kind == "shell":
            return Call(call_id, self.spec.name, self.kind, input, command=arguments["command"])
        path, diff = _absolute(cwd, arguments["path"]), None
        if self.kind == "edit":
            new = arguments["new" if "new" in arguments else "content"]
            diff = unified_diff(path, arguments.get("old", ""), new)
        return Call(call_id, self.spec.name, self.kind, input, paths=(path,), diff=diff)


def _absolute(cwd: str, path: str) -> str:
    """The one spelling that both the gate and the operation get. A link may precede a `..`."""
    return str(Path(cwd, os.path.expanduser(path)).absolute())


async def read(
    ctx: Context[Any],
    path: _Path,
    offset: Annotated[int, Meta(ge=0), "The first line to show, counting from 1."] = 1,
    limit: Annotated[int, Meta(ge=1), "How many lines to show."] = 2000,
) -> str | Image:
    """Read a text file, each line after its number and a tab, or look at an image."""
    found = await _on_file(ctx, files.read, _absolute(ctx.cwd, path), offset, limit)
    if isinstance(found, str):
        return found
    return Image(base64.b64decode(found["data"]), found["media_type"])


async def search(
    ctx: Context[Any],
    pattern: Annotated[str, "A Python regular expression. Leave it empty to list files."] = "",
    path: Annotated[str, "The folder or file to search."] = ".",
    glob: Annotated[str | None, "Only files like this, such as *.py or src/**/*.{c,h}."] = None,
) -> str:
    """Find lines in files, or list files. Skips ignored, secret and binary files, and links."""
    root = _absolute(ctx.cwd, path)
    arguments = (pattern, root, glob, ctx.cwd, SECRET_FILE.pattern, SECRET_FILE.flags)
    try:
        # In a child, because `re` holds the interpreter's lock and cannot be interrupted.
        matches, more = await _in_child(ctx, SEARCH_TIMEOUT, files.search, *arguments)
    except TimeoutError:
        raise ToolError(
            f"The search took over {SEARCH_TIMEOUT:g} s. Simplify the pattern or narrow the path."
        ) from None
    guarded = _guarded(ctx, root, {name for name, _ in matches})
    lines = [name + line for name, line in matches if name not in guarded]
    if more:
        lines.append("[There are more: narrow the pattern, the path or the glob.]")
    return "\n".join(lines) or "No matches."


def _guarded(ctx: Context[Any], root: str, names: set[str]) -> set[str]:
    """The files that a rule denies or asks about. The gate saw only the folder that holds them."""

    def objection(path: str) -> str | None:
        return ctx.turn.gate.objection(Call("", "search", "search", paths=(path,)))

    accepted = (None, objection(root))
    return {name for name in names if objection(os.path.join(ctx.cwd, name)) not in accepted}


async def edit(
    ctx: Context[Any],
    path: _Path,
    old: Annotated[str, "The exact text, without line numbers. It must occur only once."],
    new: str,
) -> Any:
    """Replace one piece of text in a file."""
    return await _on_file(ctx, files.edit, _absolute(ctx.cwd, path), old, new)


async def write(ctx: Context[Any], path: _Path, content: str) -> Any:
    """Create a file and its folders, or replace all of a file."""
    return await _on_file(ctx, files.write, _absolute(ctx.cwd, path), content)


async def shell(
    ctx: Context[Any],
    command: str,
    timeout: Annotated[float, Meta(gt=0, le=MAX_SHELL_TIMEOUT), "In seconds."] = SHELL_TIMEOUT,
) -> str:
    """Run a command in a new bash, in the working folder, with no input and no terminal."""
    output = _Ends()
    argv = shell_argv(command)
    try:
        async with _running(ctx, argv, timeout, merge_stderr=True, shell_like=True) as child:
            child.close_stdin()
            while chunk := await child.read():
                output.add(chunk)
    except TimeoutError:
        raise ToolError(f"{output}\n[Killed after {timeout:g} s.]".lstrip("\n")) from None
    if child.returncode:
        raise ToolError(f"{output}\n[Exit status {child.returncode}.]".lstrip("\n"))
    return str(output) or "[No output.]"


class _Ends:
    """The start and the end of a stream, in bounded memory."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if (excess := len(self._kept) - MAX_SHELL_BYTES) > 0:
            del self._kept[MAX_SHELL_BYTES // 2 : MAX_SHELL_BYTES // 2 + excess]
            self._dropped += excess

    def __str__(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out.]\n".encode() if self._dropped else b""
        middle = MAX_SHELL_BYTES // 2
        return (self._kept[:middle] + gap + self._kept[middle:]).decode(errors="replace")


@asynccontextmanager
async def _running(
    ctx: Context[Any], argv: list[str], timeout: float, **options: bool
) -> AsyncIterator[Child]:
    """A child that has exited, or whose whole tree was killed, when the block is left."""
    child = await ctx.spawn(argv, **options)
    try:
        async with asyncio.timeout(timeout):
            yield child
            await child.wait()
    except BaseException:
        await child.kill()
        raise
    finally:
        await ctx.keep(child)


async def _on_file(ctx: Context[Any], operation: Callable[..., object], *arguments: object) -> Any:
    if ctx.turn.boundary:
        return await _in_child(ctx, FILE_TIMEOUT, operation, *arguments)
    return await _in_host(operation, *arguments)


async def _in_host(operation: Callable[..., object], *arguments: object) -> Any:
    return _result(await in_thread(lambda: files.perform(operation.__name__, arguments)))


async def _in_child(
    ctx: Context[Any], timeout: float, operation: Callable[..., object], *arguments: object
) -> Any:
    # Isolated, so that nothing in the workspace is imported. -m would load all of turnkit.
    async with _running(ctx, [sys.executable, "-I", "-S", files.__file__], timeout) as child:
        child.write(json.dumps([operation.__name__, arguments]).encode() + b"\n")
        lines = await child.read_lines()
    if not lines:
        cause = child.stderr_tail.strip().rpartition("\n")[2] or f"status {child.returncode}"
        raise ToolError(f"The {operation.__name__} failed: {cause}")
    return _result(json.loads(lines[0]))


def _result(reply: dict[str, Any]) -> Any:
    if "error" in reply:
        raise ToolError(reply["error"])
    return reply["result"]
