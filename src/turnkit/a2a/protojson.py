"""The protocol's messages to and from JSON values.

protobuf's own functions ask about each field's type for each value, which is most of the cost of
a small request. These ask once, and leave whatever is unusual to those functions.
"""

from base64 import b64encode
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeVar

from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

M = TypeVar("M", bound=Message)
Json = dict[str, Any]
Convert = Callable[[Any], Any]


def as_json(message: Message) -> Json:
    """What `MessageToDict` gives."""
    written = {}
    for field, value in message.ListFields():
        name, write = _writer(field)
        written[name] = write(value) if write else value
    return written


@cache
def _writer(field: Any) -> tuple[str, Convert | None]:
    if field.type in (field.TYPE_STRING, field.TYPE_BOOL, field.TYPE_INT32):
        return field.json_name, list if _repeats(field) else None
    write: Convert
    if field.type == field.TYPE_BYTES:
        write = _base64
    elif field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        return field.json_name, lambda number: names.get(number, number)
    elif field.message_type.name == "Timestamp":
        write = _time
    elif field.message_type.GetOptions().map_entry:
        each = _writer(field.message_type.fields_by_name["value"])[1] or str
        return field.json_name, lambda all: {key: each(all[key]) for key in all}
    else:
        write = as_json if _is_ours(field) else MessageToDict
    return field.json_name, (lambda all: [*map(write, all)]) if _repeats(field) else write


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _time(stamp: Timestamp) -> str:
    """With the fewest of 0, 3, 6 and 9 decimals."""
    decimals = f"{stamp.nanos:09}".removesuffix("000").removesuffix("000").removesuffix("000")
    return f"{_second(stamp.seconds)}{decimals and '.'}{decimals}Z"


@lru_cache(1024)
def _second(seconds: int) -> str:
    return Timestamp(seconds=seconds).ToJsonString().removesuffix("Z")


def from_json(value: Any, kind: type[M]) -> M:
    """What `ParseDict` gives or raises, when it is told to ignore unknown fields."""
    message = kind()
    try:
        _fill(message, value)
    except (KeyError, TypeError, ValueError, AttributeError):
        return ParseDict(value, kind(), ignore_unknown_fields=True)
    return message


def _fill(message: Any, value: Json) -> None:
    fields = _fields(message.DESCRIPTOR)
    for key, item in value.items():
        name, kind, oneof = fields[key]
        if oneof and message.WhichOneof(oneof):
            raise ValueError(oneof)
        if kind is list and type(item) is list:
            for each in item:
                _fill(getattr(message, name).add(), each)
        elif kind is dict:
            (inner := getattr(message, name)).SetInParent()
            _fill(inner, item)
        elif kind is Timestamp:
            getattr(message, name).FromJsonString(item)
        elif type(item) is kind:
            setattr(message, name, item)
        else:
            raise TypeError(name)


@cache
def _fields(descriptor: Any) -> dict[str, tuple[str, type, str | None]]:
    """The fields that `_fill` can set, each with what it takes and with its `oneof`."""
    fields = {}
    for field in descriptor.fields:
        plain = {field.TYPE_STRING: str, field.TYPE_ENUM: str, field.TYPE_BOOL: bool}
        kind: type | None = None
        if field.message_type and _is_ours(field):
            kind = list if _repeats(field) else dict
        elif field.message_type:
            kind = Timestamp if field.message_type.name == "Timestamp" else None
        elif not _repeats(field):
            kind = int if field.type == field.TYPE_INT32 else plain.get(field.type)
        if kind:
            oneof = field.containing_oneof
            fields[field.json_name] = field.name, kind, oneof and oneof.name
    return fields


def _is_ours(field: Any) -> bool:
    """Not a map, nor one of protobuf's own types, which have forms of their own in JSON."""
    kind = field.message_type
    return kind.file is field.file and not kind.GetOptions().map_entry


def _repeats(field: Any) -> bool:
    """The attribute that says so differs between versions of protobuf."""
    return isinstance(field.default_value, list)
