"""Parts, between the protocol's types, the tape's and a prompt."""

from collections.abc import Iterable
from typing import Any

import msgspec
from a2a.types import a2a_pb2 as pb
from google.protobuf.json_format import MessageToDict, ParseDict

from turnkit.core.messages import Attachment, File, Image
from turnkit.core.value import encode, to_json
from turnkit.tape.records import Part

_EXACT_INTEGERS = 2**53


def read_part(part: pb.Part) -> Part | None:
    """None for a part with no content."""
    if (kind := part.WhichOneof("content")) is None:
        return None
    content = _integers(MessageToDict(part.data)) if kind == "data" else getattr(part, kind)
    return Part(**{kind: content}, filename=part.filename, media_type=part.media_type)


def _integers(value: Any) -> Any:
    """The protocol has only doubles, and an order number must not reach a model as 1042.0."""
    match value:
        case float() if value.is_integer() and abs(value) <= _EXACT_INTEGERS:
            return int(value)
        case dict():
            return {key: _integers(value[key]) for key in sorted(value)}  # A map has no order.
        case list():
            return [_integers(item) for item in value]
    return value


def write_parts(parts: Iterable[Part]) -> list[pb.Part]:
    written = []
    for part in parts:
        try:
            written.append(_write(part))
        except UnicodeEncodeError:  # protobuf refuses a lone surrogate, which `encode` replaces.
            written.append(_write(msgspec.json.decode(encode(part), type=Part)))
    return written


def _write(part: Part) -> pb.Part:
    written = pb.Part(filename=part.filename, media_type=part.media_type)
    if part.text is not None:
        written.text = part.text
    elif part.raw is not None:
        written.raw = part.raw
    elif part.url is not None:
        written.url = part.url
    else:
        ParseDict(msgspec.json.decode(encode(part.data)), written.data)
    return written


def media_type(part: Part) -> str:
    return part.media_type.partition(";")[0].strip().lower()


def as_text(part: Part) -> str:
    if part.text is not None:
        return part.text
    if part.raw is None and part.url is None:
        return to_json(part.data)
    about = {"name": part.filename, "media_type": part.media_type, "url": part.url}
    what = "A file" if part.url is None else "A link to a file, which has not been fetched"
    return f"[{what}: {to_json({name: value for name, value in about.items() if value})}]"


def as_prompt(parts: Iterable[Part]) -> list[str | Attachment]:
    prompt: list[str | Attachment] = []
    for part in parts:
        if part.raw is None:
            prompt.append(as_text(part))
        elif (kind := media_type(part)).startswith("image/"):
            prompt.append(Image(part.raw, kind))
        else:
            prompt.append(File(part.raw, kind, part.filename or "file"))
    return prompt
