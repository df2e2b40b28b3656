"""The embedded agent's loop. Its whole state is the tape, so it starts the same way it resumes."""

import asyncio
from collections.abc import Awaitable, Container, Iterable
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from turnkit.chat import Reply
from turnkit.core.calls import MAX_NESTING, TOO_DEEP, Call, is_too_deep
from turnkit.core.errors import ContextOverflow, IncompleteAnswer, StepLimit
from turnkit.core.events import Event, Notice, Retrying
from turnkit.core.ids import new_id
from turnkit.core.messages import Message, ToolUse
from turnkit.kit.compaction import compact, is_crowded
from turnkit.kit.toolbox import Toolbox
from turnkit.tape.view import View
from turnkit.turn.ledger import call_id_of
from turnkit.turn.redaction import REDACTED
from turnkit.turn.spending import checkpoint, spend
from turnkit.turn.turn import Turn

if TYPE_CHECKING:
    from turnkit.kit.agent import EmbeddedAgent

OVERFLOW_RETRIES = 2
"""Compactions after a request is refused as too large, each keeping less than the last."""


_NOTED = (Retrying, Notice)
_decode_arguments = msgspec.json.Decoder(dict).decode


async def run(agent: "EmbeddedAgent", turn: Turn, system: str, toolbox: Toolbox) -> None:
    view = await turn.view()
    await turn.write_off(lambda called: called.idempotent and called.call.id in view.open)
    if view.open:
        await _reject_redacted(turn, view)
    while True:
        if view.open:
            await _make_calls(turn, await toolbox.current(view), list(view.open.values()))
        if turn.parked:
            return
        steered = list(turn.take_steering())
        if not steered and _has_answer(turn, view):
            turn.answered = True
            return
        if turn.ledger.steps >= agent.max_steps:
            raise StepLimit(f"{agent.name} took {agent.max_steps} steps: raise max_steps for more")
        await checkpoint(turn)
        if is_crowded(view, agent.context_window):
            await compact(agent, turn, view)

        reply = await _ask_model(agent, turn, view, system, await toolbox.current(view))
        await turn.say(_with_unused_ids(reply.message, turn.ledger.done))
        await spend(turn, reply.usage, reply.model)
        # A call that the limit cut off is not valid JSON, and goes back to the model as a mistake.
        if reply.stop == "filter":
            raise IncompleteAnswer(f"a content filter cut off the answer of {reply.model}")
        if reply.stop == "length" and not reply.message.calls:
            raise IncompleteAnswer(f"{reply.model} reached its output limit: raise max_tokens")


async def _reject_redacted(turn: Turn, view: View) -> None:
    """Calls that are read back from the tape must not run with a placeholder for a secret."""
    gated = {*turn.ledger.running, *map(call_id_of, turn.ledger.requests.values())}
    for use in list(view.open.values()):
        if REDACTED in use.arguments and use.id not in gated:
            mistake = "Not run: its arguments held a secret, which was not stored."
            await turn.reject(Call(use.id, use.name), mistake)


def _has_answer(turn: Turn, view: View) -> bool:
    last = view.history[-1] if view.history else None
    spoke = last is not None and last.role == "assistant"
    if turn.expected is None:
        return spoke
    if last and spoke and (mistake := turn.expected.offer(turn.clean(last.text))):
        turn.record(Message("user", f"{mistake} Use the final_output tool."))
        return False
    return turn.expected.met


async def _ask_model(
    agent: "EmbeddedAgent", turn: Turn, view: View, system: str, toolbox: Toolbox
) -> Reply:
    def report(event: Event) -> Awaitable[None]:
        return turn.note(event) if isinstance(event, _NOTED) else turn.emit(event)

    turn.delivered, overflows = True, 0
    while True:
        try:
            return await agent.client.complete(
                view.history, system=system, tools=toolbox.specs, sink=report
            )
        except ContextOverflow:
            overflows += 1
            if overflows > OVERFLOW_RETRIES or not await compact(agent, turn, view, overflows):
                raise


def _with_unused_ids(message: Message, used: Container[str]) -> Message:
    """The client makes ids unique in the view, which lacks the calls before a compaction."""
    if not any(use.id in used for use in message.calls):
        return message
    return replace(message, calls=tuple(replace(use, id=new_id()) for use in message.calls))


async def _make_calls(turn: Turn, toolbox: Toolbox, uses: list[ToolUse]) -> None:
    """Edits and commands keep their order, and reads their place among those. The rest overlap."""
    if len(uses) == 1:
        return await _in_order(turn, toolbox, uses)
    kinds = {use.id: tool.kind for use in uses if (tool := toolbox.tools.get(use.name))}
    changes = not {"edit", "shell"}.isdisjoint(kinds.values())
    ordered = ("edit", "shell", "read", "search") if changes else ()
    lanes = [[use for use in uses if kinds.get(use.id) in ordered]]
    lanes += [[use] for use in uses if kinds.get(use.id) not in ordered]
    await asyncio.gather(*(turn.spawn(_in_order(turn, toolbox, lane)) for lane in lanes if lane))
    return None


async def _in_order(turn: Turn, toolbox: Toolbox, uses: Iterable[ToolUse]) -> None:
    for use in uses:
        try:
            input = _decode_arguments(use.arguments or "{}")
        except (msgspec.MsgspecError, RecursionError) as error:
            mistake = f"The arguments are cut off or are not a JSON object ({error})."
            await turn.reject(Call(use.id, use.name), mistake)
            continue
        if len(use.arguments) > MAX_NESTING and is_too_deep(input):
            await turn.reject(Call(use.id, use.name), TOO_DEEP)
        elif (tool := toolbox.tools.get(use.name)) is None:
            names = ", ".join(spec.name for spec in toolbox.specs) or "none"
            mistake = f"There is no such tool. The tools are: {names}."
            await turn.reject(Call(use.id, use.name, input=input), mistake)
        elif await turn.use(tool, use.id, input) is None:
            return
