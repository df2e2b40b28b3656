"""What the plugin is sent: verdicts, and the API requests that it relays."""

from base64 import b64encode
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

from turnkit.core.errors import ProtocolError
from turnkit.core.messages import Attachment, File, Message
from turnkit.core.value import encode
from turnkit.runtime.driver import Action
from turnkit.runtime.drivers.opencode.frames import Reply

T = TypeVar("T")


def order(type: str, **fields: object) -> bytes:
    return encode({"type": type, **fields}) + b"\n"


def file_part(attachment: Attachment) -> dict[str, str]:
    url = f"data:{attachment.media_type};base64,{b64encode(attachment.data).decode()}"
    name = attachment.name if isinstance(attachment, File) else "image"
    return {"type": "file", "mime": attachment.media_type, "url": url, "filename": name}


def parts_of(message: Message | None) -> list[dict[str, str]]:
    if message is None:
        return []
    return [{"type": "text", "text": message.text}, *map(file_part, message.attachments)]


@dataclass(slots=True)
class Request:
    method: str
    path: str
    body: object = None


Script = Generator[Action | Request, Any, T]
"""A run of actions and requests. Yielding a `Request` waits for its `Reply`."""


def ask(method: str, path: str, body: object = None) -> Script[Any]:
    """The body of a reply that must be a success."""
    reply: Reply = yield Request(method, path, body)
    if not reply.ok:
        raise ProtocolError(f"opencode answered {method} {path} with status {reply.status}")
    return reply.body


class Requests:
    def __init__(self) -> None:
        self._ids = count(1)
        self._waiting: dict[int, Script[None]] = {}

    def tell(self, method: str, path: str, body: object = None) -> bytes:
        """A request whose reply does not matter."""
        return order("request", id=0, method=method, path=path, body=body)

    def run(self, script: Script[None], reply: Reply | None = None) -> Iterator[Action]:
        """The script's actions, up to its next request."""
        try:
            step = script.send(reply)
            while not isinstance(step, Request):
                yield step
                step = next(script)
        except StopIteration:
            return
        self._waiting[id := next(self._ids)] = script
        yield order("request", id=id, method=step.method, path=step.path, body=step.body)

    def resume(self, reply: Reply) -> Iterator[Action]:
        if script := self._waiting.pop(reply.id, None):
            yield from self.run(script, reply)
