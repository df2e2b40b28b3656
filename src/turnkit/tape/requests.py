"""Requests that wait for a decision, read from their marks."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec.structs import replace

from turnkit.core.errors import AlreadyDecided, NotFound, UsageError
from turnkit.core.interactions import Allow, Answer, ApprovalRequest, Deny, Request
from turnkit.tape.entry import checked, draft
from turnkit.tape.keeper import Keeper
from turnkit.tape.records import DECISION, PENDING, REQUEST, Asked, Decided, Deferred
from turnkit.tape.store import END, Append, MarkTaken

if TYPE_CHECKING:
    from turnkit.tape.tapes import Tapes

PAGE = 500
"""Marks read at a time."""


def expiry_mark(request_id: str) -> str:
    return f"{PENDING}{request_id}/expires"


def expired(request: Request) -> bool:
    return request.expires is not None and request.expires <= datetime.now(UTC)


async def pending(tapes: "Tapes", tape: str | None, limit: int = END) -> list[Request]:
    live: dict[str, Request] = {}
    after = None
    while True:
        page = await tapes.marks(PENDING, tape=tape, after=after, limit=PAGE)
        for marked in page:
            match marked.entry.record():
                case Asked(request):
                    pass
                case Deferred(id, expires) if id in live:
                    request = replace(live[id], expires=expires)
                case _:
                    continue
            live[request.id] = request
            if expired(request):
                del live[request.id]
        if len(page) < PAGE:
            break
        after = page[-1].mark
        # A request counts only once the pages have passed the place of its expiry.
        if len(live) >= limit and all(expiry_mark(id) <= after for id in list(live)[:limit]):
            break
    return list(live.values())[:limit]


def _check(request: Request, decision: object) -> None:
    if isinstance(request, ApprovalRequest):
        if not isinstance(decision, Allow | Deny):
            raise UsageError(f"request {request.id!r} asks for approval: give Allow or Deny")
    elif not isinstance(decision, Answer | Deny):
        raise UsageError(f"request {request.id!r} asks questions: give Answer or Deny")
    elif isinstance(decision, Answer) and len(decision.each) != len(request.questions):
        asked, given = len(request.questions), len(decision.each)
        raise UsageError(f"request {request.id!r} needs {asked} answer(s), not {given}")


async def decide(tapes: "Tapes", id: str, decision: Allow | Deny | Answer, by: str) -> None:
    asked = await tapes.marked(REQUEST + id)
    if not asked or not isinstance(record := asked.entry.record(), Asked):
        raise NotFound(f"there is no request {id!r}")
    request = record.request
    _check(request, decision)
    deferral = await tapes.marked(expiry_mark(id))
    if deferral and isinstance(deferred := deferral.entry.record(), Deferred):
        request = replace(request, expires=deferred.expires)
    if too_late := expired(request):
        decision, by = Deny("The request expired before anyone decided."), "expiry"
    marks, clears = [DECISION + id], [PENDING + id, expiry_mark(id)]
    decided = draft(checked(Decided(id, decision, by)), request.turn_id, marks, clears)
    try:
        head, _ = await tapes.store.append(Append(asked.tape, [decided], only_if=PENDING + id))
    except (MarkTaken, NotFound):
        first = await tapes.marked(DECISION + id)
        if first and isinstance(winner := first.entry.record(), Decided):
            raise AlreadyDecided(f"request {id!r} was decided already, by {winner.by}") from None
        raise AlreadyDecided(f"request {id!r} is closed: its turn has ended") from None
    Keeper.of(tapes.store).notice(asked.tape, head)
    if too_late:
        raise AlreadyDecided(f"request {id!r} has expired, which denies it")
