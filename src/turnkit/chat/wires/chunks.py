"""A chat-completions reply, in the many forms that servers give it."""

import re
from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from turnkit.chat.faults import Fault, reported
from turnkit.chat.values import Stop
from turnkit.chat.wires.reader import Details, Draft, Json, Reader, as_text
from turnkit.core.results import Usage


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class CallPiece(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: Function | None = None
    extra_content: Json | None = None


class Part(Struct, gc=False):
    text: str | None = None
    thinking: "str | list[Part] | None" = None


class Piece(Struct, gc=False):
    content: str | list[Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[CallPiece] | None = None


class Counts(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None
    prompt_cache_hit_tokens: int | None = None
    cost: Any = None

    def usage(self) -> Usage:
        prompt, cost = self.prompt_tokens or 0, self.cost
        read = self.prompt_tokens_details or Details()
        written = self.completion_tokens_details or Details()
        return Usage(
            prompt,
            # Gemini and xAI count reasoning in the total alone.
            max(self.completion_tokens or 0, (self.total_tokens or 0) - prompt),
            read.cached_tokens or self.prompt_cache_hit_tokens or 0,
            read.cache_write_tokens or 0,
            written.reasoning_tokens or 0,
            float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e9 else None,
        )


class Choice(Struct, gc=False):
    index: int | None = None
    delta: Piece | None = None
    message: Piece | None = None
    finish_reason: str | None = None
    usage: Counts | None = None
    """Where Moonshot puts it."""
    error: Any = None


class Groq(Struct, gc=False):
    usage: Counts | None = None


class Chunk(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Counts | None = None
    x_groq: Groq | None = None
    error: Any = None
    message: Any = None
    """With no choices: an error that has no envelope."""
    code: Any = None


_STOPS: dict[str, Stop] = {
    "length": "length",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "model_length": "length",
    "blocklist": "filter",
    "content_filter": "filter",
    "prohibited_content": "filter",
    "recitation": "filter",
    "refusal": "filter",
    "safety": "filter",
    "sensitive": "filter",
    "spii": "filter",
}
_OPEN, _CLOSE = "<think>", "</think>"
_MAX_HELD = 64
"""Characters of leading space that are held back in case a `<think>` tag follows."""
_FAILURES = ("abort", "error", "insufficient_system_resource", "network_error")
_MAX_NAME = 1024
"""Characters after which a name's further pieces are dropped. No tool has so long a name."""
_TOKENS = re.compile(r'\\.?|["{}[\]]', re.DOTALL)
_DEPTHS = {"{": 1, "[": 1, "}": -1, "]": -1}


class _Progress:
    """How far a call's arguments have come. Asked at every piece, it reads each only once."""

    def __init__(self) -> None:
        self._read = self._depth = 0
        self._escape = ""
        self._quoted = self._closed = self._whole = False

    def is_whole(self, arguments: list[str]) -> bool:
        if self._read < len(arguments):
            self._scan("".join([self._escape, *arguments[self._read :]]))
            self._read, self._whole = len(arguments), False
            outside = not (self._closed or self._quoted or self._depth > 0)
            if outside and arguments[-1].rstrip().endswith("}"):
                # If they are not JSON by now, nothing that follows can make them so.
                self._closed, self._whole = True, _is_json("".join(arguments))
        return self._whole

    def _scan(self, text: str) -> None:
        self._escape = ""
        for token in _TOKENS.findall(text):
            if token == '"':
                self._quoted = not self._quoted
            elif token == "\\":
                self._escape = token
            elif not self._quoted:
                self._depth += _DEPTHS.get(token, 0)


class ChunkReader(Reader[Chunk]):
    decode = msgspec.json.Decoder(Chunk, strict=False).decode

    def __init__(self) -> None:
        super().__init__()
        self._native: Json = {}
        self._by_index: dict[int | None, Draft] = {}
        self._by_id: dict[str, Draft] = {}
        self._extras: dict[Draft, Json] = {}
        self._progress: dict[Draft, _Progress] = defaultdict(_Progress)
        self._details: list[list[Json]] = []
        self._refused = False
        self._held: str | None = ""
        """Content that may be part of a `<think>` tag, until the answer proper begins."""
        self._in_tag = False

    def receive(self, frame: Chunk) -> None:
        if frame.error:
            raise reported(frame.error)
        if counts := frame.usage or (frame.x_groq and frame.x_groq.usage):
            self._count(counts)
        elif frame.message and frame.choices is None:
            raise reported({"message": frame.message, "code": frame.code})
        for choice in frame.choices or ():
            if choice.index:
                continue
            if piece := choice.delta:
                self._piece(piece)
            elif choice.message and not (self.text or self.calls):  # It ignored `stream`.
                for position, call in enumerate(choice.message.tool_calls or ()):
                    call.index = position
                self._piece(choice.message)
                self._finish("stop")
            if choice.usage and not counts:
                self._count(choice.usage)
            if choice.error:
                raise reported(choice.error)
            if choice.finish_reason:
                self._finish(choice.finish_reason.lower())

    def end(self) -> None:
        super().end()
        if self.text or self.calls or self._held:  # Some servers never give a reason.
            self._finish("stop")

    def native(self) -> Json:
        if self._details:
            self._native["details"] = list(map(_joined, self._details))
        if self._extras:
            self._native["calls"] = {
                str(position): {"extra_content": self._extras[call]}
                for position, call in enumerate(self.calls)
                if call in self._extras
            }
        return self._native

    def _count(self, counts: Counts) -> None:
        if counts.prompt_tokens or counts.completion_tokens:
            self.usage = counts.usage()  # Repeats are running totals.

    def _finish(self, reason: str) -> None:
        if reason in _FAILURES or "malformed_function_call" in reason:
            raise Fault(f"gave up on its reply ({reason})", retryable=True)
        if self._held:
            (self.think if self._in_tag else self.say)(self._held)
            self._held = ""
        if self.stop in (None, "end"):
            self.stop = "filter" if self._refused else _STOPS.get(reason.partition(":")[0], "end")

    def _piece(self, piece: Piece) -> None:
        if thought := piece.reasoning_content or piece.reasoning:
            self._native["field"] = "reasoning_content" if piece.reasoning_content else "reasoning"
            self.think(thought)
        if isinstance(content := piece.content, str):
            if self._held is None:
                self.say(content)
            else:
                self._untag(self._held + content)
        elif content:
            for part in content:
                self._part(part)
        if piece.refusal:
            self._refused = True
            self.say(piece.refusal)
        if piece.reasoning_details:
            for detail in piece.reasoning_details:
                self._detail(detail)
        if piece.tool_calls:
            for call in piece.tool_calls:
                self._call(call)

    def _untag(self, text: str) -> None:
        """A server with no reasoning parser leaves it at the start of the content, in tags."""
        if not self._in_tag and text.lstrip().startswith(_OPEN):
            self._in_tag, text = True, text.lstrip().removeprefix(_OPEN)
        if self._in_tag:
            thought, closed, text = text.partition(_CLOSE)
            if not closed:
                start = thought.rfind("<")
                if start >= 0 and _CLOSE.startswith(thought[start:]):
                    thought, text = thought[:start], thought[start:]
            self.think(thought)
            self._in_tag = not closed
        if self.reasoning and not self._in_tag:
            text = text.lstrip("\n")
        if self._in_tag or (len(text) < _MAX_HELD and _OPEN.startswith(text.lstrip())):
            self._held = text
        else:
            self._held = None
            self.say(text)

    def _part(self, part: Part) -> None:
        if isinstance(part.thinking, list):
            self.think("".join(inner.text or "" for inner in part.thinking))
        else:
            self.think(part.thinking or "")
        self.say(part.text or "")

    def _detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block in pieces, and wants it back whole."""
        last = self._details[-1][-1] if self._details else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if last and same and "data" not in detail and not last.get("signature"):
            self._details[-1].append(detail)
        else:
            self._details.append([detail])

    def _call(self, piece: CallPiece) -> None:
        function = piece.function or Function()
        call_id, name = "" if piece.id is None else str(piece.id), function.name or ""
        arguments = as_text(function.arguments)
        if not (call_id or name or arguments or piece.extra_content):
            return
        draft = self._draft(piece.index, call_id, name, arguments)
        if draft is None:
            self.calls.append(draft := Draft(call_id, name))
        elif not name and self._starts_anew(draft, arguments):
            self.calls.append(draft := Draft(draft.id, draft.name))
        elif name != draft.name and len(draft.name) < _MAX_NAME:
            draft.name += name
        self._by_index[piece.index] = self._by_index[None] = draft
        draft.id = draft.id or call_id
        self._by_id.setdefault(draft.id, draft)
        if arguments:
            if draft.arguments == ["{}"] and arguments.strip():  # It was a placeholder.
                draft.arguments.clear()
                self._progress.pop(draft, None)
            draft.arguments.append(arguments)
        if piece.extra_content:
            self._extras[draft] = piece.extra_content

    def _draft(self, index: int | None, call_id: str, name: str, arguments: str) -> Draft | None:
        """The call that a piece continues. Indexes may be absent or all 0, and ids reused."""
        draft = self._by_index.get(index)
        if draft is None:
            return None
        if call_id and draft.id and call_id != draft.id:
            # Some servers make up an id for every piece, so only a name starts a call.
            if (known := self._by_id.get(call_id)) is None:
                return None if name else draft
            draft = known
        if not name or not draft.name:
            return draft
        if not draft.arguments:
            # A name in pieces has its id only on the first.
            return None if name != draft.name and (call_id or index is None) else draft
        if name == draft.name and call_id and not arguments:
            draft.repeated = True  # Some servers send the id and name with every piece.
            return draft
        is_next = arguments.lstrip()[:1] in ("", "{") and self._is_whole(draft)
        return None if is_next or name != draft.name else draft

    def _starts_anew(self, draft: Draft, arguments: str) -> bool:
        """Whether these are the arguments of a further call, whose opening looked like a repeat."""
        return draft.repeated and arguments.startswith("{") and self._is_whole(draft)

    def _is_whole(self, draft: Draft) -> bool:
        return self._progress[draft].is_whole(draft.arguments)


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _joined(pieces: list[Json]) -> Json:
    whole = {key: value for piece in pieces for key, value in piece.items() if value is not None}
    for key in whole.keys() & {"text", "summary"}:
        whole[key] = "".join(str(piece.get(key) or "") for piece in pieces)
    return whole
