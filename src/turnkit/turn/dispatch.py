"""The seam through which `start` hands a turn to a worker, in place of running it."""

from typing import Protocol

from turnkit.core.errors import UsageError
from turnkit.core.interactions import Defer
from turnkit.tape import Marked
from turnkit.turn.options import TurnOptions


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
