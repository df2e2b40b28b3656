"""Puts requests to the interaction handler, and records the first reply from anywhere."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from turnkit.core.calls import Call
from turnkit.core.errors import AlreadyDecided, UsageError, raised
from turnkit.core.events import ApprovalRequested, Notice, QuestionAsked, RequestDecided
from turnkit.core.ids import new_id
from turnkit.core.interactions import (
    Allow,
    Answer,
    ApprovalRequest,
    Defer,
    Deny,
    Interactions,
    Question,
    QuestionRequest,
    Request,
)
from turnkit.tape import records as r
from turnkit.tape.requests import expired, expiry_mark
from turnkit.turn.board import may_defer
from turnkit.turn.options import NEEDS_STORE

if TYPE_CHECKING:
    from turnkit.turn.turn import Turn

Reply = Allow | Deny | Answer | Defer
NO_ANSWER = Deny("The user did not answer. Go on with your best judgement.")
GO_ON = "Go on with the request from where it stands."

log = logging.getLogger("turnkit")


class Desk:
    def __init__(self, turn: "Turn", handler: Interactions | None, timeout: float) -> None:
        self.handler = handler
        self.timeout = timeout
        self.live: dict[str, asyncio.Future[None]] = {}
        """The requests that a call is waiting on right now."""
        self._turn = turn

    @property
    def answers_questions(self) -> bool:
        return isinstance(self.handler, Defer) or hasattr(self.handler, "answer")

    async def approve(self, call: Call, reason: str) -> tuple[str, Reply]:
        """The id of a new request for this call, and the reply to it."""
        turn = self._turn
        request = ApprovalRequest(new_id(), turn.tape, turn.id, call, reason)
        return request.id, await self._put(request)

    async def ask(self, call_id: str, questions: tuple[Question, ...]) -> Reply:
        turn = self._turn
        for earlier in turn.ledger.requests.values():
            if isinstance(earlier, QuestionRequest) and (
                (earlier.call_id, earlier.questions) == (call_id, questions)
            ):
                return self.reply_to(earlier)
        return await self._put(QuestionRequest(new_id(), turn.tape, turn.id, call_id, questions))

    def reply_to(self, request: Request) -> Reply:
        decided = self._turn.ledger.decisions.get(request.id)
        return decided.decision if decided else Defer()

    async def review(self) -> None:
        """On resuming: report what was decided meanwhile, and put the rest to the handler."""
        for request in list(self._turn.ledger.requests.values()):
            if request.id in self._turn.ledger.decisions or expired(request):
                await self._settle(request, Deny("The request expired."), "expiry")
            elif self.handler is not None and not isinstance(self.handler, Defer):
                await self._consult(request)

    def noticed(self, decided: r.Decided) -> None:
        """A decision has reached the tape, perhaps from another process."""
        if (waiter := self.live.get(decided.request_id)) and not waiter.done():
            waiter.set_result(None)

    async def withdraw(self, request: Request, reason: str) -> None:
        """Nothing waits for the reply any more."""
        await self._settle(request, Deny(reason), "turnkit")

    async def _put(self, request: Request) -> Reply:
        marks = (r.REQUEST + request.id, r.PENDING + request.id)
        self._turn.record(r.Asked(request), marks)
        return await self._consult(request)

    async def _consult(self, request: Request) -> Reply:
        turn = self._turn
        elsewhere = self.live[request.id] = asyncio.get_running_loop().create_future()
        try:
            await turn.commit()
            if isinstance(request, ApprovalRequest):
                await turn.emit(ApprovalRequested(request, self._parent(request)))
            else:
                await turn.emit(QuestionAsked(request, self._parent(request)))
            reply, by = await self._wait(request, elsewhere)
            if isinstance(reply, Defer) and request.id not in turn.ledger.decisions:
                if not (obstacle := self._obstacle_to_deferring(request)):
                    return self._defer(request, reply)
                await turn.note(Notice("cannot_defer", obstacle))
                reply, by = Deny(f"The call was denied: {obstacle}."), "turnkit"
            return await self._settle(request, reply, by)
        finally:
            del self.live[request.id]

    async def _wait(self, request: Request, elsewhere: asyncio.Future[None]) -> tuple[Reply, str]:
        if isinstance(self.handler, Defer):
            return self.handler, "handler"
        if isinstance(request, QuestionRequest):
            ask, refusal = getattr(self.handler, "answer", None), NO_ANSWER
        else:
            ask = getattr(self.handler, "approve", self.handler)
            refusal = Deny(f"The call needs approval ({request.reason}), and none was given.")
        if ask is None:
            return refusal, "default"

        async def reply() -> object:
            return await ask(request)

        asking = asyncio.ensure_future(reply())
        try:
            await asyncio.wait(
                (asking, elsewhere), timeout=self.timeout, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            asking.cancel()
        if not asking.done() or asking.cancelled():
            return refusal, "timeout"
        if error := asking.exception():
            fault = raised(error)
            log.error("the interaction handler raised", exc_info=error)
        elif isinstance(given := asking.result(), Reply):
            return given, "handler"
        elif given is None and isinstance(request, QuestionRequest):
            return refusal, "handler"
        else:
            fault = f"returned a {type(given).__name__}, which is no decision"
        await self._turn.note(Notice("handler_failed", f"The interaction handler {fault}."))
        return refusal, "default"

    def _parent(self, request: Request) -> str | None:
        if isinstance(request, ApprovalRequest):
            return request.call.parent
        called = self._turn.ledger.running.get(request.call_id)
        return called.call.parent if called else None

    def _obstacle_to_deferring(self, request: Request) -> str | None:
        turn = self._turn
        if not may_defer(turn.tapes):
            return NEEDS_STORE
        if isinstance(request, QuestionRequest):
            called = turn.ledger.running.get(request.call_id)
            if called and not called.idempotent:
                return "only an idempotent tool can wait for a later answer, as it starts again"
        elif turn.redactor and turn.redactor.value(request) is not request:
            return "its arguments hold a secret, which cannot be stored for later"
        return None

    def _defer(self, request: Request, reply: Defer) -> Defer:
        if reply.expires_in is not None and request.expires is None:
            expires = datetime.now(UTC) + timedelta(seconds=reply.expires_in)
            self._turn.record(r.Deferred(request.id, expires), [expiry_mark(request.id)])
        return reply

    async def _settle(self, request: Request, reply: Reply, by: str) -> Reply:
        """Decide through the tape like anyone else, so that the first decision wins."""
        turn = self._turn
        if request.id not in turn.ledger.decisions and not isinstance(reply, Defer):
            await turn.commit()
            try:
                await self._decide(request, turn.clean(reply), by)
            except UsageError as error:
                await turn.note(Notice("handler_failed", f"The reply does not fit: {error}"))
                await self._decide(request, Deny(), "default")
        decided = turn.ledger.decisions[request.id]
        parent = self._parent(request)
        await turn.emit(RequestDecided(request.id, decided.decision, decided.by, parent))
        return reply if decided.decision == turn.clean(reply) else decided.decision

    async def _decide(self, request: Request, reply: Allow | Deny | Answer, by: str) -> None:
        turn = self._turn
        if isinstance(reply, Allow) and reply.rule:
            turn.setup.policy.extended(allow=[reply.rule])  # Raises for a malformed rule.
        try:
            await turn.tapes.decide(request.id, reply, by=by)
            decided: r.Record | None = r.Decided(request.id, reply, by)
        except AlreadyDecided:
            first = await turn.tapes.marked(r.DECISION + request.id)
            decided = first.entry.record() if first else r.Decided(request.id, Deny(), "turnkit")
        turn.ledger.apply(decided, turn.id)


def answer_text(questions: tuple[Question, ...], reply: Reply) -> str:
    """A reply to questions, as a model is told it."""
    if not isinstance(reply, Answer):
        return NO_ANSWER.reason
    pairs = zip(questions, reply.each, strict=True)
    return "\n".join(f"You asked: {asked.text}\nThe user answered: {said}" for asked, said in pairs)
