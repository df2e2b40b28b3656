"""OpenAI's chat completions, and the many servers that speak something like it."""

import re
from typing import Any

from turnkit.chat.body import data_url
from turnkit.chat.values import ModelSettings, Query
from turnkit.chat.vendors import VENDORS, Target
from turnkit.chat.wires.base import Wire, parameters
from turnkit.chat.wires.chunks import ChunkReader
from turnkit.chat.wires.reader import Json
from turnkit.chat.wires.rounds import Round, contents
from turnkit.core.messages import Attachment, Image, Message

_UNWANTED_REASONING = r"\breasoning(_content|_details)?\W{1,4}(is unsupported|Extra inputs)"
"""Some servers stream a model's reasoning, and then refuse to take it back."""


class Completions(Wire):
    path = "/chat/completions"
    optional = {"stream_options": "stream_options|include_usage"}  # noqa: RUF012
    schema_words = "response_format|json_schema|grammar"

    def __init__(self, target: Target) -> None:
        super().__init__(target, target.vendor.call_id)
        self._token_limit = "max_tokens"
        self._dialect = target.vendor
        self._returns_reasoning = True

    def reader(self, settings: ModelSettings) -> ChunkReader:
        return ChunkReader()

    def do_without(self, complaint: str, query: Query) -> None:
        # Newer OpenAI models demand this name. Servers that do not know it ignore it in silence.
        if "max_completion_tokens" in complaint:
            self._token_limit = "max_completion_tokens"
        if re.search(_UNWANTED_REASONING, complaint):
            self._returns_reasoning = False
        for vendor in VENDORS.values():
            plain = not self._dialect.complaint  # Changing only once bounds the requests.
            if plain and vendor.complaint and re.search(vendor.complaint, complaint):
                self._dialect, self._call_id = vendor, re.compile(vendor.call_id)
        if self._dialect is not self.target.vendor or not self._returns_reasoning:
            self._form = self.origin, self._dialect.complaint, self._returns_reasoning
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
            forced = settings.forced_tool
            fields["tool_choice"] = _function(name=forced) if forced else settings.tool_choice
            fields["parallel_tool_calls"] = settings.parallel_tool_calls
        if query.schema:
            schema = {"name": "answer", "strict": True, "schema": query.schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        return fields

    def opening(self, system: str) -> list[Json]:
        return [{"role": "system", "content": system}] if system else []

    def items(self, round: Round) -> list[Json]:
        items = [self._assistant(round.said)] if round.said else []
        if (user := round.user) and not (round.results or user.attachments):
            items.append({"role": "user", "content": user.text})
            return items
        shown: list[str | Attachment] = []
        for result in round.results:
            items.append({"role": "tool", "tool_call_id": result.call_id, "content": result.text})
            if result.attachments:  # A tool message holds only text.
                label = f"Attached to the result of call {result.call_id}:"
                shown += contents(Message("user", label, result.attachments))
        if round.user:
            shown += contents(round.user)
        if shown:
            if round.results and self._dialect.answers_results:
                items.append({"role": "assistant", "content": "OK."})
            texts = [part for part in shown if isinstance(part, str)]
            content = "\n\n".join(texts) if len(texts) == len(shown) else list(map(_part, shown))
            items.append({"role": "user", "content": content})
        return items

    def _assistant(self, said: list[Message]) -> Json:
        # "" and not null: OpenAI takes both, and many chat templates fail on null.
        item: Json = {**self._dialect.unsigned_message, "role": "assistant", "content": ""}
        calls: list[Json] = []
        for message in said:
            if (text := message.text).strip():
                item["content"] = f"{item['content']}\n\n{text}" if item["content"] else text
            if not (message.native or message.calls):
                continue
            own = self.own(message)
            if "details" in own and self._returns_reasoning:
                item["reasoning_details"] = own["details"]
            elif "field" in own and self._returns_reasoning:
                item[own["field"]] = message.reasoning
            signed = own.get("calls")
            for position, call in enumerate(message.calls):
                extra = signed.get(str(position), {}) if signed else self._dialect.unsigned_call
                function = {"name": call.name, "arguments": call.arguments}
                calls.append({"id": call.id, "type": "function", "function": function, **extra})
        return {**item, "tool_calls": calls} if calls else item


def _function(**function: Any) -> Json:
    return {"type": "function", "function": function}


def _part(part: str | Attachment) -> Json:
    match part:
        case str():
            return {"type": "text", "text": part}
        case Image():
            return {"type": "image_url", "image_url": {"url": data_url(part)}}
    return {"type": "file", "file": {"filename": part.name, "file_data": data_url(part)}}
