"""OpenAI's chat completions, and the many servers that speak something like it."""

from typing import Any

import msgspec
from msgspec import Struct

from turnkit.chat.faults import Fault, reported
from turnkit.chat.values import ModelSettings, Query, Stop
from turnkit.chat.vendors import Target
from turnkit.chat.wires.base import Draft, Json, Reader, Wire, data_url, parameters
from turnkit.chat.wires.rounds import Round, contents
from turnkit.core.messages import Attachment, Image, Message
from turnkit.core.results import Usage
from turnkit.core.value import to_json


class Completions(Wire):
    path = "/chat/completions"
    optional = {"stream_options": "stream_options|include_usage"}  # noqa: RUF012
    schema_words = "response_format|json_schema|grammar"

    def __init__(self, target: Target) -> None:
        super().__init__(target, target.vendor.call_id)
        self._token_limit = target.vendor.token_limit

    def reader(self) -> "ChunkReader":
        return ChunkReader()

    def do_without(self, complaint: str, query: Query) -> None:
        if "max_completion_tokens" in complaint:  # It is either demanded or unknown.
            is_new = self.target.vendor.token_limit == "max_completion_tokens"
            if not is_new or "too large" not in complaint:
                self._token_limit = "max_tokens" if is_new else "max_completion_tokens"
        super().do_without(complaint, query)

    def fields(self, query: Query, settings: ModelSettings, has_calls: bool) -> Json:
        fields: Json = {
            "model": self.target.name,
            "stream": True,
            "stream_options": {"include_usage": True},
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            self._token_limit: settings.max_tokens,
            "reasoning_effort": settings.reasoning_effort,
        }
        if query.tools:
            fields["tools"] = [
                _function(name=tool.name, description=tool.description, parameters=parameters(tool))
                for tool in query.tools
            ]
            choice = settings.tool_choice
            is_mode = choice in (None, "auto", "none", "required")
            fields["tool_choice"] = choice if is_mode else _function(name=choice)
            fields["parallel_tool_calls"] = settings.parallel_tool_calls
        if query.schema:
            schema = {"name": "answer", "strict": True, "schema": query.schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        return fields

    def opening(self, system: str) -> list[Json]:
        return [{"role": "system", "content": system}] if system else []

    def items(self, round: Round, last: bool) -> list[Json]:
        items = [self._assistant(round.said)] if round.said else []
        shown: list[str | Attachment] = []
        for result in round.results:
            items.append({"role": "tool", "tool_call_id": result.call_id, "content": result.text})
            if result.attachments:  # A tool message holds only text.
                label = f"Attached to the result of call {result.call_id}:"
                shown += contents(Message("user", label, result.attachments))
        if round.user:
            shown += contents(round.user)
        if shown:
            if round.results and self.target.vendor.answers_results:
                items.append({"role": "assistant", "content": "OK."})
            texts = [part for part in shown if isinstance(part, str)]
            content = "\n\n".join(texts) if len(texts) == len(shown) else list(map(_part, shown))
            items.append({"role": "user", "content": content})
        return items

    def _assistant(self, said: list[Message]) -> Json:
        vendor = self.target.vendor
        # "" and not null: OpenAI takes both, and many chat templates fail on null.
        item: Json = {"role": "assistant", "content": "\n\n".join([m.text for m in said if m.text])}
        calls: list[Json] = []
        for message in said:
            own = self.own(message)
            if "details" in own:
                item["reasoning_details"] = own["details"]
            elif "field" in own:
                item[own["field"]] = message.reasoning
            signed = own.get("calls")
            for position, call in enumerate(message.calls):
                extra = signed.get(str(position), {}) if signed else vendor.unsigned_call
                function = {"name": call.name, "arguments": call.arguments}
                calls.append({"id": call.id, "type": "function", "function": function, **extra})
        return {**vendor.unsigned_message, **item, "tool_calls": calls} if calls else item


def _function(**function: Any) -> Json:
    return {"type": "function", "function": function}


def _part(part: str | Attachment) -> Json:
    match part:
        case str():
            return {"type": "text", "text": part}
        case Image():
            return {"type": "image_url", "image_url": {"url": data_url(part)}}
    return {"type": "file", "file": {"filename": part.name, "file_data": data_url(part)}}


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


class Choice(Struct, gc=False):
    index: int | None = None
    delta: Piece | None = None
    message: Piece | None = None
    finish_reason: str | None = None
    error: Any = None


class Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class Counts(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None
    prompt_cache_hit_tokens: int | None = None
    cost: Any = None

    def usage(self) -> Usage:
        prompt = self.prompt_tokens or 0
        read = self.prompt_tokens_details or Details()
        written = self.completion_tokens_details or Details()
        return Usage(
            prompt,
            # Gemini and xAI count reasoning in the total alone.
            max(self.completion_tokens or 0, (self.total_tokens or 0) - prompt),
            read.cached_tokens or self.prompt_cache_hit_tokens or 0,
            read.cache_write_tokens or 0,
            written.reasoning_tokens or 0,
            float(self.cost) if isinstance(self.cost, int | float) else None,
        )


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
    "model_length": "length",
    "content_filter": "filter",
    "prohibited_content": "filter",
    "recitation": "filter",
    "refusal": "filter",
    "safety": "filter",
    "sensitive": "filter",
}
_FAILURES = ("abort", "error", "insufficient_system_resource", "network_error")


class ChunkReader(Reader[Chunk]):
    decode = msgspec.json.Decoder(Chunk, strict=False).decode

    def __init__(self) -> None:
        super().__init__()
        self._native: Json = {}
        self._by_index: dict[int | None, Draft] = {}
        self._details: list[list[Json]] = []
        self._refused = False

    def receive(self, frame: Chunk) -> None:
        if frame.error:
            raise reported(frame.error)
        if counts := frame.usage or (frame.x_groq and frame.x_groq.usage):
            if counts.prompt_tokens or counts.completion_tokens:
                self.usage = counts.usage()  # Repeats are running totals.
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
                self.stop = "end"
            if choice.error:
                raise reported(choice.error)
            if choice.finish_reason:
                self._finish(choice.finish_reason.lower())

    def end(self) -> None:
        super().end()
        if self.text or self.calls:  # Some servers never give a reason.
            self._finish("stop")

    def native(self) -> Json:
        if self._details:
            self._native["details"] = list(map(_joined, self._details))
        return self._native

    def _finish(self, reason: str) -> None:
        if reason in _FAILURES or "malformed_function_call" in reason:
            raise Fault(f"gave up on its reply ({reason})", retryable=True)
        if self.stop in (None, "end"):
            self.stop = "filter" if self._refused else _STOPS.get(reason.partition(":")[0], "end")

    def _piece(self, piece: Piece) -> None:
        if thought := piece.reasoning_content or piece.reasoning:
            self._native["field"] = "reasoning_content" if piece.reasoning_content else "reasoning"
            self.think(thought)
        if isinstance(content := piece.content, str):
            self.say(content)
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
        arguments = function.arguments
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else to_json(arguments)
        if not (call_id or name or arguments or piece.extra_content):
            return
        draft = self._draft(piece.index, call_id, name, arguments)
        if draft is None:
            self.calls.append(draft := Draft(call_id, name))
        elif name != draft.name:
            draft.name += name
        self._by_index[piece.index] = self._by_index[None] = draft
        draft.id = draft.id or call_id
        if arguments:
            if draft.arguments == ["{}"] and arguments.strip():  # It was a placeholder.
                draft.arguments.clear()
            draft.arguments.append(arguments)
        if piece.extra_content:
            signed = self._native.setdefault("calls", {})
            signed[str(self.calls.index(draft))] = {"extra_content": piece.extra_content}

    def _draft(self, index: int | None, call_id: str, name: str, arguments: str) -> Draft | None:
        """The call that a piece continues. Indexes may be absent or all 0, and ids reused."""
        draft = self._by_index.get(index)
        if draft is None:
            return None
        if call_id and draft.id and call_id != draft.id:
            # Some servers make up an id for every piece, so only a name starts a call.
            known = next((call for call in self.calls if call.id == call_id), None)
            if known is None:
                return None if name else draft
            draft = known
        if not name or not draft.name:
            return draft
        if not draft.arguments:
            # A name in pieces has its id only on the first.
            return None if name != draft.name and (call_id or index is None) else draft
        if name == draft.name and call_id and not arguments:
            return draft  # The id and name may be repeated on every piece.
        is_next = arguments.lstrip()[:1] in ("", "{") and _is_whole(draft.arguments)
        return None if is_next or name != draft.name else draft


def _is_whole(arguments: list[str]) -> bool:
    if not arguments[-1].rstrip().endswith("}"):
        return False
    try:
        msgspec.json.decode("".join(arguments))
    except (ValueError, RecursionError):
        return False
    return True


def _joined(pieces: list[Json]) -> Json:
    whole = {key: value for piece in pieces for key, value in piece.items() if value is not None}
    for key in whole.keys() & {"text", "summary"}:
        whole[key] = "".join(str(piece.get(key) or "") for piece in pieces)
    return whole
