"""Follows and controls a turn that runs apart from its caller, here or in another process."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from turnkit.core.errors import TurnError, UsageError
from turnkit.core.events import Event, Sink, TurnEnded
from turnkit.core.messages import Message, user_message
from turnkit.core.results import TurnResult
from turnkit.tape import Tapes
from turnkit.tape import records as r
from turnkit.turn.admission import Admission, Elsewhere
from turnkit.turn.board import board_of
from turnkit.turn.following import follow_turn
from turnkit.turn.output import Expected
from turnkit.turn.results import final_result, outcome
from turnkit.turn.turn import Turn

if TYPE_CHECKING:
    from turnkit.turn.agent import Agent

MAX_UNREAD_EVENTS = 64
"""The events that a stream holds for its reader. Past this the turn waits."""
HOLDER_CHECK_INTERVAL = 0.5
"""Seconds between checks, while stopping a turn in another process, that its host is alive."""


class TurnHandle:
    """What `start` and `attach` give."""

    def __init__(
        self,
        agent: "Agent",
        id: str,
        tape: str,
        expected: Expected | None = None,
        task: asyncio.Task[TurnResult[Any]] | None = None,
    ) -> None:
        self.id = id
        self.tape = tape
        self.cursor = 0
        """Where `events` has got to. Pass it as `after` to go on from there."""
        self._agent, self._expected, self._task = agent, expected, task

    async def events(self, after: int = 0) -> AsyncIterator[Event]:
        """The turn's events, from its start or from a cursor, until it ends or waits."""
        async for cursor, event in follow_turn(self._agent.tapes, self.tape, self.id, after):
            self.cursor = cursor
            yield event

    async def result(self) -> TurnResult[Any]:
        """Wait until the turn ends or waits. Returns and raises as `run` does."""
        if self._task is not None:
            await asyncio.wait([self._task])
            if not self._task.cancelled() and (result := self._task.result()).status != "waiting":
                return result
        while True:
            last, found = await _standing(self._agent.tapes, self.tape, self.id)
            if found is not None:
                return outcome(found, self._expected)
            await self._agent.tapes.changed(self.tape, last)

    async def steer(self, text: str) -> None:
        """Add a message to the turn. The model gets it with its next request."""
        if not await self._wish("steer", user_message(text).text):
            raise UsageError("the turn has ended: begin another on its tape")

    async def interrupt(self) -> None:
        """Stop the turn and its running command, and keep the conversation."""
        await self._stop("interrupt")

    async def cancel(self) -> None:
        """End the turn and all its processes for good, also if it is waiting."""
        await self._stop("cancel")

    async def _wish(self, action: Literal["cancel", "interrupt", "steer"], text: str = "") -> bool:
        tapes = self._agent.tapes
        control = r.Control(self.id, action, text)
        if turn := board_of(tapes).live.get(self.id):
            if turn.stopped is None and not (action == "steer" and turn.answered):
                turn.wish(control)
                return True
            await turn.agent.turns[turn].wait()
        if await final_result(tapes, self.id):
            return False
        head = await tapes.append(self.tape, control, self.id)
        return action != "steer" or await self._heard(head)

    async def _heard(self, after: int) -> bool:
        """Whether steering came in time: its host may end the turn before it reads the tape."""
        tapes, kinds = self._agent.tapes, [r.KINDS[Message]]
        with suppress(TimeoutError):
            async with asyncio.timeout(HOLDER_CHECK_INTERVAL):
                while True:
                    last, result = await _standing(tapes, self.tape, self.id)
                    for entry in await tapes.read(self.tape, after=after, kinds=kinds):
                        if entry.turn_id == self.id and entry.payload["role"] == "user":
                            return True
                    if result:
                        return result.status == "waiting"
                    await tapes.changed(self.tape, last)
        return True

    async def _stop(self, action: Literal["cancel", "interrupt"]) -> None:
        tapes = self._agent.tapes
        if not await self._wish(action):
            return
        while True:
            if turn := board_of(tapes).live.get(self.id):
                await turn.agent.turns[turn].wait()
            last, _ = await _standing(tapes, self.tape, self.id)
            # With no holder to see the wish, taking the turn up is what ends it.
            admission = Admission(self._agent, None, {})
            admitted = await admission.resume(self.tape, self.id, wait=False)
            if not isinstance(admitted, Elsewhere):
                break
            with suppress(TimeoutError):
                async with asyncio.timeout(HOLDER_CHECK_INTERVAL):
                    await tapes.changed(self.tape, last)
        with suppress(TurnError):
            await admission.run(admitted)
        if isinstance(admitted, Turn) and self._agent.dispatcher:  # No worker saw it end.
            started = admitted.ledger.started
            if started and (ticket := started.settings.get("ticket")):
                await self._agent.dispatcher.dispatch(started.agent, ticket, wake=True)


async def _standing(tapes: Tapes, tape: str, id: str) -> tuple[int, TurnResult[Any] | None]:
    """The tape's head, and the turn's result if it has ended or waits."""
    last = (await tapes.info(tape)).head
    if result := await final_result(tapes, id):
        return last, result
    kinds = [r.KINDS[r.Started], r.KINDS[r.Ended]]
    for entry in await tapes.read(tape, kinds=kinds, newest_first=True, limit=1):
        if entry.turn_id == id and isinstance(record := entry.record(), r.Ended):
            undecided = [
                request
                for request in record.result.pending
                if not await tapes.marked(r.DECISION + request.id)
            ]
            return last, replace(record.result, pending=tuple(undecided))
    return last, None


class Pipe:
    """A sink on one end and an iterator on the other."""

    def __init__(self, also: Sink | None) -> None:
        self.discarding = False
        self._also = also
        self._events: deque[Event] = deque()
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._closed = False

    async def put(self, event: Event) -> None:
        if not self.discarding:
            self._events.append(event)
            self._readable.set()
        if self._also:
            await self._also(event)
        if len(self._events) >= MAX_UNREAD_EVENTS and not isinstance(event, TurnEnded):
            self._writable.clear()
            await self._writable.wait()

    async def get(self) -> Event | None:
        while not self._events:
            if self._closed:
                return None
            self._readable.clear()
            self._writable.set()
            await self._readable.wait()
        return self._events.popleft()

    def discard(self) -> None:
        self.discarding = True
        self._events.clear()
        self._writable.set()

    def close(self, _: object = None) -> None:
        self._closed = True
        self._readable.set()


class TurnStream(TurnHandle):
    """What `stream` gives. Iterating ends with `TurnEnded`, and then raises if the turn failed."""

    _pipe: Pipe
    _reader: asyncio.Task[Any] | None = None
    _ended = False

    def __aiter__(self) -> "TurnStream":
        self._reader = asyncio.current_task()
        return self

    async def __anext__(self) -> Event:
        if (event := await self._pipe.get()) is not None:
            self._ended = isinstance(event, TurnEnded)
            return event
        result: TurnResult[Any] | None
        try:
            result, error = await super().result(), None
        except TurnError as failure:
            result, error = failure.result, failure
        if not self._ended and result is not None and not self._pipe.discarding:
            self._ended = True  # The turn had its result already, or gave up on a slow reader.
            return TurnEnded(result)
        if error is not None and not (result and result.status == "cancelled"):
            raise error
        raise StopAsyncIteration

    async def result(self) -> TurnResult[Any]:
        if self._reader in (None, asyncio.current_task()):  # Else nobody would make room.
            self._pipe.discard()
        return await super().result()
