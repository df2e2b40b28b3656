"""Keeps an agent's turns going in a long-lived host, whoever began them or decides for them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Self, Unpack

from turnkit.core.errors import NotFound, StoreError, TurnError, UsageError
from turnkit.tape import Entry, Marked, Tapes
from turnkit.tape import records as r
from turnkit.turn.admission import Admission, readmit
from turnkit.turn.agent import Agent
from turnkit.turn.board import board_of
from turnkit.turn.chores import Chores
from turnkit.turn.dispatch import Relay, ticket_of
from turnkit.turn.lifecycle import play
from turnkit.turn.options import TurnOptions
from turnkit.turn.terms import is_left_to
from turnkit.turn.turn import Turn

ROUND_INTERVAL = 1.0
"""Seconds between looks at the store, for every thousand unfinished turns in it."""
HELD_ROUNDS = 3
"""Every this many rounds, leases that other hosts hold are tried, in case they have run out."""
DRAIN_TIMEOUT = 20.0
"""Seconds that running turns get to end at shutdown, before they are left for the next host."""

log = logging.getLogger("turnkit")


class Steward:
    """Resumes each turn of the agent's name whose host died, or whose requests are all settled.

    `output` and the options are those of `Agent.recover`. Any number of stewards may share a store.
    A turn that was handed to workers is dispatched again, and never run here.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        output: Any = None,
        drain_timeout: float = DRAIN_TIMEOUT,
        **options: Unpack[TurnOptions],
    ) -> None:
        if not isinstance(agent, Agent):
            raise UsageError(f"a steward takes one agent, not a {type(agent).__name__}")
        board_of(agent.tapes).stewarded = True
        self.agent = agent
        self.also: list[Callable[[set[str]], Awaitable[None]]] = []
        """Called in each round with the ids of the store's unfinished turns."""
        self._output, self._options, self._drain_timeout = output, options, drain_timeout
        Admission(agent, output, options)  # It checks them.
        self._rounds, self._turns = Chores(), Chores()
        self._waits: dict[str, set[str]] = {}
        """The requests that each waiting turn waits for."""
        self._ignored: set[str] = set()
        """The unfinished turns that are not for this host."""
        self._relay = Relay(agent)

    async def __aenter__(self) -> Self:
        self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.drain()

    def start(self) -> None:
        if not self._rounds.tasks:
            self._rounds.add(self._keep())

    async def drain(self) -> None:
        """Take up no more turns, let running ones end, and suspend those that take too long."""
        await self._rounds.finish()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._drain_timeout):
                while self.agent.turns:
                    await next(iter(self.agent.turns.values())).wait()
        await self.agent.stop_turns(resumable=True)
        await self._turns.finish(ROUND_INTERVAL)

    async def resume(self, id: str) -> None:
        """Take a turn up now, if it can go on, without waiting for the next round."""
        marked = await self.agent.tapes.marked(r.UNFINISHED + id)
        if marked and self._rounds.tasks and self._is_ours(marked):
            await self._take_up(id, marked)

    async def _keep(self) -> None:
        count, unfinished = 0, 0
        while True:
            try:
                unfinished = await self._round(try_held=count % HELD_ROUNDS == 0)
            except StoreError as error:
                log.warning("cannot look for turns to resume: %s", error)
            except Exception:
                log.exception("cannot look for turns to resume")
            count += 1
            await asyncio.sleep(ROUND_INTERVAL * max(1, unfinished / 1000))

    async def _round(self, try_held: bool) -> int:
        tapes = self.agent.tapes
        live = board_of(tapes).live
        unfinished = {m.mark.removeprefix(r.UNFINISHED): m for m in await tapes.marks(r.UNFINISHED)}
        self._waits = {id: waits for id, waits in self._waits.items() if id in unfinished}
        self._ignored &= unfinished.keys()
        idle = {
            id: marked
            for id, marked in unfinished.items()
            if id not in live and (id in self._waits or self._is_ours(marked))
        }
        if idle:
            pending = {request.id for request in await tapes.pending()}
            idle = {id: m for id, m in idle.items() if pending.isdisjoint(self._waits.get(id, ()))}
            found = await tapes.store.lookup([marked.tape for marked in idle.values()])
            heads = {tape.name: tape.head for tape in found}
            held = {tape.name for tape in found if tape.holder}
            for id, marked in idle.items():
                head, is_held = heads.get(marked.tape, 0), marked.tape in held
                if (is_held and not try_held) or self._relay.can_wait(id, head, is_held):
                    continue
                last = await last_bound(tapes, marked.tape, id)
                waits = self._still_waits(id, last, pending)
                if ticket := ticket_of(marked):
                    self._relay.note(id, ticket, head, last, waits)
                elif not waits:
                    await self._take_up(id, marked)
        await self._relay.send(unfinished.keys())
        for chore in self.also:
            await chore(set(unfinished))
        return len(unfinished)

    def _is_ours(self, marked: Marked) -> bool:
        id = marked.mark.removeprefix(r.UNFINISHED)
        if id in self._ignored:
            return False
        started = marked.entry.record()
        assert isinstance(started, r.Started)
        if ticket_of(marked):
            ours = started.agent == self.agent.name and self.agent.dispatcher is not None
        else:
            ours = is_left_to(self.agent, started)
        if not ours:
            self._ignored.add(id)
        return ours

    def _still_waits(self, id: str, entry: Entry | None, pending: set[str]) -> bool:
        """Read without the lease, as taking one is a write."""
        record = entry.record() if entry else None
        waits = record.result.pending if isinstance(record, r.Ended) else ()
        self._waits[id] = pending.intersection(request.id for request in waits)
        return bool(self._waits[id])

    async def _take_up(self, id: str, marked: Marked) -> None:
        if (ticket := ticket_of(marked)) and self.agent.dispatcher:
            await self.agent.dispatcher.dispatch(self.agent.name, ticket, wake=True)
            return
        admitted = await readmit(self.agent, marked, self._output, self._options)
        if admitted is None:
            self._ignored.add(id)
            self._waits.pop(id, None)
        elif isinstance(admitted, Turn):
            self._turns.add(_play(admitted))


async def _play(turn: Turn) -> None:
    with suppress(TurnError):  # The failure is on the tape.
        await play(turn)


async def last_bound(tapes: Tapes, tape: str, id: str) -> Entry | None:
    """The entry with which a turn last began, resumed, parked or ended. None before it begins."""
    kinds = (r.KINDS[r.Started], r.KINDS[r.Ended])
    with suppress(NotFound):
        for entry in await tapes.read(tape, kinds=kinds, newest_first=True, limit=1):
            if entry.turn_id == id:
                return entry
            if ended := await tapes.marked(r.ENDED + id):  # Another turn has followed it.
                return ended.entry
    return None
