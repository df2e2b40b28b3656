"""A turn's events, read back from its tape."""

from collections.abc import AsyncIterator, Iterator

from msgspec.structs import replace

from turnkit.core import events as e
from turnkit.core.calls import Call
from turnkit.core.interactions import ApprovalRequest
from turnkit.core.messages import Message
from turnkit.core.results import Usage
from turnkit.tape import Tapes
from turnkit.tape import records as r
from turnkit.turn.board import board_of
from turnkit.turn.turn import Turn

_PAGE = 256
"""Entries that a follower reads at a time."""
_SHOWN = 1 << 32
"""A cursor is an entry's id, plus this for each character shown of the message after it."""


class Retelling:
    """Turns one turn's records into the events that its sink got. A message is one delta."""

    def __init__(self, tape: str) -> None:
        self.shown = 0
        """The characters of the next message that have gone out as live deltas."""
        self._tape = tape
        self._calls: dict[str, Call] = {}
        self._usage = Usage()
        self._queued = False

    def events(self, record: r.Record | None) -> Iterator[e.Event]:
        match record:
            case r.Started() if self._queued:  # A worker takes it up, which resumes nothing.
                self._queued = False
            case r.Started():
                self.shown, self._queued = 0, "ticket" in record.settings
                yield e.TurnStarted(record.turn_id, self._tape, record.agent, record.resumed)
            case Message(role="assistant"):
                shown = 0
                if record.parent is None:
                    shown, self.shown = self.shown, 0
                if record.reasoning and not shown:
                    yield e.ReasoningDelta(record.reasoning, record.parent)
                if text := record.text[shown:]:
                    yield e.TextDelta(text, record.parent)
            case r.Called():
                self._calls[record.call.id] = record.call
                yield e.ToolCall.of(record.call, "running")
            case r.Finished() if call := self._calls.pop(record.call_id, record.call):
                yield e.ToolCall.of(call, record.status, record.output)
            case r.Asked(request=ApprovalRequest() as request):
                yield e.ApprovalRequested(request, request.call.parent)
            case r.Asked(request=question) if not isinstance(question, ApprovalRequest):
                yield e.QuestionAsked(question)
            case r.Decided():
                yield e.RequestDecided(record.request_id, record.decision, record.by)
            case r.Spent() if not record.calls:
                self._usage += record.usage
                yield e.UsageUpdated(self._usage)
            case r.Noted(event=e.Retrying(parent=None) as retry):
                shown, self.shown = self.shown, 0
                yield replace(retry, discard=shown)
            case r.Noted():
                yield record.event
            case r.Ended():
                yield e.TurnEnded(record.result)


async def follow_turn(
    tapes: Tapes, tape: str, id: str, after: int
) -> AsyncIterator[tuple[int, e.Event]]:
    """Each event past the cursor `after`, with its own cursor, until the turn ends or waits.

    A follower has no queue, so a stalled one costs the turn nothing. In the turn's own process
    it also gets the text of the message that is being streamed.
    """
    if (live := board_of(tapes).live.get(id)) is not None:
        await live.writer.flush()
    first = await tapes.marked(r.TURN + id)
    if first is None:
        return
    shown, after = divmod(after, _SHOWN)
    retelling, cursor, over = Retelling(tape), first.entry.id - 1, False
    while True:
        live = board_of(tapes).live.get(id)
        records = live.records if live else 0
        if live and live.writer.dirty:
            await live.writer.flush()
        entries = await tapes.read(tape, after=cursor, limit=_PAGE)
        for entry in entries:
            cursor = entry.id
            record = entry.record() if entry.turn_id == id else None
            for event in retelling.events(record):
                if cursor > after:
                    yield cursor + retelling.shown * _SHOWN, event
            if cursor == after:
                retelling.shown = shown
            if isinstance(record, r.Ended) and record.result.status != "waiting":
                return
            if isinstance(record, r.Started | r.Ended):
                over = isinstance(record, r.Ended)
        if len(entries) == _PAGE:
            continue
        if over:
            return
        if live is None:
            await tapes.changed(tape, cursor)
            continue
        async for delta in _live_text(live, records, retelling):
            yield cursor + retelling.shown * _SHOWN, delta


async def _live_text(turn: Turn, records: int, retelling: Retelling) -> AsyncIterator[e.TextDelta]:
    """What is streamed of the current message, until the turn writes its next record."""
    live, pieces, skip = board_of(turn.tapes).live, 0, retelling.shown
    while turn.records == records and live.get(turn.id) is turn:
        fresh = turn.outlet.partial[pieces:]
        if not fresh:
            await turn.outlet.changed()
            continue
        pieces += len(fresh)
        text = "".join(fresh)
        text, skip = text[skip:], max(0, skip - len(text))
        if text:
            retelling.shown += len(text)
            yield e.TextDelta(text)
