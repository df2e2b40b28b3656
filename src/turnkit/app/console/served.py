"""What the console needs from the server that mounts it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

import msgspec

import turnkit as tk


class Served(Protocol):
    """An agent, and how the server runs its turns."""

    @property
    def agent(self) -> tk.Agent: ...

    @property
    def description(self) -> str: ...

    async def start(self, prompt: str, tape: str | None = None, caller: str = ...) -> tk.TurnHandle:
        """Begin a turn that defers its requests. Something else must resume it after decisions."""


class Schedule(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    expression: str
    zone: str
    agent: str
    next_tick: datetime | None = None
    last_tick: datetime | None = None
    last_tape: str | None = None
    last_status: str | None = None
    """The status of the last turn's result, or `running`."""


class Schedules(Protocol):
    async def list(self) -> Sequence[Schedule]: ...

    async def run_now(self, name: str) -> tk.TurnHandle:
        """Begin the schedule's turn. Raises `NotFound`, or `UsageError` if it may not run now."""
