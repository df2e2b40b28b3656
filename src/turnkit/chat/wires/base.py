"""What the wires share in making a request, and in making a message of its reply."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, ClassVar

import msgspec

from turnkit.chat.body import Body
from turnkit.chat.faults import Fault
from turnkit.chat.values import ModelSettings, Query, Reply
from turnkit.chat.vendors import Target
from turnkit.chat.wires.reader import Json, Reader
from turnkit.chat.wires.rounds import Ids, Round, Transcript
from turnkit.core.messages import History, Message, ToolSpec, ToolUse
from turnkit.core.value import encode

_STALE_REASONING = r"(?i)signature|encrypted.content|thinking.{0,40}block|of type 'reasoning'"
"""Reasoning is signed for one account, and by some models for one system prompt and tool set."""


class Wire(ABC):
    path: ClassVar[str]
    history_field: ClassVar[str] = "messages"
    headers: ClassVar[Mapping[str, str]] = {}
    optional: ClassVar[Mapping[str, str]] = {}
    """Fields that turnkit adds unasked, each with the words of a server that refuses it."""
    schema_words: ClassVar[str]
    """The words of a server that refuses to enforce a schema."""
    mark_last: Callable[[list[Json]], None] | None = None
    """Changes the items of a history's last round."""

    def __init__(self, target: Target, call_id: str) -> None:
        self.target = target
        self.origin = f"{target.wire} {target.model}"
        self.refused: set[str] = set()
        self._call_id = re.compile(call_id)
        self._form: Hashable = self.origin
        """All that `items` depends on. A history is encoded once for each."""
        self._refused_schema: Json | None = None
        self._head: tuple[tuple[object, ...], bytes] = (), b""

    def base(self, path: str) -> str:
        """The API's path, given that of `base_url`."""
        return path

    @abstractmethod
    def reader(self, settings: ModelSettings) -> Reader[Any]: ...

    @abstractmethod
    def fields(self, query: Query, settings: ModelSettings, has_calls: bool) -> Json:
        """The request without its history. A field that is `None` is left out."""

    @abstractmethod
    def items(self, round: Round) -> list[Json]: ...

    def opening(self, system: str) -> list[Json]:
        """The items that stand before the history."""
        return []

    def request(self, query: Query, settings: ModelSettings) -> Body:
        transcript = query.history.encoded.get(self._form)
        if transcript is None:
            transcript = query.history.encoded[self._form] = Transcript(self._call_id)
        rounds = transcript.encode(query.history, self.items, self.mark_last)
        has_calls = bool(transcript.ids) and not query.tools
        # Tuples compare by identity first, so an unchanged step costs no walk through the tools.
        key = (query.system, query.tools, query.schema, settings, has_calls)
        known, head = self._head
        if key != known:
            head = self._encode_head(query, settings, has_calls)
            self._head = key, head
        return head, *rounds, b"]}"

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
        if re.search(_STALE_REASONING, complaint):
            query.history.encoded[self._form] = Transcript(self._call_id, len(query.history))
        self._head = (), b""

    def reply(self, reader: Reader[Any], history: History) -> Reply:
        if reader.fault or reader.stop is None:
            raise reader.fault or Fault("stopped in the middle of its reply", retryable=True)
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

    def blocks(self, message: Message) -> Iterator[tuple[str | ToolUse | None, Json]]:
        """A message's text, calls and signed reasoning, in the order that the model wrote them.

        `layout` has a slot for each run of text and each call. Any other slot is reasoning, which
        comes with `None`, and only if something follows it: the APIs refuse it otherwise.
        """
        calls, text = iter(message.calls), message.text
        reasoning: list[tuple[None, Json]] = []
        for slot in self.own(message).get("layout", ()):
            content: str | ToolUse | None
            if slot["type"] == "text":
                run, text = text[: slot["length"]], text[slot["length"] :]
                content = run if run.strip() else None
            elif slot["type"] == "call":
                content = next(calls, None)
            else:
                reasoning.append((None, slot))
                continue
            if content is not None:
                yield from (*reasoning, (content, slot))
                reasoning.clear()
        if text.strip():
            yield text, {}
        yield from ((call, {}) for call in calls)


def _ids(history: History) -> Ids:
    ids: Ids
    ids, seen = history.encoded.get(Ids) or (Ids(), 0)
    ids.update([call.id for message in history[seen:] if message.calls for call in message.calls])
    history.encoded[Ids] = ids, len(history)
    return ids


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def parameters(tool: ToolSpec) -> Json:
    """A tool's schema with the two keys that some servers demand and some MCP tools lack."""
    return {"type": "object", "properties": {}, **tool.schema}
