"""Runs the turns that are handed to one agent."""

import asyncio
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, Self

from temporalio import worker
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.service import RPCError

from turnkit.core.errors import UsageError
from turnkit.core.events import Sink
from turnkit.core.interactions import Interactions
from turnkit.fleet.schedules import Schedule
from turnkit.fleet.temporal.activities import Activities
from turnkit.fleet.temporal.cluster import CONNECT_TIMEOUT, Temporal
from turnkit.fleet.temporal.cron import Cron
from turnkit.fleet.temporal.heartbeat import HEARTBEAT_INTERVAL
from turnkit.fleet.temporal.workflows import TickWorkflow, TurnWorkflow, task_queue
from turnkit.turn.agent import Agent
from turnkit.turn.options import ResumeOptions, TurnOptions
from turnkit.turn.output import Expected
from turnkit.turn.steward import DRAIN_TIMEOUT, Steward

CONCURRENCY = 100
"""The turns that a worker runs at a time. The rest stay in the queue, for any worker."""


class Worker:
    """Serves an agent's task queue while its `async with` block is open. Leaving it drains.

    `outputs` are the types that callers may pass as `output`. They, `deps`, `sink` and
    `interactions` are given here because they cannot travel with a turn. If `schedules` are given,
    they become all of the agent's Temporal schedules, and their turns get `schedule_options`.
    """

    def __init__(
        self,
        temporal: Temporal,
        agent: Agent,
        *,
        concurrency: int = CONCURRENCY,
        drain_timeout: float = DRAIN_TIMEOUT,
        outputs: Iterable[Any] = (),
        deps: Any = None,
        sink: Sink | None = None,
        interactions: Interactions | None = None,
        schedules: Iterable[Schedule] | None = None,
        schedule_options: ResumeOptions | None = None,
    ) -> None:
        if not isinstance(concurrency, int) or concurrency < 1:
            raise UsageError(f"concurrency must be a whole number from 1, not {concurrency!r}")
        temporal.adopt(agent)
        options: TurnOptions = {"deps": deps, "sink": sink, "interactions": interactions}
        types = {Expected(output).name: output for output in outputs}
        self._temporal, self._agent = temporal, agent
        self._concurrency, self._drain_timeout = concurrency, drain_timeout
        self._activities = Activities(agent, types, options)
        self._cron = Cron(agent, schedules or (), schedule_options or {})
        self._sets_schedules = schedules is not None
        self._steward = Steward(agent, drain_timeout=drain_timeout, **options)

    async def __aenter__(self) -> Self:
        await self._agent.tapes.list(limit=1)  # Without its store, it would only hold turns up.
        client = await self._temporal.client()
        try:
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=client.namespace),
                timeout=timedelta(seconds=CONNECT_TIMEOUT),
            )
            if self._sets_schedules:
                await self._cron.install(client)
        except RPCError as error:
            raise self._temporal.failure(error) from None
        turns = self._activities
        self._worker = worker.Worker(
            client,
            task_queue=task_queue(self._agent.name),
            workflows=[TurnWorkflow, TickWorkflow],
            activities=[turns.begin, turns.play, turns.cancel, self._cron.fire],
            max_concurrent_activities=self._concurrency,
            # A cached workflow is tied to its worker, and stalls when that one dies.
            max_cached_workflows=0,
            max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_INTERVAL / 2),
            # Each open poll of a machine that has lost power swallows a task until it times out.
            activity_task_poller_behavior=worker.PollerBehaviorSimpleMaximum(1),
            workflow_task_poller_behavior=worker.PollerBehaviorSimpleMaximum(1),
            graceful_shutdown_timeout=timedelta(seconds=self._drain_timeout),
        )
        await self._worker.__aenter__()
        self._steward.start()
        return self

    async def __aexit__(self, *error: Any) -> None:
        draining = asyncio.create_task(self._steward.drain())
        try:
            await self._worker.__aexit__(*error)
        finally:
            await draining
