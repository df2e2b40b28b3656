"""Where a task stands, read from its turn's entries."""

from dataclasses import dataclass, field
from typing import Any

from turnkit.a2a.register import Contents, Register, Task, record_of
from turnkit.core.interactions import QuestionRequest, Request
from turnkit.core.results import TurnResult
from turnkit.tape import Entry
from turnkit.tape import records as r
from turnkit.turn.board import board_of
from turnkit.turn.steward import last_bound

# The protocol's names for states, without their prefix.
SUBMITTED, WORKING = "SUBMITTED", "WORKING"
INPUT_REQUIRED, AUTH_REQUIRED = "INPUT_REQUIRED", "AUTH_REQUIRED"
COMPLETED, FAILED, CANCELED, REJECTED = "COMPLETED", "FAILED", "CANCELED", "REJECTED"
FINAL = frozenset((COMPLETED, FAILED, CANCELED, REJECTED))

_ENDINGS = {"completed": COMPLETED, "cancelled": CANCELED, "interrupted": CANCELED}


@dataclass(frozen=True, slots=True)
class Status:
    state: str
    micros: int
    entry: int = 0
    """The id of the entry with which its turn last began or ended, or 0 if it has had no turn."""
    result: TurnResult[Any] | None = None
    """Set once its turn has ended or parked."""
    requests: tuple[Request, ...] = ()
    """What it waits for now: one request's questions, or else all its approvals."""
    reason: str = ""
    contents: Contents | None = field(default=None, compare=False)
    """Set if they are known without reading them."""

    @property
    def final(self) -> bool:
        return self.state in FINAL

    @property
    def at_rest(self) -> bool:
        return self.state not in (SUBMITTED, WORKING)


async def status_of(register: Register, task: Task) -> Status:
    tapes = register.tapes
    if (turn := board_of(tapes).live.get(task.id)) and turn.writer.dirty:
        await turn.writer.flush()  # Its start may not be written yet.
    entry = await last_bound(tapes, task.opened.tape, task.id)
    if entry is None:
        if closed := await register.closing(task):
            return Status(closed.state, closed.micros, reason=closed.reason)
        return Status(SUBMITTED, task.micros)
    if not isinstance(ended := entry.record(), r.Ended):
        return Status(WORKING, entry.micros, entry.id)
    if (result := ended.result).status != "waiting":
        return _ending(entry, result)
    requests = tuple([each for each in result.pending if await tapes.marked(r.PENDING + each.id)])
    questions = tuple(each for each in requests if isinstance(each, QuestionRequest))[:1]
    state = INPUT_REQUIRED if questions else AUTH_REQUIRED if requests else WORKING
    return Status(state, entry.micros, entry.id, result, questions or requests)


async def ending_of(register: Register, task: Task, contents: Contents) -> Status | None:
    """The quickest way to the status of a task whose turn has ended."""
    marked = await register.tapes.marked(r.ENDED + task.id)
    return _ending(marked.entry, record_of(marked, r.Ended).result, contents) if marked else None


def _ending(entry: Entry, result: TurnResult[Any], contents: Contents | None = None) -> Status:
    state, reason = _ENDINGS.get(result.status, FAILED), ""
    if state == FAILED and result.error:  # Its message may quote paths, or a CLI's stderr.
        advice = " Sending it under a new messageId may help." if result.error.retryable else ""
        reason = f"The agent failed: {result.error.code}.{advice}"
    return Status(state, entry.micros, entry.id, result, (), reason, contents)
