"""What the wires share in following a reply."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from turnkit.chat.faults import Fault
from turnkit.chat.values import Delta, Stop
from turnkit.chat.wires.sse import Frames
from turnkit.core.errors import ProtocolError
from turnkit.core.events import ReasoningDelta, TextDelta
from turnkit.core.results import Usage
from turnkit.core.value import encode

Json = dict[str, Any]
Frame = TypeVar("Frame")

_NO_USAGE = Usage()


class Details(msgspec.Struct, gc=False):
    """The parts of a token count, on both of OpenAI's wires."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class Draft:
    """A call that is still arriving."""

    def __init__(self, id: str, name: str) -> None:
        self.id, self.name = id, name
        self.arguments: list[str] = []
        self.repeated = False
        """Whether its id and name came again after some arguments."""


class Reader(ABC, Generic[Frame]):
    """Follows one reply."""

    decode: Callable[[bytes], Frame]

    def __init__(self) -> None:
        self.fault: Fault | None = None
        """Kept until the deltas before it have been shown."""
        self.done = False
        """Whether the server has said that nothing more will come."""
        self.stop: Stop | None = None
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[Draft] = []
        self.usage = _NO_USAGE
        self.deltas: list[Delta] = []
        self._frames = Frames()

    def feed(self, chunk: bytes) -> list[Delta]:
        """The deltas that `chunk` completes. An empty chunk ends the body."""
        self.deltas = []
        decode, receive = self.decode, self.receive
        try:
            for data in self._frames.feed(chunk):
                if data == b"[DONE]":
                    self.end()
                    break
                try:
                    frame = decode(data)
                except (ValueError, RecursionError):
                    frame = self._mend(data, ended=not chunk)
                receive(frame)
        except Fault as fault:
            self.fault, self.done = fault, True
        return self.deltas

    @abstractmethod
    def receive(self, frame: Frame) -> None: ...

    @abstractmethod
    def native(self) -> Json:
        """What this model must be sent again with the message."""

    def end(self) -> None:
        self.done = True

    def say(self, text: str) -> None:
        if text:
            self.text.append(text)
            self.deltas.append(TextDelta(text))

    def think(self, text: str) -> None:
        if text:
            self.reasoning.append(text)
            self.deltas.append(ReasoningDelta(text))

    def _mend(self, data: bytes, ended: bool) -> Frame:
        """Decode the slow way, which takes half a character or NaN."""
        import json

        try:
            return self.decode(encode(json.loads(data.decode(errors="replace"))))
        except msgspec.ValidationError as error:
            raise Fault(f"sent a frame of an unknown shape: {error}", ProtocolError) from None
        except (ValueError, RecursionError):
            if data.lstrip().startswith(b"<"):
                raise Fault("sent a web page: check base_url", ProtocolError) from None
            text = (
                "stopped in the middle of its reply" if ended else "sent a frame that is not JSON"
            )
            raise Fault(text, retryable=True) from None


def as_text(arguments: Any) -> str:
    """A call's arguments, which some servers send as an object."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else encode(arguments).decode()
