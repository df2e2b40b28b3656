"""Tools: what a model is told of them, how the gate sees a call, and how one is run."""

import asyncio
import inspect
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from functools import partial, wraps
from itertools import chain
from types import CoroutineType
from typing import Any, TypedDict, TypeVar, Unpack, cast, get_args, overload

from turnkit.core.calls import Call, Kind, Standing
from turnkit.core.errors import (
    BudgetExceeded,
    HookError,
    SinkError,
    StoreError,
    TurnCancelled,
    UsageError,
)
from turnkit.core.messages import Attachment, File, Image, ToolSpec
from turnkit.core.schema import ShapeError
from turnkit.core.value import Value, to_json
from turnkit.turn.context import Context
from turnkit.turn.signature import Signature, underlying
from turnkit.turn.threads import Threaded

F = TypeVar("F", bound=Callable[..., Any])

MAX_NAME_LENGTH = 64
"""The longest tool name that every model API takes."""

_NAME = re.compile(rf"[A-Za-z0-9_-]{{1,{MAX_NAME_LENGTH}}}")
_PATH_ARGUMENTS = ("path", "paths", "file", "files", "file_path", "filename", "directory")
_OPTIONS = "_turnkit_tool_options"
_TURN_FAILURES = (StoreError, SinkError, HookError, BudgetExceeded, TurnCancelled)


class ToolError(Exception):
    """Raise this in a tool to fail the call and give the model exactly this message."""


class ToolOutput(Value, frozen=True):
    _sensitive = ("text",)

    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    failed: bool = False
    lost: bool = False
    """Whether it is unknown what the call did."""


class Tool:
    """A tool with a given schema. A subclass supplies `run`, and may refine `describe`."""

    listed = True
    """Whether the model is told of it. If not, another tool forwards to it."""

    def __init__(
        self,
        spec: ToolSpec,
        *,
        kind: Kind = "other",
        idempotent: bool = False,
        timeout: float | None = None,
    ) -> None:
        if not isinstance(spec.name, str) or not _NAME.fullmatch(spec.name):
            raise UsageError(
                f"{spec.name!r} is not a valid tool name: use 1 to {MAX_NAME_LENGTH} letters, "
                'digits, "_" and "-", or rename it with tk.tool(function, name=...)'
            )
        if kind not in get_args(Kind):
            raise UsageError(f"tool {spec.name}: kind is one of {', '.join(get_args(Kind))}")
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise UsageError(f"tool {spec.name}: timeout is a positive number of seconds")
        if not isinstance(idempotent, bool):
            raise UsageError(f"tool {spec.name}: idempotent is True or False")
        self.spec = spec
        self.kind = kind
        self.idempotent = idempotent
        """Whether a call that a crash cut short may run again."""
        self.timeout = timeout

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.spec.name!r})"

    def forward(self, input: dict[str, Any]) -> "tuple[Tool, dict[str, Any]]":
        """The tool that a call is really for, and its arguments. Raises `ShapeError` if none is."""
        return self, input

    def describe(self, call_id: str, input: dict[str, Any], cwd: str) -> Call:
        """The call as the gate judges it. Raises `ShapeError` if the input has a mistake."""
        return Call(call_id, self.spec.name, self.kind, input)

    async def run(self, input: dict[str, Any], context: Context[Any]) -> object:
        """Do the work. Return text, attachments, a `ToolOutput`, or a value to send as JSON."""
        raise NotImplementedError

    async def invoke(self, input: dict[str, Any], context: Context[Any]) -> ToolOutput:
        """Run the tool. Its exceptions and its timeout become failed outputs."""
        limit = None if self.timeout is None else asyncio.timeout(self.timeout)
        try:
            if limit is None:
                return _output(await self.run(input, context))
            async with limit:
                return _output(await self.run(input, context))
        except (ToolError, ShapeError) as error:
            text = str(error)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) is None or task.cancelling():
                raise
            text = "Something that the tool waited for was cancelled."
        except Exception as error:
            # Without a result it is this turn's own failure, met in `ctx.ask` or the like,
            # and no model can mend it. With one, it is the ending of a turn that the tool ran.
            if isinstance(error, _TURN_FAILURES) and error.result is None:
                raise
            if limit is not None and limit.expired():
                text = f"Timed out after {self.timeout:g} s. It may still have taken effect."
                return ToolOutput(text, failed=True, lost=True)
            text = f"{type(error).__name__}: {error}".removesuffix(": ")
        return ToolOutput(text, failed=True)


def _output(result: object) -> ToolOutput:
    match result:
        case str():
            return ToolOutput(result if type(result) is str else str.__str__(result))
        case ToolOutput():
            return result
        case Image() | File():
            return ToolOutput("", (result,))
        case Iterator():
            raise TypeError("a tool returns a value, not a generator")
        case list() | tuple() if any(isinstance(part, Attachment) for part in result):
            texts = (_output(part).text for part in result if not isinstance(part, Attachment))
            attachments = tuple(part for part in result if isinstance(part, Attachment))
            return ToolOutput("\n".join(texts), attachments)
    return ToolOutput(to_json(result))


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    approval: bool | Callable[..., bool]
    """Whether to ask first. A function gets the call's validated arguments as keywords."""
    idempotent: bool
    timeout: float | None
    kind: Kind


class FunctionTool(Tool):
    """A tool whose schema comes from a function's signature and docstring."""

    def __init__(self, function: Callable[..., Any], **given: Unpack[ToolOptions]) -> None:
        options = _options_of(function) | given
        inner, _ = underlying(function)
        name = options.get("name", getattr(inner, "__name__", type(inner).__name__))
        self.signature = Signature(name, function)
        description = options.get("description", self.signature.description)
        super().__init__(
            ToolSpec(name, description, self.signature.schema),
            kind=options.get("kind", "other"),
            idempotent=options.get("idempotent", False),
            timeout=options.get("timeout"),
        )
        self._function = function if _is_async(function) else Threaded(function)
        self._approval = approval = options.get("approval", False)
        if not isinstance(approval, bool) and (not callable(approval) or _is_async(approval)):
            raise UsageError(f"tool {name}: approval is True, False or a function without async")

    def describe(self, call_id: str, input: dict[str, Any], cwd: str) -> Call:
        arguments = self.signature.arguments(input)
        standing = self._standing(arguments)
        targets = {} if self.kind == "other" else _targets(self.kind, arguments)
        return Call(call_id, self.spec.name, self.kind, input, standing=standing, **targets)

    def _standing(self, arguments: dict[str, Any]) -> Standing:
        try:
            asks = self._approval(**arguments) if callable(self._approval) else self._approval
            return "approval" if asks else "trusted"
        except Exception:
            return "approval"

    async def run(self, input: dict[str, Any], context: Context[Any]) -> object:
        arguments = self.signature.arguments(input)
        for name in self.signature.context_names:
            arguments[name] = context
        result = await self._function(**arguments)
        # A plain decorator around an async function hides that it is one.
        return await result if isinstance(result, CoroutineType) else result


class BookkeepingTool(FunctionTool):
    """A function that changes nothing outside the turn, and so runs in every mode."""

    def _standing(self, arguments: dict[str, Any]) -> Standing:
        return "bookkeeping"


def _is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _targets(kind: Kind, arguments: dict[str, Any]) -> dict[str, Any]:
    """What rules match on, from the arguments that have the usual names."""
    if kind == "shell":
        words, cwd = _texts(command := arguments.get("command")), _texts(arguments.get("cwd"))
        line = command if isinstance(command, str) else shlex.join(words) or None
        return {"command": line, "cwd": cwd[0] if cwd else None}
    if kind == "fetch":
        return {"url": None if (url := arguments.get("url")) is None else str(url)}
    return {"paths": tuple(p for name in _PATH_ARGUMENTS for p in _texts(arguments.get(name)))}


def _texts(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]


def _options_of(function: Callable[..., Any]) -> ToolOptions:
    while not hasattr(function, _OPTIONS):
        inner = function.func if isinstance(function, partial) else None
        if (inner := inner or getattr(function, "__wrapped__", None)) is None:
            return {}
        function = inner
    return cast(ToolOptions, getattr(function, _OPTIONS))


@overload
def tool(function: F, /, **options: Unpack[ToolOptions]) -> F: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Give a function or method options for its use as a tool. It stays callable as it was."""
    if unknown := options.keys() - ToolOptions.__annotations__.keys():
        known = ", ".join(ToolOptions.__annotations__)
        raise UsageError(f"tk.tool has no option {min(unknown)}; it takes {known}")
    if function is None:
        return partial(tool, **options)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(function.__func__, **options))
    if not callable(function):
        raise UsageError("tk.tool takes a function, and its options as keywords")

    # A wrapper, so that one function can be two tools and a bound method can have options.
    def blocking(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    marked = wraps(function)(awaiting if _is_async(function) else blocking)
    setattr(marked, _OPTIONS, _options_of(function) | options)
    return marked


def toolset(*lists: Iterable[Tool | Callable[..., Any]]) -> dict[str, Tool]:
    """Tools by name, from functions, partials, bound methods and `Tool`s."""
    if any(isinstance(items, str) or not isinstance(items, Iterable) for items in lists):
        raise UsageError("tools is a list of functions, such as tools=[add]")
    tools: dict[str, Tool] = {}
    for item in chain(*lists):
        if not isinstance(item, Tool) and not callable(item):
            raise UsageError(f"a tool is a function or a tk.Tool, not a {type(item).__name__}")
        made = item if isinstance(item, Tool) else FunctionTool(item)
        if made.spec.name in tools:
            raise UsageError(
                f"two tools are named {made.spec.name}: rename one with tk.tool(function, name=...)"
            )
        tools[made.spec.name] = made
    return tools
