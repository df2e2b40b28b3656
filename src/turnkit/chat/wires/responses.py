"""OpenAI's responses, used without server-side state: the tape is the only state."""

from typing import Any

import msgspec
from msgspec import Struct

from turnkit.chat.body import data_url
from turnkit.chat.faults import reported
from turnkit.chat.values import ModelSettings, Query
from turnkit.chat.vendors import Target
from turnkit.chat.wires.base import Wire, parameters, present
from turnkit.chat.wires.reader import Details, Draft, Json, Reader, as_text
from turnkit.chat.wires.rounds import Round, contents
from turnkit.core.messages import Attachment, Image, Message, ToolUse
from turnkit.core.results import Usage


class Responses(Wire):
    path = "/responses"
    history_field = "input"
    optional = {  # noqa: RUF012
        "include": "Encrypted content is not supported|'include'",
        "summary": "reasoning.summar",
    }
    schema_words = "text.format|response_format|json_schema"

    def __init__(self, target: Target) -> None:
        super().__init__(target, r".{1,64}")

    def reader(self, settings: ModelSettings) -> "ItemReader":
        return ItemReader(settings.max_tokens)

    def fields(self, query: Query, settings: ModelSettings, has_calls: bool) -> Json:
        effort = settings.reasoning_effort
        summary = None if effort == "none" or "summary" in self.refused else "auto"
        fields: Json = {
            "model": self.target.name,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "instructions": query.system or None,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "max_output_tokens": settings.max_tokens,
            "reasoning": effort and present(effort=effort, summary=summary),
        }
        if query.tools:
            fields["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": parameters(tool),
                    "strict": False,  # Left out, it makes every optional parameter required.
                }
                for tool in query.tools
            ]
            fields["tool_choice"] = settings.tool_choice
            if settings.forced_tool:
                fields["tool_choice"] = {"type": "function", "name": settings.forced_tool}
            fields["parallel_tool_calls"] = settings.parallel_tool_calls
        if query.schema:
            form = {"type": "json_schema", "name": "answer", "strict": True, "schema": query.schema}
            fields["text"] = {"format": form}
        return fields

    def items(self, round: Round) -> list[Json]:
        items = [_said(*block) for message in round.said for block in self.blocks(message)]
        items += (
            {"type": "function_call_output", "call_id": result.call_id, "output": _content(result)}
            for result in round.results
        )
        if round.user:
            items.append({"type": "message", "role": "user", "content": _content(round.user)})
        return items


def _said(content: str | ToolUse | None, slot: Json) -> Json:
    if content is None:
        return slot
    if isinstance(content, ToolUse):
        call = {"call_id": content.id, "name": content.name, "arguments": content.arguments}
        return present(type="function_call", id=slot.get("id"), **call)
    message = present(type="message", role="assistant", content=content, phase=slot.get("phase"))
    if "id" in slot:
        text = {"type": "output_text", "text": content, "annotations": []}
        message |= {"id": slot["id"], "status": "completed", "content": [text]}
    return message


def _content(message: Message) -> str | list[Json]:
    return [_part(part) for part in contents(message)] if message.attachments else message.text


def _part(part: str | Attachment) -> Json:
    match part:
        case str():
            return {"type": "input_text", "text": part}
        case Image():
            return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
    return {"type": "input_file", "filename": part.name, "file_data": data_url(part)}


class Part(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class Item(Struct, gc=False):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    content: list[Part] | None = None
    phase: str | None = None
    summary: list[Json] | None = None
    encrypted_content: str | None = None


class Counts(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: Details | None = None
    output_tokens_details: Details | None = None

    def usage(self) -> Usage:
        read = self.input_tokens_details or Details()
        return Usage(
            self.input_tokens or 0,
            self.output_tokens or 0,
            read.cached_tokens or 0,
            read.cache_write_tokens or 0,
            (self.output_tokens_details or Details()).reasoning_tokens or 0,
        )


class Response(Struct, gc=False):
    status: str | None = None
    output: list[Item] | None = None
    usage: Counts | None = None
    incomplete_details: Json | None = None
    error: Any = None


class Frame(Struct, gc=False):
    type: str = ""
    delta: Any = None
    summary_index: int | None = None
    item: Item | None = None
    response: Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


class ItemReader(Reader[Frame]):
    """Deltas are shown as they come. Calls and signatures are taken from the finished items."""

    decode = msgspec.json.Decoder(Frame).decode

    def __init__(self, max_tokens: int | None) -> None:
        super().__init__()
        self._max_tokens = max_tokens
        self._layout: list[Json] = []
        self._items = 0
        self._placed = 0
        """How many pieces of `text` belong to finished items."""
        self._refused = False

    def receive(self, frame: Frame) -> None:
        match frame.type:
            case "response.output_text.delta" | "response.refusal.delta":
                self._refused |= frame.type == "response.refusal.delta"
                self.say(str(frame.delta or ""))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.think(str(frame.delta or ""))
            case "response.reasoning_summary_part.added" if frame.summary_index:
                self.think("\n\n")
            case "response.output_item.done" if frame.item:
                self._item(frame.item)
            case "response.completed" | "response.incomplete" | "response.failed" if frame.response:
                self._finish(frame.response.status or frame.type[9:], frame.response)
            case _ if frame.error or frame.type == "error":
                raise reported(frame.error or {"code": frame.code, "message": frame.message})

    def native(self) -> Json:
        if any(slot["type"] == "reasoning" for slot in self._layout):
            return {"layout": self._layout}
        # An item's id is refused without the reasoning that came before it.
        layout = [present(**slot | {"id": None}) for slot in self._layout]
        return {"layout": layout} if any("phase" in slot for slot in layout) else {}

    def _item(self, item: Item) -> None:
        self._items += 1
        match item.type:
            case "message":
                if self._placed == len(self.text):  # It came without deltas.
                    for part in item.content or ():
                        self._refused |= bool(part.refusal)
                        self.say(part.text or part.refusal or "")
                length, self._placed = sum(map(len, self.text[self._placed :])), len(self.text)
                slot = present(type="text", length=length, id=item.id, phase=item.phase)
            case "function_call":
                self.calls.append(call := Draft(item.call_id or item.id or "", item.name or ""))
                call.arguments.append(as_text(item.arguments))
                slot = present(type="call", id=item.id)
            case "reasoning" if item.encrypted_content:
                slot = present(type="reasoning", id=item.id, summary=item.summary or [])
                slot["encrypted_content"] = item.encrypted_content
            case _:
                return
        self._layout.append(slot)

    def _finish(self, status: str, response: Response) -> None:
        if response.error or status in ("failed", "cancelled"):
            raise reported(response.error)
        for item in (response.output or [])[self._items :]:
            self._item(item)
        if response.usage:
            self.usage = response.usage.usage()
        if self._refused or (response.incomplete_details or {}).get("reason") == "content_filter":
            self.stop = "filter"
        else:
            # llama.cpp calls a response completed though the limit cut it off.
            at_limit = self._max_tokens and self.usage.output_tokens >= self._max_tokens
            self.stop = "length" if status == "incomplete" or at_limit else "end"
        self.end()
