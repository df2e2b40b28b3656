"""A request's JSON, in pieces. An attachment becomes base64 only as it is sent."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from turnkit.core.messages import Attachment, Message
from turnkit.core.value import encode

COPIED_BYTES = 64 * 1024
"""The bytes up to which pieces are copied together. Past that, a copy costs more than a write."""
SLICE_BYTES = 256 * 1024
"""The bytes of a request that are handed to the connection at a time."""

_MARK = os.urandom(16).hex()
"""Stands on both sides of a placeholder. It never leaves the process, so no text holds it."""


@dataclass(frozen=True)
class Base64:
    data: bytes = field(repr=False)

    def __len__(self) -> int:
        return -(-len(self.data) // 3) * 4


Piece = bytes | bytearray | memoryview | Base64
Body = tuple[Piece, ...]


def placeholder(attachment: Attachment) -> str:
    """Stands for the attachment's base64 in what is given to `pieces`."""
    return f"{_MARK}{id(attachment.data)}{_MARK}"


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{placeholder(attachment)}"


def pieces(items: list[object], messages: Iterable[Message]) -> list[Piece]:
    """The inside of a JSON array, whose placeholders are for attachments of `messages`."""
    array = encode(items)
    attached = {id(each.data): each.data for message in messages for each in message.attachments}
    if not attached:
        return [memoryview(array)[1:-1]]
    parts = array[1:-1].split(_MARK.encode())
    return [Base64(attached[int(part)]) if n % 2 else part for n, part in enumerate(parts)]


def slices(body: Body) -> Iterator[bytes | memoryview]:
    """The body as it stands now, as a `bytearray` may grow later. Only small pieces are copied."""
    return _slices([bytes(piece) if type(piece) is bytearray else piece for piece in body])


def _slices(body: list[Piece]) -> Iterator[bytes | memoryview]:
    small = bytearray()
    for piece in body:
        if not isinstance(piece, Base64) and len(small) + len(piece) <= COPIED_BYTES:
            small += piece
            continue
        if small:
            yield bytes(small)
            small.clear()
        if isinstance(piece, Base64):
            from pybase64 import b64encode  # Over 30 times as fast as the standard library's.

            yield from map(b64encode, _cut(piece.data, SLICE_BYTES // 4 * 3))
        else:
            yield from _cut(piece, SLICE_BYTES)
    if small:
        yield bytes(small)


def _cut(data: bytes | bytearray | memoryview, size: int) -> Iterator[memoryview]:
    return (memoryview(data)[start : start + size] for start in range(0, len(data), size))
