"""What the wires share: the request's frame and caches, and the assembly of a reply."""

import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from turnkit.chat.faults import Fault
from turnkit.chat.values import Delta, ModelSettings, Query, Reply, Stop
from turnkit.chat.vendors import Target
from turnkit.chat.wires.rounds import Ids, Round, Transcript
from turnkit.chat.wires.sse import Frames
from turnkit.core.errors import ProtocolError
from turnkit.core.events import ReasoningDelta, TextDelta
from turnkit.core.messages import Attachment, History, Message, ToolSpec, ToolUse
from turnkit.core.results import Usage
from turnkit.core.value import encode

Json = dict[str, Any]
Frame = TypeVar("Frame")

_NO_USAGE = Usage()


class Draft:
    """A call that is still arriving."""

    def __init__(self, id: str, name: str) -> None:
        self.id, self.name = id, name
        self.arguments: list[str] = []


class Reader(ABC, Generic[Frame]):
    """Follows one reply."""

    decode: Callable[[bytes], Frame]

    def __init__(self) -> None:
        self.started = False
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
        self.started = True
        self.deltas = []
        decode, receive = self.decode, self.receive
        for data in self._frames.feed(chunk):
            try:
                frame = decode(data)
            except (ValueError, RecursionError):
                if data == b"[DONE]":
                    self.end()
                    break
                frame = self._mend(data, ended=not chunk)
            receive(frame)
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


class Wire(ABC):
    path: ClassVar[str]
    history_field: ClassVar[str] = "messages"
    headers: ClassVar[Mapping[str, str]] = {}
    optional: ClassVar[Mapping[str, str]] = {}
    """Fields that turnkit adds unasked, each with the words of a server that refuses it."""
    schema_words: ClassVar[str]
    """The words of a server that refuses to enforce a schema."""

    def __init__(self, target: Target, call_id: str) -> None:
        self.target = target
        self.origin = f"{target.wire} {target.model}"
        self.refused: set[str] = set()
        self._call_id = re.compile(call_id)
        self._refused_schema: Json | None = None
        self._head: tuple[tuple[object, ...], bytes] = (), b""

    def base(self, path: str) -> str:
        """The API's path, given that of `base_url`."""
        return path

    @abstractmethod
    def reader(self) -> Reader[Any]: ...

    @abstractmethod
    def fields(self, query: Query, settings: ModelSettings, has_calls: bool) -> Json:
        """The request without its history. A field that is `None` is left out."""

    @abstractmethod
    def items(self, round: Round, last: bool) -> list[Json]: ...

    def opening(self, system: str) -> list[Json]:
        """The items that stand before the history."""
        return []

    def request(self, query: Query, settings: ModelSettings) -> bytes:
        transcript = query.history.encoded.get(self)
        if transcript is None:
            transcript = query.history.encoded[self] = Transcript(self._call_id)
        closed, last = transcript.encode(query.history, self.items)
        has_calls = bool(transcript.ids) and not query.tools
        # Tuples compare by identity first, so an unchanged step costs no walk through the tools.
        key = (query.system, query.tools, query.schema, settings, has_calls)
        known, head = self._head
        if key != known:
            head = self._encode_head(query, settings, has_calls)
            self._head = key, head
        return b"".join((head, closed, last, b"]}"))

    def _encode_head(self, query: Query, settings: ModelSettings, has_calls: bool) -> bytes:
        if query.schema is not None and query.schema == self._refused_schema:
            query = msgspec.structs.replace(query, schema=None)
        fields = self.fields(query, settings, has_calls) | dict.fromkeys(self.refused)
        fields = present(**fields | (settings.extra_body or {}) | {self.history_field: None})
        opening = self.opening(query.system)
        return encode(fields | {self.history_field: opening})[:-2] + (b"," if opening else b"")

    def do_without(self, complaint: str, query: Query) -> None:
        """Stop sending the extras that a server complains of."""
        self.refused |= {
            name for name, words in self.optional.items() if re.search(words, complaint)
        }
        if query.schema is not None and re.search(self.schema_words, complaint):
            self._refused_schema = query.schema
        self._head = (), b""

    def reply(self, reader: Reader[Any], history: History) -> Reply:
        if reader.stop is None:
            raise Fault("stopped in the middle of its reply", retryable=True)
        calls: tuple[ToolUse, ...] = ()
        if reader.calls:
            ids = _ids(history)
            # A call cut off before its arguments must not pass for a call without any.
            blank = "{}" if reader.stop == "end" else "{"
            calls = tuple(
                ToolUse(ids.claim(c.id, bool(c.id)), c.name, "".join(c.arguments).strip() or blank)
                for c in reader.calls
            )
        native = reader.native()
        message = Message(
            "assistant",
            "".join(reader.text),
            calls=calls,
            reasoning="".join(reader.reasoning),
            native={"origin": self.origin, **native} if native else None,
        )
        return Reply(message, reader.usage, self.target.model, reader.stop)

    def own(self, message: Message) -> Json:
        """A message's native fields, if this very model wrote them."""
        native = message.native
        return native if native and native.get("origin") == self.origin else {}

    def blocks(self, message: Message) -> Iterator[tuple[str, Json] | ToolUse | Json]:
        """A message's text, calls and signed reasoning, in the order that the model wrote them.

        `layout` holds the reasoning itself, and a slot for each call and each run of text.
        """
        calls, text = iter(message.calls), message.text
        for slot in self.own(message).get("layout", ()):
            match slot:
                case {"type": "text", "length": int(length)}:
                    if text[:length].strip():
                        yield text[:length], slot
                    text = text[length:]
                case {"type": "call"}:
                    if call := next(calls, None):
                        yield call
                case _:
                    yield slot
        if text.strip():
            yield text, {}
        yield from calls


def _ids(history: History) -> Ids:
    ids: Ids
    ids, seen = history.encoded.get(Ids) or (Ids(), 0)
    for index in range(seen, len(history)):
        for call in history[index].calls:
            ids.add(call.id)
    history.encoded[Ids] = ids, len(history)
    return ids


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def parameters(tool: ToolSpec) -> Json:
    """A tool's schema with the two keys that some servers demand and some MCP tools lack."""
    return {"type": "object", "properties": {}, **tool.schema}


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{base64.b64encode(attachment.data).decode()}"
