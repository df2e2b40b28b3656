"""JSON-RPC as the app-server speaks it: one object a line."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from turnkit.core.errors import ProtocolError
from turnkit.core.value import encode
from turnkit.runtime.driver import Actions
from turnkit.runtime.drivers.codex.frames import Frame

T = TypeVar("T")
RequestId = int | str
Otherwise = Callable[[str], Actions]

_METHOD_NOT_FOUND = -32601


def notification(method: str) -> bytes:
    return _line(method=method)


def response(id: RequestId, **result: object) -> bytes:
    return _line(id=id, result=result)


def refusal(id: RequestId) -> bytes:
    """Whatever was asked for does not happen."""
    return _line(id=id, error={"code": _METHOD_NOT_FOUND, "message": "turnkit refused the request"})


def _line(**fields: object) -> bytes:
    return encode(fields) + b"\n"


class Requests:
    """The driver's own requests, each with what follows from its response."""

    def __init__(self) -> None:
        self._count = 0
        self.awaited: dict[RequestId | None, Callable[[Frame], Actions]] = {}

    def tell(self, method: str, params: dict[str, Any]) -> bytes:
        """A request whose response does not matter."""
        self._count += 1
        return _line(id=self._count, method=method, params=params)

    def call(
        self,
        method: str,
        params: dict[str, Any],
        result: type[T],
        then: Callable[[T], Actions],
        otherwise: Otherwise | None = None,
    ) -> bytes:
        def answered(frame: Frame) -> Actions:
            if frame.error is None:
                return then(msgspec.convert(frame.result, result))
            if otherwise is None:
                raise ProtocolError(f"codex refused {method}: {frame.error.message}")
            return otherwise(frame.error.message)

        line = self.tell(method, params)
        self.awaited[self._count] = answered
        return line

    def answered(self, frame: Frame) -> Actions:
        follow = self.awaited.pop(frame.id, None)
        return follow(frame) if follow else ()

    def soon(self, then: Callable[[], Actions]) -> bytes:
        """Go on in the order of the frames, from a reply that the runtime runs beside them."""
        return self.call("thread/loaded/list", {}, object, lambda _: then())

    def interrupt(self, thread: str, turn: str) -> bytes:
        return self.tell("turn/interrupt", {"threadId": thread, "turnId": turn})

    def note(self, thread: str, text: str) -> bytes:
        """Put a remark before the model, without beginning a turn."""
        content = [{"type": "input_text", "text": text}]
        item = {"type": "message", "role": "developer", "content": content}
        return self.tell("thread/inject_items", {"threadId": thread, "items": [item]})
