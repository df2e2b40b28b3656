"""A turn from its first event to its recorded ending."""

import asyncio
from contextlib import ExitStack, suppress
from typing import Any

from msgspec.structs import replace

from turnkit.core.errors import (
    SinkError,
    StoreError,
    TurnCancelled,
    TurnError,
    TurnkitError,
    TurnTimeout,
)
from turnkit.core.events import TextDelta, ToolCall, TurnEnded, TurnStarted
from turnkit.core.interactions import ApprovalRequest
from turnkit.core.messages import Message
from turnkit.core.results import Failure, Status, TurnResult
from turnkit.tape import MarkTaken
from turnkit.tape import records as r
from turnkit.tape.requests import expiry_mark
from turnkit.tape.view import NOT_RUN, UNKNOWN_OUTCOME
from turnkit.turn.board import board_of
from turnkit.turn.hooks import within
from turnkit.turn.ledger import delegate_id, load_ledger
from turnkit.turn.turn import Stop, Turn

LAST_EVENTS_TIMEOUT = 0.25
"""Seconds that a sink gets for the last events of a turn that was stopped."""
TASKS_TIMEOUT = 5.0
"""Seconds that a tool gets to unwind once it is cancelled."""


async def play(turn: Turn) -> TurnResult[Any]:
    """Run an admitted turn. However it ends, it leaves no task, lease or unkept process."""
    with ExitStack() as hooks_scope:
        return await _play(turn, hooks_scope)


async def _play(turn: Turn, hooks_scope: ExitStack) -> TurnResult[Any]:
    loop = asyncio.get_running_loop()
    stop: Stop | None = None
    scope = asyncio.timeout(turn.timeout)
    try:
        async with scope:
            turn.scope = scope
            try:
                if turn.setup.hooked:
                    hooks_scope.enter_context(within(turn.setup.hooks.around_turn, turn.context()))
                turn.heed()
                if turn.stopped is None:
                    await _proceed(turn)
            finally:
                turn.scope = None
    except BaseException as error:
        stop = error
    if not isinstance(stop, asyncio.CancelledError):
        if scope.expired():
            stop = TurnTimeout(f"{turn.agent.name} did not finish in {turn.timeout:g} s")
        stop = turn.stopped or stop
    if stop is None and turn.ledger.wish == "interrupt":
        stop = "interrupted"
    turn.stopped = stop or "interrupted"  # From here on nothing can stop or steer it.
    try:
        if turn.tasks or turn.children or turn.kept or turn.used_boundary:
            await _clear_up(turn, natural=stop is None)
    except (Exception, asyncio.CancelledError) as error:
        stop = error
    patience = LAST_EVENTS_TIMEOUT
    if stop is None:
        patience = max(patience, (scope.when() or 0) - loop.time())
    return await _end(turn, stop, patience)


async def _proceed(turn: Turn) -> None:
    await turn.emit(TurnStarted(turn.id, turn.tape, turn.agent.name, turn.resumed))
    if turn.canned is not None:
        await turn.emit(TextDelta(turn.canned))
        await turn.say(Message("assistant", turn.canned))
        while turn.expected and turn.expected.offer(turn.canned):
            pass  # A hook cannot be asked again, so this ends in `InvalidOutput`.
        return
    if turn.resumed:
        await turn.desk.review()
        if turn.ledger.undecided:
            turn.parked = True
            return
    await turn.agent.drive(turn)
    await turn.outlet.flush()


async def _clear_up(turn: Turn, *, natural: bool) -> None:
    try:
        for task in turn.tasks:
            task.cancel()
        if turn.tasks:
            await asyncio.wait(turn.tasks, timeout=TASKS_TIMEOUT)
        if natural and turn.setup.keep_processes:
            for child in list(turn.children):
                turn.kept += await child.finish(keep=True, grace=0)
    finally:
        await asyncio.gather(*(child.kill() for child in turn.children))
        if turn.used_boundary:
            await turn.used_boundary.close()
    if turn.kept:
        from turnkit.process.managed.registry import note_kept

        kept = turn.clean(tuple(turn.kept))
        await asyncio.to_thread(note_kept, kept, cwd=turn.cwd, tape=turn.tape)


async def _end(turn: Turn, stop: Stop | None, patience: float) -> TurnResult[Any]:
    status, error = _outcome(turn, stop)
    cut_off: list[ToolCall] = []
    result = _result(turn, status, error)
    # Left unfinished on its tape, a turn can be resumed, and its delegates with it.
    suspended = stop == "suspended" or any(each.stopped == "suspended" for each in turn.callers)
    try:
        try:
            if not suspended:
                cut_off = _close_calls(turn, waiting=status == "waiting")
                result = replace(result, text=turn.clean(turn.ledger.text))
                _record_ending(turn, result)
                if turn.ledger.cut and status != "waiting":
                    await _abandon_delegates(turn)
        finally:
            await release(turn)
    except StoreError as failure:
        if not isinstance(error, asyncio.CancelledError):
            error, result = failure, _result(turn, "failed", failure)
    try:
        if turn.outlet.sink:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    for call in cut_off:
                        await turn.emit(call)
                    await turn.emit(TurnEnded(result), clean=True)
    except SinkError as failure:
        error = error or failure
    try:
        if turn.setup.hooked:
            for call in cut_off:
                await turn.hook(turn.setup.hooks.after_call(turn.context(call.id), call))
            await turn.hook(turn.setup.hooks.after_turn(turn.context(), result))
    except TurnError as failure:
        error = error or failure
    if isinstance(error, TurnError):
        error.result, error.delivered = result, turn.delivered
        error.args = (turn.clean(str(error)),)
    if error is not None:
        raise error
    return result


def _outcome(turn: Turn, stop: Stop | None) -> tuple[Status, BaseException | None]:
    match stop:
        case None:
            return "waiting" if turn.parked else "completed", None
        case "interrupted":
            return "interrupted", None
        case "suspended":
            return "cancelled", TurnCancelled("the turn was suspended: resume it", retryable=True)
        case TurnTimeout():
            return "timed_out", stop
        case TurnCancelled() | asyncio.CancelledError() | KeyboardInterrupt():
            return "cancelled", stop
        case Exception() if not isinstance(stop, TurnkitError):
            error = TurnError(f"{turn.agent.name} raised {type(stop).__name__}")
            error.__cause__ = stop
            return "failed", error
    return "failed", stop


def _result(turn: Turn, status: Status, error: BaseException | None) -> TurnResult[Any]:
    ledger, failure = turn.ledger, None
    if isinstance(error, TurnError):
        failure = replace(error.failure, delivered=turn.delivered)
    elif status == "cancelled":
        failure = Failure("turn_cancelled", "the turn was cancelled", False, turn.delivered)
    elif error is not None:
        failure = Failure("turn_error", str(error), False, turn.delivered)
    waiting = status == "waiting"
    result: TurnResult[Any] = TurnResult(
        status,
        turn.id,
        turn.tape,
        turn.agent.name,
        ledger.text,
        turn.expected.value if turn.expected and status == "completed" else None,
        ledger.usage,
        ledger.denied,
        pending=(*ledger.undecided, *turn.delegated) if waiting else (),
        unused_grants=() if waiting else tuple(grant.call for grant in ledger.grants),
        processes=tuple(turn.kept),
        handle=(handle.id or None) if (handle := ledger.handle or ledger.earlier) else None,
        error=failure,
    )
    return turn.clean(result)


def _close_calls(turn: Turn, *, waiting: bool = False, lost: bool = False) -> list[ToolCall]:
    """Record what was cut off: the message being streamed, and each call with no result."""
    if partial := turn.outlet.restart():
        turn.record(Message("assistant", partial))
    if waiting:
        return []
    results = [
        r.Finished(call_id, "interrupted", UNKNOWN_OUTCOME, lost=lost)
        for call_id in reversed(turn.ledger.running)  # A subagent's before the call that began it.
    ]
    results += [
        r.Finished(request.call.id, "interrupted", NOT_RUN, call=request.call)
        for request in turn.ledger.undecided
        if isinstance(request, ApprovalRequest)
    ]
    return [event for result in results if (event := turn.record_result(result))]


def _record_ending(turn: Turn, result: TurnResult[Any]) -> None:
    if result.status == "waiting":
        turn.record(r.Ended(result))
    else:
        clears = [r.UNFINISHED + turn.id]
        for request in turn.ledger.undecided:
            clears += (r.PENDING + request.id, expiry_mark(request.id))
        turn.record(r.Ended(result), [r.ENDED + turn.id], clears)


async def establish(turn: Turn) -> None:
    """Make a turn durable before it plays. Cancelled meanwhile, it is not left to `recover`."""
    commit = asyncio.ensure_future(turn.commit())
    try:
        await asyncio.shield(commit)
    except asyncio.CancelledError:
        with suppress(MarkTaken, StoreError):
            await commit
            await abandon(turn, "the turn was cancelled")
        raise


async def abandon(turn: Turn, why: str | TurnError) -> None:
    """End a turn that is not being played: as cancelled, or with this error."""
    _close_calls(turn, lost=True)
    error = TurnCancelled(why) if isinstance(why, str) else why
    _record_ending(turn, _result(turn, *_outcome(turn, error)))
    await turn.commit()
    await _abandon_delegates(turn)


async def _abandon_delegates(turn: Turn) -> None:
    """Those that wait, or whose host died: only their caller could have resumed them."""
    tapes = turn.tapes
    keys = [cut.key for cut in turn.ledger.cut if cut.call.kind == "delegate"]
    for id in (delegate_id(turn.id, key) for key in keys):
        marked = await tapes.marked(r.UNFINISHED + id)
        if marked and (writer := await tapes.hold(marked.tape, wait=False)):
            try:
                ledger = await load_ledger(tapes, writer, None)
                delegate = Turn(turn.agent, id, tapes, writer, ledger, {}, turn.cwd)
                await abandon(delegate, "its caller has ended")
            finally:
                await writer.release()


async def release(turn: Turn) -> None:
    board = board_of(turn.tapes)
    try:
        await turn.writer.release()
        turn.ledger.place = (turn.writer.uid, turn.writer.head)
        board.remember(turn.tape, turn.ledger)
    finally:
        if board.live.get(turn.id) is turn:
            del board.live[turn.id]
        turn.agent.turns.pop(turn).set()
        turn.outlet.wake()
