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

REDISPATCH_INTERVAL = 60.0
"""Seconds after which a turn is dispatched again, if no worker has touched its tape."""
MAX_DISPATCHES = 50
"""The turns that a steward dispatches in one round."""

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
        self._sent: dict[str, tuple[int, float]] = {}
        """For each turn that was dispatched from here: its tape's head then, and the time."""
        self._waiting: dict[str, str] = {}
        """The ticket of each turn that waits."""

    def has_sent(self, id: str, head: int, held: bool) -> bool:
        return id in self._sent and (held or self._sent[id][0] == head)

    def note(self, id: str, ticket: str, head: int, last: Entry | None, waits: bool) -> None:
        """`last`: the entry with which the turn last began or parked."""
        if waits:
            self._waiting[id] = ticket
        else:
            self._due.append(_Due(id, ticket, head, bool(last and last.kind == r.KINDS[r.Ended])))

    async def send(self, unfinished: Set[str]) -> None:
        stale = time.monotonic() - REDISPATCH_INTERVAL
        self._sent = {id: sent for id, sent in self._sent.items() if sent[1] > stale}
        due, self._due = self._due, []
        # One that was cancelled as it waited has ended without any worker.
        due += (_Due(id, self._waiting[id], 0, True) for id in self._waiting.keys() - unfinished)
        # By chance, so that several stewards do not all send the same, and no turn is always last.
        due.sort(key=lambda each: (not each.wake, random.random()))
        await asyncio.gather(*map(self._send, due[:MAX_DISPATCHES]))

    async def _send(self, due: _Due) -> None:
        agent = self._agent
        if agent.dispatcher and await agent.dispatcher.dispatch(
            agent.name, due.ticket, wake=due.wake
        ):
            self._sent[due.id] = due.head, time.monotonic()
            self._waiting.pop(due.id, None)
