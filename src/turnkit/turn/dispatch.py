"""The seam through which `start` hands a turn to a worker, in place of running it."""

import asyncio
import random
import time
from collections.abc import Set
from typing import TYPE_CHECKING, NamedTuple, Protocol

from turnkit.core.errors import UsageError
from turnkit.core.events import Notice
from turnkit.core.interactions import Defer
from turnkit.tape import Entry, Marked
from turnkit.tape import records as r
from turnkit.turn.options import TurnOptions

if TYPE_CHECKING:
    from turnkit.turn.agent import Agent

UNTAKEN_PATIENCE = 3.0
"""Seconds for which a steward sees no worker take a new turn, before it dispatches that again."""
STILL_PATIENCE = 300.0
"""Seconds for which any other turn's tape stands still, before it is dispatched again."""
MAX_WAKES, MAX_REPEATS = 50, 10
"""What a steward dispatches in a round, for every thousand unfinished turns."""

DELAYED = r.Noted(Notice("dispatch_delayed", "Workers cannot be reached. The turn waits for them."))


class Dispatcher(Protocol):
    """Gets a worker to take up a turn that is durable on its tape.

    A ticket is all that the worker is told. Unlike an id or a tape's name, it is never a user's
    text, and the mark `ticket/<ticket>` leads to the turn.
    """

    async def dispatch(self, agent: str, ticket: str, *, wake: bool = False) -> bool:
        """Safe to repeat. `wake`: the turn was waiting. False if it has to be tried again."""


def ticket_of(first: Marked) -> str | None:
    """The ticket on a turn's first entry, if the turn is for workers to run."""
    ticket: str | None = first.entry.payload["settings"].get("ticket")
    return ticket


def check_portable(options: TurnOptions) -> None:
    for name in ("sink", "deps", "interactions"):
        if not isinstance(options.get(name), Defer | None):
            hint = "follow turn.events()" if name == "sink" else "give it to the worker"
            raise UsageError(f"this {name}= cannot travel to a worker: {hint}, or use run")


class _Due(NamedTuple):
    id: str
    ticket: str
    head: int
    wake: bool


class Relay:
    """Tells the dispatcher what a steward reads on the tapes.

    So a decision needs no dispatcher where it is made, and a turn is not stranded by a host that
    died, or a dispatcher that was down, just after it was recorded.
    """

    def __init__(self, agent: "Agent") -> None:
        self._agent = agent
        self._due: list[_Due] = []
        self._looks: dict[str, tuple[int, float]] = {}
        """For each turn: its tape's head, and when to dispatch it if that has not moved."""
        self._waiting: dict[str, str] = {}
        """The ticket of each turn that waits."""
        self._reachable = True

    def can_wait(self, id: str, head: int, held: bool) -> bool:
        """Whether there is no need to read a turn's tape."""
        seen, due = self._looks.get(id, (0, 0))
        return (held or seen == head) and time.monotonic() < due

    def note(self, id: str, ticket: str, head: int, last: Entry | None, waits: bool) -> None:
        """`last`: the entry with which the turn last began or parked."""
        parked = bool(last and last.kind == r.KINDS[r.Ended])
        if waits:
            self._waiting[id] = ticket
        elif parked or self._looks.get(id, (None,))[0] == head:
            self._due.append(_Due(id, ticket, head, parked))
        else:
            patience = STILL_PATIENCE if last and last.payload.get("resumed") else UNTAKEN_PATIENCE
            self._looks[id] = head, time.monotonic() + patience

    async def send(self, unfinished: Set[str]) -> None:
        self._looks = {id: look for id, look in self._looks.items() if id in unfinished}
        due, self._due = self._due, []
        # One that was cancelled as it waited has ended without any worker.
        due += (_Due(id, self._waiting[id], 0, True) for id in self._waiting.keys() - unfinished)
        random.shuffle(due)  # So that several stewards do not all send the same.
        scale = 1 + len(unfinished) // 1000
        wakes = [each for each in due if each.wake][: MAX_WAKES * scale]
        chosen = wakes + [each for each in due if not each.wake][: MAX_REPEATS * scale]
        # A dispatcher that is overloaded is not helped by more.
        await asyncio.gather(*map(self._send, chosen if self._reachable else chosen[:1]))

    async def _send(self, due: _Due) -> None:
        assert self._agent.dispatcher
        dispatch = self._agent.dispatcher.dispatch
        self._reachable = await dispatch(self._agent.name, due.ticket, wake=due.wake)
        if self._reachable:
            self._looks[due.id] = due.head, time.monotonic() + STILL_PATIENCE
            self._waiting.pop(due.id, None)
