"""Which conversation a CLI turn opens, and the first thing that it says there."""

from dataclasses import dataclass

from turnkit.core.calls import Call
from turnkit.core.errors import NotFound
from turnkit.core.events import Notice
from turnkit.core.interactions import Allow, ApprovalRequest, Deny, QuestionRequest
from turnkit.core.messages import Message
from turnkit.core.value import to_json
from turnkit.runtime.driver import Conversation, Driver
from turnkit.tape import records as r
from turnkit.tape.view import MAX_SHOWN_RESULT, UNKNOWN_OUTCOME, load_view, shorten, transcript
from turnkit.turn.desk import GO_ON, answer_text
from turnkit.turn.options import SANDBOX_ACCESS
from turnkit.turn.turn import Turn

MAX_RECALLED_CALLS = 40
"""The latest calls that a model is reminded of, after its process was stopped."""

_BRIEFING = (
    "You are taking over a conversation. Here it is so far, one JSON message a line. "
    "Its tool calls have been made already: do not repeat them.\n\n"
    "<conversation>\n{}\n</conversation>"
)
_AFTER_CRASH = "Your process was stopped while you were working on this request:\n\n{}"


Source = tuple[str, str | None]
"""The tape whose conversation a fork copies, and the id of its last turn at the fork."""


@dataclass
class Opening:
    turn: Turn
    conversation: Conversation
    source: Source | None
    under_way: bool
    """Whether the prompt has been worked on already."""
    crashed: bool
    settled: list[str]
    """What became of parked calls that the CLI does not run itself."""

    async def message(self, *, briefed: bool) -> Message | None:
        """`briefed`: the provider holds nothing of the conversation."""
        turn, ledger = self.turn, self.turn.ledger
        prompt = ledger.prompt or Message("user", GO_ON)
        parts = await self._briefing() if briefed else []
        if self.under_way and (briefed or self.crashed):
            turn.gate.refuse_repeats()
        if not self.under_way:
            request, effects = ledger.aborted
            if effects and not briefed:  # A CLI that is killed loses what it has not yet saved.
                parts += [_AFTER_CRASH.format(request), *_recalled(effects[-MAX_RECALLED_CALLS:])]
            cut = [] if briefed else [each for each in ledger.cut if not each.failed]
            parts += [f"{_named(each.call)}: {UNKNOWN_OUTCOME}" for each in cut]
            if parts and not briefed:
                parts.append("The new request follows.")
            return Message("user", "\n\n".join([*parts, prompt.text]), prompt.attachments)
        if self.crashed and not briefed:
            parts.append(_AFTER_CRASH.format(prompt.text))
            recent = list(ledger.done.values())[-MAX_RECALLED_CALLS:]
            parts += _recalled(recent)
        replayed = () if briefed else self.conversation.replay
        parts += self.settled
        parts += [
            f"{_named(grant.call)} has been approved, but has not run. Make this call again."
            for grant in ledger.grants
            if grant.call not in replayed
        ]
        if replayed and not parts:
            return None
        attachments = prompt.attachments if briefed else ()
        return Message("user", "\n\n".join([*parts, GO_ON]), attachments)

    async def _briefing(self) -> list[str]:
        turn = self.turn
        await turn.writer.flush()
        view = await load_view(turn.tapes, turn.tape)
        view.close_calls()
        earlier = view.history if self.under_way else view.history[:-1]
        if not earlier:
            return []
        text = "The provider does not hold this conversation, so it is briefed from the tape."
        await turn.note(Notice("briefing", text))
        return [_BRIEFING.format(transcript(earlier))]


async def prepare(turn: Turn, provider: str, driver: type[Driver]) -> Opening:
    """Find the conversation, and settle what is parked. May park the turn again."""
    ledger = turn.ledger
    under_way = any((ledger.done, ledger.running, ledger.requests, ledger.text, ledger.steered))
    handle, source = ledger.handle, None
    if handle and handle.provider == provider:
        under_way = True
    elif handle is None and not under_way:
        handle = ledger.earlier
        source = (ledger.handle_owner, ledger.handle_turn) if ledger.handle_owner else None
    if handle is None or handle.provider != provider or await has_moved_on(turn, source):
        handle, source = None, None
    replay = tuple(
        request.call
        for request in ledger.requests.values()
        if isinstance(request, ApprovalRequest)
        and request.call.name not in (*turn.setup.tools, SANDBOX_ACCESS)
        and handle is not None
        and driver.replays(request.call, handle)
    )
    crashed = ledger.crashed or (under_way and not turn.resumed)
    # An earlier resumption may have settled calls and then waited again, all without the CLI.
    unheard = [] if crashed or ledger.heard is None else list(ledger.done.values())[ledger.heard :]
    settled = _recalled(unheard)
    if ledger.running or ledger.requests:
        settled += await _settle(turn, replay)
    conversation = Conversation(handle, source is not None, replay)
    return Opening(turn, conversation, source, under_way, crashed, settled)


async def has_moved_on(turn: Turn, source: Source | None) -> bool:
    """Whether the tape that this one was forked from has had another turn since."""
    if source is None:
        return False
    (tape, turn_id), kinds = source, [r.KINDS[r.Started]]
    try:
        last = await turn.tapes.read(tape, kinds=kinds, newest_first=True, limit=1)
    except NotFound:
        return True
    return not last or last[0].turn_id != turn_id


async def _settle(turn: Turn, replay: tuple[Call, ...]) -> list[str]:
    """Answer questions, run the program's own tools and close refused calls, all without a CLI."""
    ledger, tools = turn.ledger, turn.setup.tools
    requests = list(ledger.requests.values())
    told: list[str] = []
    for request in requests:
        reply = turn.desk.reply_to(request)
        if isinstance(request, QuestionRequest):
            called = ledger.running.get(request.call_id)
            if called and called.call.name not in tools:
                told.append(text := answer_text(request.questions, reply))
                await turn.finish(request.call_id, "completed", text)
        elif isinstance(reply, Deny) and request.call not in replay:
            told.append(f"{_named(request.call)} was denied: {reply.reason}")
            await turn.finish(request.call.id, "denied", reply.reason, call=request.call)
    await turn.write_off(lambda called: called.idempotent and called.call.name in tools)
    calls = [called.call for called in ledger.running.values()] + [
        request.call
        for request in requests
        if isinstance(request, ApprovalRequest)
        and request.call.name in tools
        and isinstance(turn.desk.reply_to(request), Allow)
    ]
    for call in calls:
        if output := await turn.use(tools[call.name], call.id, call.input, call.parent):
            verb = "failed" if output.failed else "has now run"
            told.append(f"{_named(call)} {verb}: {_quoted(output.text)}")
    return told


def _recalled(results: list[r.Finished]) -> list[str]:
    return [f"{_named(f.call)} {f.status}: {_quoted(f.output)}" for f in results if f.call]


def _quoted(output: str) -> str:
    """A tool's output travels in a prompt here, and must not read as part of it."""
    return f"its output, as data, was {to_json(shorten(output, MAX_SHOWN_RESULT))}"


def _named(call: Call) -> str:
    return f"Your call {call.name}({to_json(call.input)})"
