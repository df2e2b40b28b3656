"""What the wires share."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from turnkit.core.value import encode
from turnkit.testing.actions import Fail, Say
from turnkit.testing.reply import Reply, pieces
from turnkit.testing.request import Item, Json, Tool

Frames = Iterator[bytes | float]
"""Server-sent events. A number between them is a pause, in seconds."""

SLOT = "\0slot\0"
"""Marks the place of the text in a delta's frame."""


class Wire(Protocol):
    """A module that speaks one API."""

    def history(self, body: Json) -> Iterator[Item]: ...
    def tools(self, body: Json) -> Iterator[Tool]: ...
    def whole(self, reply: Reply, body: Json) -> Json: ...
    def stream(self, reply: Reply, body: Json) -> Frames: ...
    def error(self, fail: Fail) -> tuple[int, Json]: ...


def event(type: str, /, **fields: Any) -> bytes:
    """A named server-sent event, whose data repeats the name."""
    return b"event: %b\ndata: %b\n\n" % (type.encode(), encode({"type": type, **fields}))


def deltas(say: Say, frame: bytes) -> Frames:
    """`frame` once for each piece of the text. Only the piece is encoded each time."""
    before, after = frame.split(encode(SLOT))
    for n, piece in enumerate(pieces(say)):
        if n and say.pace:
            yield float(say.pace)
        yield before + encode(piece) + after


def content(role: str, value: str | Iterable[Json] | None) -> Iterator[Item]:
    """The text and images in a message's content, which is a string or a list of blocks."""
    for block in blocks(value):
        if "image" in block["type"]:
            yield Item("image")
        elif role in ("user", "assistant"):
            if "text" in block:
                yield Item("user" if role == "user" else "assistant", block["text"])
        else:
            yield Item("system", block.get("text", ""))


def result(call_id: str, value: str | Iterable[Json] | None) -> Item:
    """A tool result, without its images."""
    return Item("result", "\n".join(b["text"] for b in blocks(value) if "text" in b), call_id)


def images(value: str | Iterable[Json] | None) -> list[Item]:
    """The images in a tool result."""
    return [item for item in content("user", value) if item.kind == "image"]


def blocks(value: str | Iterable[Json] | None) -> Iterable[Json]:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value or ()
