"""The owner of CLI agents, their processes and their tapes."""

import asyncio
import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack, cast
from weakref import WeakSet

from turnkit.core.capabilities import Capabilities
from turnkit.core.errors import UsageError
from turnkit.core.events import Sink
from turnkit.core.interactions import Interactions
from turnkit.core.messages import Prompt
from turnkit.core.results import TurnResult
from turnkit.runtime.agent import CliAgent, CliOptions
from turnkit.runtime.pool import Pool
from turnkit.runtime.providers import Readiness, driver_for, provider_names, readiness
from turnkit.tape import Tapes, TapeStore
from turnkit.turn.options import Folder, TurnOptions, check_names
from turnkit.turn.turn import Turn

if TYPE_CHECKING:
    from turnkit.process.managed import Processes

CONCURRENCY_LIMIT = 2
"""CLI processes at a time, warm ones included."""
IDLE_TIMEOUT = 5 * 60.0
"""Seconds that a process stays warm with no turn."""


class _RequestOptions(CliOptions, TurnOptions, total=False):
    output: Any


class TurnRequest:
    """One turn on a provider: the options of `Runtime.agent` and of `Agent.run` together."""

    def __init__(  # type: ignore[misc]  # `cwd` is the agent's folder here.
        self, provider: str, cwd: Folder, prompt: Prompt, **options: Unpack[_RequestOptions]
    ) -> None:
        check_names(options, _RequestOptions.__optional_keys__)
        self.provider, self.cwd, self.prompt, self.options = provider, cwd, prompt, options

    def __repr__(self) -> str:
        return f"TurnRequest({self.provider!r}, {self.cwd!r})"


class Runtime:
    """Leaving `async with` cancels its turns and ends its processes.

    `warm` is how many seconds an idle process is kept for its next turn; False keeps none.
    """

    def __init__(
        self,
        concurrency_limit: int = CONCURRENCY_LIMIT,
        *,
        store: str | TapeStore | Tapes | None = None,
        warm: float | bool = True,
    ) -> None:
        if not isinstance(concurrency_limit, int) or concurrency_limit < 1:
            raise UsageError(f"concurrency_limit must be 1 or more, not {concurrency_limit!r}")
        if not isinstance(warm, int | float) or not warm >= 0:
            raise UsageError(f"warm must be True, False or a number of seconds, not {warm!r}")
        self._owns_tapes = not isinstance(store, Tapes)
        self.tapes = store if isinstance(store, Tapes) else Tapes(store)
        self._pool = Pool(concurrency_limit, IDLE_TIMEOUT if warm is True else warm)
        self._holders: dict[Turn, asyncio.Lock] = {}
        """The turns that hold a slot, each with the lock under which a delegate borrows it."""
        self.closed = False
        self._agents: WeakSet[CliAgent] = WeakSet()

    @cached_property
    def processes(self) -> "Processes":
        """Named long-running commands. Those that are not detached end with the runtime."""
        if self.closed:
            raise UsageError("the runtime is closed")
        from turnkit.process.managed import Processes

        return Processes()

    def agent(self, provider: str, cwd: Folder = ".", **options: Unpack[CliOptions]) -> CliAgent:
        self._agents.add(agent := CliAgent(self, provider, cwd, options))
        return agent

    async def run(
        self,
        request: TurnRequest,
        sink: Sink | None = None,
        interactions: Interactions | None = None,
    ) -> TurnResult[Any]:
        """Run one turn. Unless it names a tape, it is a conversation of its own."""
        given: dict[str, Any] = {"sink": sink, "interactions": interactions, **request.options}
        own = {name: given.pop(name) for name in CliOptions.__optional_keys__ if name in given}
        agent = self.agent(request.provider, request.cwd, **cast(CliOptions, own))
        agent._stays_warm &= given.get("tape") is not None
        return await agent.run(request.prompt, **given)

    async def readiness(
        self,
        provider: str,
        *,
        executable: Folder | None = None,
        env: Mapping[str, str | None] | None = None,
    ) -> Readiness:
        """Whether a CLI can run here. A missing or hanging one is an answer, not an error."""
        return await readiness(provider, os.fspath(executable or ""), env or {})

    @staticmethod
    def capabilities(provider: str) -> Capabilities:
        return driver_for(provider).provider.capabilities

    @staticmethod
    def providers() -> list[str]:
        return provider_names()

    async def close(self) -> None:
        """Safe to call twice, and from any task. Cancelling it does not stop the clean-up."""
        self.closed = True
        for agent in self._agents:
            agent.closed = True
        await asyncio.shield(self._close())

    async def _close(self) -> None:
        await asyncio.gather(*(agent.stop_turns() for agent in self._agents))
        await self._pool.drain()
        if "processes" in vars(self):
            await self.processes.close()
        if self._owns_tapes:
            await self.tapes.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
