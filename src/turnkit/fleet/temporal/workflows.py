"""The workflows: one sees a turn through, and has its ticket as id; one passes on a cron tick.

Running workflows replay this code after an upgrade: put any change to the order of its commands
behind `workflow.patched`.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy, SearchAttributeKey
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

TURN, TICK, WAKE = "turnkit.turn", "turnkit.tick", "turnkit.wake"
BEGIN, PLAY, CANCEL, FIRE = "turnkit.begin", "turnkit.play", "turnkit.cancel", "turnkit.fire"

HEARTBEAT_TIMEOUT = timedelta(seconds=5)
"""A silent worker's turn goes to another after this, which then waits for the lease."""
ATTEMPT_TIMEOUT = timedelta(days=365)
"""Temporal wants a bound on an attempt. The turn's own timeout is the one that counts."""
RETRIES = RetryPolicy(timedelta(seconds=0.1), maximum_interval=timedelta(seconds=3))
"""A turn is tried again for as long as it has not ended."""
FIRST_RECHECK, LAST_RECHECK = timedelta(seconds=15), timedelta(hours=6)
"""A waiting turn's tape is read again after these, doubling, in case nothing wakes it."""
MAX_ORDERED_PROMPT = 2_000_000
"""The bytes of a prompt from a workflow. Past 2 MiB, Temporal would retry the caller for ever."""


def task_queue(agent: str) -> str:
    return f"turnkit.{agent}"


@dataclass(frozen=True)
class Order:
    """A turn that is not on a tape yet."""

    prompt: str
    tape: str | None = None
    cwd: str | None = None
    timeout: float | None = None
    defer: bool = False


@dataclass(frozen=True)
class TurnReport:
    """How a turn ended. The rest of its result is on the tape."""

    status: str
    turn_id: str = ""
    tape: str = ""
    text: str = ""
    error: str | None = None
    """The code of the error, such as `turn_timeout`."""


@dataclass(frozen=True)
class Course:
    """What a turn's workflow is started with. All is left out for a turn that is on its tape."""

    order: Order | None = None
    report: bool = False
    """Whether more than the status may enter Temporal's history."""


@workflow.defn(name=TURN, sandboxed=False)
class TurnWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, course: Course) -> TurnReport:
        beginning = None
        try:
            if course.order:
                beginning = _start(BEGIN, course.order)
                await asyncio.shield(beginning)
            return await self._see_through(Course(report=course.report))
        except (asyncio.CancelledError, ActivityError) as error:
            if is_cancelled_exception(error):
                if beginning:  # Else the turn might be recorded after it was looked for.
                    await beginning
                await _start(CANCEL, None)
            raise

    async def _see_through(self, course: Course) -> TurnReport:
        patience = FIRST_RECHECK
        while True:
            self._woken = False
            report: TurnReport = await _start(PLAY, course.report, TurnReport)
            if report.status != "waiting":
                return report
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._woken, timeout=patience)
            patience = min(patience * 2, LAST_RECHECK)
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(course)


@dataclass(frozen=True)
class Tick:
    schedule: str
    time: datetime


@workflow.defn(name=TICK, sandboxed=False)
class TickWorkflow:
    @workflow.run
    async def run(self, schedule: str) -> str:
        """Says what became of the tick."""
        key = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")
        time = workflow.info().typed_search_attributes[key]
        news: str = await _start(FIRE, Tick(schedule, time))
        return news


def _start(
    activity: str, argument: object, result: type | None = None
) -> "workflow.ActivityHandle[Any]":
    return workflow.start_activity(
        activity,
        argument,
        result_type=result,
        start_to_close_timeout=ATTEMPT_TIMEOUT,
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        retry_policy=RETRIES,
    )


async def run_turn(
    agent: str,
    prompt: str,
    *,
    tape: str | None = None,
    cwd: str | None = None,
    timeout: float | None = None,
    defer: bool = False,
) -> TurnReport:
    """Run a turn from a workflow of your own, as its child. With `defer`, it waits for decisions.

    The prompt, the tape's name and the answer pass through Temporal's history.
    """
    if len(json.dumps(prompt)) > MAX_ORDERED_PROMPT:
        cause = f"the prompt is over {MAX_ORDERED_PROMPT:,} bytes as JSON: use agent.start"
        raise ApplicationError(cause, type="refused", non_retryable=True)
    report: TurnReport = await workflow.execute_child_workflow(
        TURN,
        Course(Order(prompt, tape, cwd, timeout, defer), report=True),
        id=workflow.uuid4().hex,
        task_queue=task_queue(agent),
        result_type=TurnReport,
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
    )
    return report
