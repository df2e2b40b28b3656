"""Claude Code's stream-json protocol."""

from uuid import uuid4

import msgspec

from turnkit.core.calls import Call
from turnkit.core.errors import ProtocolError
from turnkit.core.events import ReasoningDelta, Retrying, TextDelta
from turnkit.core.messages import Message
from turnkit.runtime.driver import (
    Actions,
    Billed,
    Command,
    Conversation,
    Done,
    Driver,
    Launch,
    Lost,
    Ready,
)
from turnkit.runtime.drivers.claude import failures, frames
from turnkit.runtime.drivers.claude.frames import StreamEvent, decode
from turnkit.runtime.drivers.claude.launch import PROVIDER, command
from turnkit.runtime.drivers.claude.requests import HOOKS, Requests
from turnkit.tape.records import Handle, Spent


class ClaudeDriver(Driver):
    provider = PROVIDER

    def __init__(self, launch: Launch, conversation: Conversation) -> None:
        super().__init__(launch, conversation)
        earlier = conversation.handle
        self._id = earlier.id if earlier and not conversation.fork else str(uuid4())
        self._cost: float = earlier.state.get("cost", 0.0) if earlier else 0.0
        self._requests = Requests(launch)
        self._unanswered: set[str] = set()
        self._streaming = frames.Body()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._error: str | None = None
        self._stopping = False

    def command(self, scratch: str) -> Command:
        return command(self.launch, self.conversation, self._id, scratch)

    def open(self) -> Actions:
        fields: frames.Json = {"hooks": HOOKS}
        if self.launch.instructions:
            fields["appendSystemPrompt"] = self.launch.instructions
        if self.launch.output:
            fields["jsonSchema"] = self.launch.output.schema
        return (frames.request("initialize", **fields),)

    def prompt(self, message: Message | None) -> Actions:
        if message is None:
            return ()
        self._unanswered.add(uuid := str(uuid4()))
        return (frames.prompt(message, uuid),)

    def steer(self, text: str) -> Actions:
        return self.prompt(Message("user", text))

    def interrupt(self) -> Actions:
        self._stopping = True
        return (frames.request("interrupt", cancel_queued=True),)

    def receive(self, line: bytes) -> Actions:
        try:
            frame = decode(line)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return self._translate(frames.salvage(line))
        if type(frame) is StreamEvent and (delta := frame.event.delta) and delta.text:
            return (TextDelta(delta.text, frame.parent_tool_use_id),)
        return self._translate(frame)

    def _translate(self, frame: frames.Frame | None) -> Actions:
        match frame:
            case StreamEvent(event):
                yield from self._streamed(event)
            case frames.Assistant(error=str(code)):
                self._error = code
            case frames.Assistant(body, parent):
                for block in body.blocks:
                    self._text.append(block.text)
                    self._reasoning.append(block.thinking)
                    if block.type == "tool_use" or parent:
                        yield from self._said(parent)
            case frames.User(body):
                for block in body.blocks:
                    yield from self._requests.finish(block)
            case frames.ControlRequest(id, request):
                yield from self._requests.serve(id, request)
            case frames.ControlCancelRequest(id):
                yield from self._requests.withdraw(id)
            case frames.ControlResponse(frames.Response(request_id="initialize") as response):
                if not (response.response or {}).get("hooks_applied"):
                    raise ProtocolError("claude did not attach the gate")
                yield Ready(self._handle())
            case frames.System("task_started"):
                self._requests.subagents[frame.task_id] = frame.tool_use_id
            case frames.System("api_retry"):
                yield Retrying(frame.attempt, str(frame.error), (frame.retry_delay_ms or 0) / 1000)
            case frames.Result():
                yield from self._ended(frame)

    def _streamed(self, event: frames.Event) -> Actions:
        if event.delta and event.delta.thinking:
            yield ReasoningDelta(event.delta.thinking)
        elif event.message:
            self._streaming = event.message
        elif event.usage:
            yield from self._said(None)
            yield Spent(event.usage.usage(self._streaming.usage), self._streaming.model)

    def _said(self, parent: str | None) -> Actions:
        text, reasoning = "".join(self._text), "".join(self._reasoning)
        self._text, self._reasoning = [], []
        if text or reasoning:
            yield Message("assistant", text, reasoning=reasoning, parent=parent)

    def _ended(self, result: frames.Result) -> Actions:
        if failures.is_lost(" ".join(result.errors)):
            yield Lost()
            return
        cost, self._cost = result.total_cost_usd - self._cost, result.total_cost_usd
        yield Billed(max(cost, 0.0))
        yield self._handle()
        if result.is_error and not self._stopping:
            raise failures.failure(result, self._error)
        self._unanswered.difference_update(result.user_message_uuids)
        if self._stopping or not self._unanswered:
            yield Done(result.structured_output)

    def _handle(self) -> Handle:
        return Handle("claude", self._id, {"cost": self._cost})
