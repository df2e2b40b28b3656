"""A function's signature and docstring as a schema, and a model's input as its arguments."""

import contextlib
import inspect
import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import msgspec

from turnkit.core.errors import UsageError
from turnkit.core.json_schema import Schema, object_schema
from turnkit.core.schema import ShapeError, codec, is_pydantic
from turnkit.core.value import encode
from turnkit.turn.context import Context


def underlying(function: Callable[..., Any]) -> tuple[Any, set[str]]:
    """The function inside partials and decorators, and the keywords that the partials fix."""
    fixed: set[str] = set()
    while isinstance(function := inspect.unwrap(function), partial):
        fixed.update(function.keywords)
        function = function.func
    return function, fixed


class Signature:
    """Raises `UsageError`, naming the tool and the parameter, for what a model cannot call."""

    def __init__(self, tool_name: str, function: Callable[..., Any]) -> None:
        self.context_names: list[str] = []
        self._converters: dict[str, Callable[[Any], Any]] = {}
        self._defaults: dict[str, Callable[[], Any]] = {}
        inner, fixed = underlying(function)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise UsageError(f"tool {tool_name} is a generator: return its result")
        try:
            parameters = inspect.signature(function).parameters
        except ValueError as error:
            raise UsageError(f"tool {tool_name}: {error}") from None
        self.description, notes = _documentation(inner)
        properties: dict[str, Schema] = {}
        for name, parameter in parameters.items():
            if name in fixed:  # The program chose this one, so the model must not.
                continue
            try:
                annotation = _annotation(parameter, inner)
                if _is_context(annotation):
                    self.context_names.append(name)
                else:
                    properties[name] = self._add(parameter, annotation, notes.get(name))
            except UsageError as error:
                raise UsageError(f"tool {tool_name}, parameter {name}: {error}") from None
        required = [name for name in properties if name not in self._defaults]
        self.schema = object_schema(properties, required)

    def _add(self, parameter: inspect.Parameter, annotation: Any, note: str | None) -> Schema:
        name, default = parameter.name, parameter.default
        extra: Schema = {}
        if get_origin(annotation) is Annotated:
            note = next((item for item in get_args(annotation) if isinstance(item, str)), note)
        if is_pydantic(default) and type(default).__name__ == "FieldInfo":  # `x: int = Field(...)`
            annotation = Annotated[annotation, default]
            if not default.is_required():
                self._defaults[name] = partial(default.get_default, call_default_factory=True)
        elif default is not parameter.empty:
            self._defaults[name] = lambda: default
            if default is None:
                annotation = Union[annotation, None]  # noqa: UP007  # Not every annotation has `|`.
            elif type(default) is not object:  # A sentinel has no JSON form.
                extra["default"] = msgspec.json.decode(encode(default))
        schema, self._converters[name] = codec(annotation)
        return schema | extra | ({"description": note} if note else {})

    def arguments(self, input: dict[str, Any]) -> dict[str, Any]:
        """The validated arguments, with defaults filled in. Raises `ShapeError`."""
        if not isinstance(input, dict):
            raise ShapeError("The arguments must be a JSON object.")
        arguments = {}
        mistakes = []
        for name, convert in self._converters.items():
            if name in input:
                try:
                    arguments[name] = value = convert(input[name])
                    # A quoted "nan" is above no threshold, so it would slip past `approval`.
                    if isinstance(value, float) and math.isnan(value):
                        raise ShapeError("Expected a number")
                except ShapeError as error:
                    mistakes.append(f"Argument `{name}`: {error}.")
            elif name in self._defaults:
                arguments[name] = self._defaults[name]()
            else:
                mistakes.append(f"Argument `{name}` is missing.")
        if not input.keys() <= self._converters.keys():
            unknown = ", ".join(f"`{name}`" for name in input if name not in self._converters)
            known = ", ".join(f"`{name}`" for name in self._converters) or "no arguments"
            mistakes.append(f"Unknown: {unknown}. The tool takes {known}.")
        if mistakes:
            raise ShapeError(" ".join(mistakes))
        return arguments


def _annotation(parameter: inspect.Parameter, function: Any) -> Any:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise UsageError(f"it is {parameter.kind.description}, and a model names each argument")
    annotation = parameter.annotation
    if annotation is parameter.empty:
        raise UsageError("it has no type annotation")
    if isinstance(annotation, str):
        # The type in `Context[Shop]` is for type checkers, and may be imported for them alone.
        with contextlib.suppress(UsageError):
            if _resolve(annotation.partition("[")[0], function) is Context:
                return Context
    return Context if _is_context(annotation) else _resolve(annotation, function)


def _resolve(annotation: Any, function: Any) -> Any:
    """Evaluate one annotation, so that the others and the return type need not be importable."""
    if not inspect.isroutine(function):
        function = getattr(function, "__init__" if isinstance(function, type) else "__call__")
    enclosed = {}
    if cells := getattr(function, "__closure__", None):
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with contextlib.suppress(ValueError):  # Not assigned yet.
                enclosed[name] = cell.cell_contents
    holder = SimpleNamespace(__annotations__={"it": annotation})
    names = getattr(function, "__globals__", {})
    try:
        return get_type_hints(holder, names, enclosed, include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise UsageError(
            f"its annotation cannot be evaluated ({error}): define the type at module level"
        ) from None


def _is_context(annotation: Any) -> bool:
    if get_origin(annotation) in (Union, UnionType, Annotated):
        return any(map(_is_context, get_args(annotation)))
    return (get_origin(annotation) or annotation) is Context


def _documentation(function: Any) -> tuple[str, dict[str, str]]:
    """The docstring without its list of parameters, and what that list says of each."""
    text = inspect.getdoc(function) or ""
    if "\n" not in text:  # Spares the import.
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    notes = {item.arg_name: item.description or "" for item in parsed.params}
    if not notes:
        return text, {}
    parts = [(parsed.description or "").strip()]
    if parsed.returns and parsed.returns.description:
        parts.append(f"Returns: {parsed.returns.description}")
    return "\n\n".join(filter(None, parts)), notes
