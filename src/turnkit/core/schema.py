"""Python types as JSON Schemas, and a model's JSON as values of those types."""

import dataclasses
import re
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import PurePath
from typing import Any, Generic, NamedTuple, TypeVar, get_args, get_type_hints, is_typeddict

import msgspec

from turnkit.core.errors import UsageError
from turnkit.core.json_schema import Schema, object_schema, self_contained, strict
from turnkit.core.value import encode

T = TypeVar("T")

MAX_CACHED_TYPES = 1024
"""How many types keep their compiled schema and validator."""

MAX_MISTAKES = 10
"""How many of pydantic's findings about one value a model is told."""

_FENCE = re.compile(r"^[ \t]*```[a-zA-Z]*", re.MULTILINE)


class ShapeError(ValueError):
    """A value does not fit its type. The message tells a model what to correct."""


class Codec(NamedTuple):
    schema: Schema
    convert: Callable[[Any], Any]
    """From JSON's builtins to the type. Raises `ShapeError`."""


def _cached(build: Callable[[Any], T]) -> Callable[[Any], T]:
    remembered = lru_cache(MAX_CACHED_TYPES)(build)

    def lookup(annotation: Any) -> T:
        try:
            hash(annotation)
        except TypeError:  # `Annotated` can carry anything.
            return build(annotation)
        return remembered(annotation)

    return lookup


@_cached
def codec(annotation: Any) -> Codec:
    """The schema and validator of a type. Raises `UsageError` if JSON cannot carry it."""
    try:
        if "pydantic" in sys.modules and _uses_pydantic(annotation, set()):
            return _pydantic_codec(annotation)
        return _msgspec_codec(annotation)
    except (TypeError, NameError) as error:
        raise UsageError(f"the type {_label(annotation)} is not supported: {error}") from None


def _label(annotation: Any) -> str:
    return annotation.__qualname__ if isinstance(annotation, type) else repr(annotation)


def is_pydantic(thing: object) -> bool:
    """Whether this is a class or a piece of `Annotated` metadata that only pydantic honours."""
    owner = thing if isinstance(thing, type) else type(thing)
    package = owner.__module__.partition(".")[0]
    return package in ("pydantic", "pydantic_core", "annotated_types") or any(
        hasattr(thing, name) for name in ("__get_pydantic_core_schema__", "__pydantic_validator__")
    )


def _uses_pydantic(annotation: Any, seen: set[int]) -> bool:
    if is_pydantic(annotation):
        return True
    parts = get_args(annotation)
    is_record = dataclasses.is_dataclass(annotation) or is_typeddict(annotation)
    if is_record and isinstance(annotation, type) and id(annotation) not in seen:
        seen.add(id(annotation))
        parts = tuple(get_type_hints(annotation, include_extras=True).values())
    return any(_uses_pydantic(part, seen) for part in parts)


def _pydantic_codec(annotation: Any) -> Codec:
    import pydantic

    try:
        adapter = pydantic.TypeAdapter(annotation)
        schema = adapter.json_schema()
    except pydantic.PydanticUserError as error:
        if is_pydantic(annotation):
            raise TypeError(error.message.partition("\n")[0]) from None
        # It holds what pydantic does not know, such as a Struct. msgspec hands the models back.
        return _msgspec_codec(annotation)

    def convert(data: Any) -> Any:
        try:
            # As JSON, so that a strict model takes a date or a tuple in JSON's spelling.
            return adapter.validate_json(encode(data))
        except pydantic.ValidationError as error:
            mistakes = (
                f"{mistake['msg']} - at `{'.'.join(map(str, ('$', *mistake['loc'])))}`"
                for mistake in error.errors()[:MAX_MISTAKES]
            )
            raise ShapeError("; ".join(mistakes).replace(" - at `$`", "")) from None

    return Codec(schema, convert)


def _msgspec_codec(annotation: Any) -> Codec:
    unknown: list[type] = []

    def custom_schema(cls: type) -> Schema:
        if is_pydantic(cls):
            return codec(cls).schema
        if isinstance(cls, type) and issubclass(cls, PurePath):
            return {"type": "string"}
        if cls is not object:
            unknown.append(cls)  # msgspec would replace an error raised here with its own.
        return {"description": "Any JSON value."}

    if isinstance(annotation, str | dict):
        raise TypeError("give a Python type, such as a dataclass")
    schema = msgspec.json.schema(annotation, schema_hook=custom_schema)
    if unknown:
        raise TypeError(
            f"JSON cannot carry {_label(unknown[0])}; use builtins, dataclasses, TypedDicts, "
            "enums, or msgspec or pydantic types"
        )
    # Lax, because models often quote numbers and booleans.
    lax = partial(msgspec.convert, type=annotation, strict=False, dec_hook=_custom_value)

    def convert(data: Any) -> Any:
        try:
            return lax(data)
        except (msgspec.ValidationError, RecursionError, UnicodeError) as error:
            raise ShapeError(str(error)) from None

    return Codec(schema, convert)


def _custom_value(cls: type, data: Any) -> Any:
    if cls is object:
        return data
    return codec(cls).convert(data) if is_pydantic(cls) else cls(data)


@_cached
def _forms(annotation: Any) -> tuple[Schema, Schema | None, bool]:
    own = codec(annotation).schema
    schema = self_contained(own)
    wrapped = schema.get("type") != "object"
    if wrapped:
        schema = object_schema({"value": own}, ["value"])
    return schema, strict(schema), wrapped


class Shape(Generic[T]):
    """An `output` type. Model APIs want an object, so other types travel as `{"value": ...}`."""

    def __init__(self, annotation: type[T] | Any) -> None:
        self._convert: Callable[[Any], T] = codec(annotation).convert
        self.schema, self.strict_schema, self._wrapped = _forms(annotation)

    def parse(self, data: str | bytes | dict[str, Any]) -> T:
        """The value in a model's answer. Raises `ShapeError`."""
        value = _decode(data) if isinstance(data, str | bytes) else data
        if self._wrapped:
            if not isinstance(value, dict) or "value" not in value:
                raise ShapeError('Expected an object of the form {"value": ...}')
            value = value["value"]
        return self._convert(value)

    def restore(self, builtins: Any) -> T:
        """The value that was encoded as `builtins`, such as a result's output on a tape."""
        return self._convert(builtins)


def _decode(data: str | bytes) -> Any:
    text = data if isinstance(data, str) else data.decode(errors="replace")
    text = text.removeprefix("\ufeff")
    # JSON has no line that starts with a backtick, so this never cuts into a bare answer.
    if (fence := _FENCE.search(text)) and (end := text.rfind("```")) >= fence.end():
        text = text[fence.end() : end]
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ShapeError(f"Expected one JSON object and nothing else: {error}") from None
