"""What the model says and what that uses, from the frames of its replies."""

from turnkit.core.events import ReasoningDelta, Retrying, TextDelta
from turnkit.core.messages import Message
from turnkit.core.results import Usage
from turnkit.runtime.driver import Actions, Billed
from turnkit.runtime.drivers.claude.frames import Block, Body, Event, Result
from turnkit.tape.records import Spent


class Answer:
    """Lasts until a result. The CLI streams the main agent's replies, but not a subagent's."""

    def __init__(self) -> None:
        self._stream = Body()
        self._streaming = False
        self._blocks: list[Block] = []
        """The streamed blocks that are not yet in a `Message`."""
        self._counted: dict[str | None, str] = {}
        """Each agent's latest reply that came with no stream."""
        self._spent = Usage()
        self._breaks = 0

    def streamed(self, event: Event) -> Actions:
        if event.delta and event.delta.thinking:
            yield ReasoningDelta(event.delta.thinking)
        elif event.type == "message_start" and event.message:
            self._stream, self._streaming = event.message, True
        elif event.type == "message_delta" and event.usage:
            self._streaming = False
            yield from self.flush()
            yield self._spend(event.usage.usage(self._stream.usage), self._stream.model)
        elif event.type == "message_stop" and self._streaming:
            self._streaming, self._blocks = False, []
            self._breaks += 1
            yield Retrying(self._breaks, "the stream broke off")

    def block(self, body: Body, parent: str | None) -> Actions:
        if body.id == self._stream.id:
            self._blocks += body.blocks
            if any(block.type == "tool_use" for block in body.blocks):
                yield from self.flush()  # The call is gated before the stream ends.
            return
        for message in _message(body.blocks, parent):
            if message.reasoning:
                yield ReasoningDelta(message.reasoning, parent)
            if message.text:
                yield TextDelta(message.text, parent)
            yield message
        if body.usage and self._counted.get(parent) != body.id:
            self._counted[parent] = body.id
            yield self._spend(body.usage.usage(), body.model)

    def flush(self) -> Actions:
        blocks, self._blocks = self._blocks, []
        return _message(blocks, None)

    def settle(self, result: Result) -> Actions:
        """Only the result has the cost, and counts compaction and all of a subagent's output."""
        models = result.model_usage_since_last_result.values()
        total, spent = sum((model.usage() for model in models), Usage()), self._spent
        rest = Usage(
            max(total.input_tokens - spent.input_tokens, 0),
            max(total.output_tokens - spent.output_tokens, 0),
            max(total.cache_read_tokens - spent.cache_read_tokens, 0),
            max(total.cache_write_tokens - spent.cache_write_tokens, 0),
            total.reasoning_tokens,
        )
        if rest != Usage():
            yield Spent(rest, self._stream.model)
        if total.cost is not None:
            yield Billed(total.cost)

    def _spend(self, usage: Usage, model: str | None) -> Spent:
        self._spent += usage
        return Spent(usage, model)


def _message(blocks: list[Block], parent: str | None) -> list[Message]:
    text = "".join(block.text for block in blocks)
    reasoning = "".join(block.thinking for block in blocks)
    said = Message("assistant", text, reasoning=reasoning, parent=parent)
    return [said] if text or reasoning else []
