"""What a worker does for a turn's workflow. Each of these is safe to repeat."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from turnkit.core.errors import HookError, StoreError, TapeWaiting, TurnError, UsageError
from turnkit.core.interactions import Defer
from turnkit.core.results import TurnResult
from turnkit.fleet.temporal.heartbeat import heartbeating
from turnkit.fleet.temporal.workflows import BEGIN, CANCEL, PLAY, Order, TurnReport
from turnkit.tape import Marked
from turnkit.tape import records as r
from turnkit.tape.view import shorten
from turnkit.turn.admission import Admission, Elsewhere
from turnkit.turn.agent import Agent
from turnkit.turn.ledger import load_ledger
from turnkit.turn.lifecycle import abandon, play
from turnkit.turn.options import TurnOptions
from turnkit.turn.results import final_result
from turnkit.turn.steward import last_bound
from turnkit.turn.terms import as_defaults, vendor_change
from turnkit.turn.turn import Turn

LEASE_CHECK_INTERVAL = 0.5
"""Seconds between tries at a tape that an earlier attempt still holds."""
REFUSAL_PAUSE = timedelta(seconds=10)
"""The wait between tries at a turn that has begun, and that a worker cannot go on with."""
MAX_REPORTED_TEXT = 100_000
"""The characters of an answer that a calling workflow gets. Temporal bounds its payloads."""

log = logging.getLogger("turnkit")


@dataclass(frozen=True)
class Activities:
    agent: Agent
    outputs: Mapping[str, Any]
    """Types by the names that tapes give them."""
    options: TurnOptions

    @heartbeating(BEGIN)
    async def begin(self, order: Order) -> None:
        tapes, ticket = self.agent.tapes, _ticket()
        options: TurnOptions = {"id": ticket, "tape": order.tape, "cwd": order.cwd}
        if order.timeout is not None:
            options["timeout"] = order.timeout
        if order.defer:
            options["interactions"] = Defer()
        if await tapes.marked(r.TURN + ticket):
            return
        if order.tape and await tapes.marks(r.UNFINISHED, tape=order.tape, limit=1):
            # Waiting here could take the very slot that the turn ahead needs.
            raise TapeWaiting("another turn is on the tape")
        try:
            # A worker that is stopping must not cancel the turn along with its recording.
            await asyncio.shield(self._record(order.prompt, ticket, options))
        except TapeWaiting:
            raise
        except (UsageError, HookError) as error:
            raise ApplicationError(str(error), type="refused", non_retryable=True) from None

    async def _record(self, prompt: str, ticket: str, options: TurnOptions) -> None:
        admitted = await Admission(self.agent, None, options).start(prompt, ticket)
        if isinstance(admitted, Turn):  # A hook has answered it.
            await play(admitted)

    @heartbeating(PLAY)
    async def play(self, in_full: bool) -> TurnReport:
        if (first := await self._find()) is None:
            cause = "the turn's tape has been deleted, or this worker has another store"
            log.warning("cannot find the turn of workflow %s: %s", _ticket(), cause)
            raise ApplicationError(cause, type="not_found", non_retryable=True)
        id = first.entry.payload["turn_id"]
        result = await self._still_waiting(first.tape, id) or await self._resume(first, id)
        if not in_full:
            return TurnReport(result.status)
        text, error = shorten(result.text, MAX_REPORTED_TEXT), result.error
        return TurnReport(result.status, id, result.tape, text, error.code if error else None)

    @heartbeating(CANCEL)
    async def cancel(self, _: None) -> None:
        if first := await self._find():
            await (await self.agent.attach(first.entry.payload["turn_id"])).cancel()

    async def _find(self) -> Marked | None:
        tapes, ticket = self.agent.tapes, _ticket()
        return await tapes.marked(r.TICKET + ticket) or await tapes.marked(r.TURN + ticket)

    async def _still_waiting(self, tape: str, id: str) -> TurnResult[Any] | None:
        tapes = self.agent.tapes
        last = await last_bound(tapes, tape, id)
        if last and isinstance(ended := last.record(), r.Ended):
            for request in ended.result.pending:
                if any(each.id == request.id for each in await tapes.pending(request.tape)):
                    return ended.result
        return None

    async def _resume(self, first: Marked, id: str) -> TurnResult[Any]:
        settings = first.entry.payload["settings"]
        options = as_defaults(self.options, settings)
        if "defer" in settings:  # The caller's choice stands.
            options = options | {"interactions": None}
        admission = Admission(self.agent, self.outputs.get(settings.get("output")), options)
        try:
            await self._check_provider(first, id)
            admitted = await _admitted(admission, first.tape, id)
        except StoreError:
            raise
        except (UsageError, TurnError) as error:
            if self.agent.closed:
                raise
            return await self._refuse(first.tape, id, error)
        if not isinstance(admitted, Turn):
            return admitted
        try:
            return await _outlasting_cancellation(admitted)
        except TurnError:
            if result := await final_result(self.agent.tapes, id):
                return result
            raise  # It was suspended, or its lease was lost.

    async def _check_provider(self, first: Marked, id: str) -> None:
        """Only for a turn that has begun. A worker's API address may differ from a server's."""
        if cause := vendor_change(self.agent, first.entry.payload["settings"], "provider"):
            last = await last_bound(self.agent.tapes, first.tape, id)
            if last and last.id != first.entry.id and not await final_result(self.agent.tapes, id):
                raise UsageError(cause)

    async def _refuse(self, tape: str, id: str, cause: Exception) -> TurnResult[Any]:
        """Fail a turn that workers cannot run, so that its caller does not wait for ever."""
        agent, tapes = self.agent, self.agent.tapes
        log.warning("cannot run turn %s: %s", id, cause)
        if not isinstance(cause, TurnError):
            cause = TurnError(f"the worker of {agent.name} cannot run this turn: {cause}")
        writer = await tapes.hold(tape)
        try:
            ledger = await load_ledger(tapes, writer, None)
            if ledger.turn_id == id and ledger.unfinished and not ledger.queued:
                # Approvals and work are not lost to a bad deploy: a later worker may do better.
                raise ApplicationError("no worker can run it yet", next_retry_delay=REFUSAL_PAUSE)
            if ledger.turn_id == id and ledger.unfinished:
                await abandon(Turn(agent, id, tapes, writer, ledger, {}, agent.setup.cwd), cause)
        finally:
            await writer.release()
        if (result := await final_result(tapes, id)) is None:
            raise cause
        return result


async def _admitted(admission: Admission, tape: str, id: str) -> Turn | TurnResult[Any]:
    """Gently: after an outage of Temporal, every running turn has a second attempt in here."""
    while True:
        if not isinstance(admitted := await admission.resume(tape, id, wait=False), Elsewhere):
            return admitted
        await asyncio.sleep(LEASE_CHECK_INTERVAL)


async def _outlasting_cancellation(turn: Turn) -> TurnResult[Any]:
    """Play a turn, which cancelling its task would end for good.

    If Temporal has only lost sight of the attempt, the turn goes on. Its lease keeps the next
    attempt out, and stopping would cut off calls whose outcome is then unknown.
    """
    playing = asyncio.create_task(play(turn))
    while not playing.done():
        try:
            await asyncio.wait([playing])
        except asyncio.CancelledError:
            why = activity.cancellation_details()
            if why and why.cancel_requested and turn.stopped is None:
                turn.wish(r.Control(turn.id, "cancel"))
            elif not (why and (why.timed_out or why.not_found)):
                turn.stop("suspended")
    if turn.stopped == "suspended":
        log.info("turn %s was suspended, and the next worker goes on with it", turn.id)
    return playing.result()


def _ticket() -> str:
    return activity.info().workflow_id or ""
