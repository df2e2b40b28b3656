"""The connection to Temporal, and handing turns to it."""

import asyncio
import logging
import re
from contextlib import suppress
from typing import Any

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from turnkit.core.errors import TurnkitError, UsageError
from turnkit.fleet.temporal.workflows import TURN, WAKE, Course, task_queue
from turnkit.tape.stores.memory import MemoryStore
from turnkit.turn.agent import Agent

CONNECT_TIMEOUT = 10.0
"""Seconds for reaching Temporal."""
DISPATCH_TIMEOUT = 3.0
"""Seconds that `start` waits for Temporal. After that it leaves the turn for a steward to send."""

_CAUSE = re.compile(r'\b(?:message|error): (?:"([^"]+)"|(\w+\(\w+\)))')
"""The SDK's core reports a failed connection as nested Rust values. The innermost says why."""

log = logging.getLogger("turnkit")


class Temporal:
    """A Temporal namespace, reached on first use. The options are those of `Client.connect`."""

    def __init__(self, address: str = "localhost:7233", **options: Any) -> None:
        self.address = address
        self._options = options
        self._client: Client | None = None
        self._connecting = asyncio.Lock()
        self._down = False

    def __repr__(self) -> str:  # The options may hold a key.
        return f"Temporal({self.address!r})"

    def adopt(self, *agents: Agent) -> None:
        """From now on, these agents' `start` hands each turn to a worker."""
        for agent in agents:
            if not isinstance(agent, Agent):
                kind = type(agent).__name__
                raise UsageError(f"Temporal takes agents, such as kit.agent, not a {kind}")
            if isinstance(agent.tapes.store, MemoryStore):
                raise UsageError("workers need a store that they share, such as postgresql://...")
            agent.dispatcher = self

    async def client(self) -> Client:
        async with self._connecting:
            if self._client is None:
                try:
                    async with asyncio.timeout(CONNECT_TIMEOUT):
                        self._client = await Client.connect(self.address, **self._options)
                except (RuntimeError, ValueError, TimeoutError) as error:
                    raise self.failure(error) from None
            return self._client

    def failure(self, error: Exception) -> TurnkitError:
        causes = _CAUSE.findall(str(error)) if isinstance(error, RuntimeError) else []
        cause = "".join(causes[-1]) if causes else str(error) or "it does not answer"
        return TurnkitError(f"Temporal at {self.address} cannot be used: {cause}")

    async def dispatch(self, agent: str, ticket: str, *, wake: bool = False) -> bool:
        try:
            async with asyncio.timeout(DISPATCH_TIMEOUT):
                client = await self.client()
                with suppress(WorkflowAlreadyStartedError):  # It has seen its turn to the end.
                    await client.start_workflow(
                        TURN,
                        Course(),
                        id=ticket,
                        task_queue=task_queue(agent),
                        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                        id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
                        start_signal=WAKE if wake else None,
                    )
        except (TurnkitError, RPCError, TimeoutError) as error:
            if not self._down:
                cause = error if isinstance(error, TurnkitError) else self.failure(error)
                log.warning("%s. Turns wait on their tapes until it can.", cause)
            self._down = True
            return False
        self._down = False
        return True
