"""An agent's schedules, on Temporal's clock."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import cast

from temporalio import client as temporal
from temporalio.service import RPCError, RPCStatusCode

from turnkit.core.errors import HookError, UsageError
from turnkit.fleet.schedules import GRACE, Overlap, Schedule, by_name, fire
from turnkit.fleet.temporal.heartbeat import heartbeating
from turnkit.fleet.temporal.workflows import FIRE, TICK, Tick, task_queue
from turnkit.turn.agent import Agent
from turnkit.turn.board import may_defer
from turnkit.turn.dispatch import check_portable
from turnkit.turn.options import ResumeOptions, TurnOptions, check_turn_options

log = logging.getLogger("turnkit")


class Cron:
    """Temporal is told each schedule's name and times. The prompt stays with the workers."""

    def __init__(self, agent: Agent, schedules: Iterable[Schedule], options: ResumeOptions) -> None:
        checked = cast(TurnOptions, options)
        check_turn_options(checked, may_defer(agent.tapes))
        check_portable(checked)
        self._agent, self._schedules, self._options = agent, by_name(schedules), options

    async def install(self, client: temporal.Client) -> None:
        """Make, change and delete the agent's Temporal schedules. A paused one stays paused."""
        queue = task_queue(self._agent.name)
        wanted = {f"{queue}:{name}": each for name, each in self._schedules.items()}
        for id, schedule in wanted.items():
            await _put(client, id, _described(schedule, id, queue))
        async for found in await client.list_schedules():
            if found.id.rpartition(":")[0] == queue and found.id not in wanted:
                try:
                    await client.get_schedule_handle(found.id).delete()
                except RPCError as error:  # The list lags, and other workers do the same.
                    if error.status != RPCStatusCode.NOT_FOUND:
                        raise

    @heartbeating(FIRE)
    async def fire(self, tick: Tick) -> str:
        if (schedule := self._schedules.get(tick.schedule)) is None:
            news = "this worker has no such schedule"
        else:
            # A turn that is cancelled as it begins would use up its tick.
            news = await asyncio.shield(self._fire(schedule, tick.time))
        log.info("schedule %s, at %s: %s", tick.schedule, tick.time, news)
        return news

    async def _fire(self, schedule: Schedule, tick: datetime) -> str:
        now = datetime.now(UTC)
        if schedule.next_tick(tick - timedelta(seconds=1)) != tick:
            return "no tick is at this time"
        if schedule.next_tick(tick) <= now or (schedule.missed == "skip" and now - tick > GRACE):
            return "missed"
        try:
            await fire(self._agent, schedule, tick, **self._options)
        except Overlap:
            return "skipped, as an earlier turn still runs or waits"
        except (UsageError, HookError) as error:
            log.warning("schedule %s could not begin: %s", schedule.name, error)
            return f"could not begin: {type(error).__name__}"
        return "began"


async def _put(client: temporal.Client, id: str, schedule: temporal.Schedule) -> None:
    def update(current: temporal.ScheduleUpdateInput) -> temporal.ScheduleUpdate:
        schedule.state = current.description.schedule.state
        return temporal.ScheduleUpdate(schedule)

    with suppress(temporal.ScheduleAlreadyRunningError):
        await client.create_schedule(id, schedule)
        return
    await client.get_schedule_handle(id).update(update)


def _described(schedule: Schedule, id: str, queue: str) -> temporal.Schedule:
    return temporal.Schedule(
        temporal.ScheduleActionStartWorkflow(TICK, schedule.name, id=id, task_queue=queue),
        temporal.ScheduleSpec([_calendar(schedule)], time_zone_name=schedule.timezone),
        # The tape says what overlaps, and counts turns that were begun by hand as well.
        temporal.SchedulePolicy(overlap=temporal.ScheduleOverlapPolicy.ALLOW_ALL),
    )


def _calendar(schedule: Schedule) -> temporal.ScheduleCalendarSpec:
    """Temporal has no last day, no nth weekday, and no "this date or that weekday".

    For those it fires on every day, and the worker knows which have no tick.
    """
    from cronsim import CronSim

    def ranges(values: Iterable[int]) -> list[temporal.ScheduleRange]:
        return [temporal.ScheduleRange(value) for value in sorted(set(values))]

    cron = CronSim(schedule.fields, datetime.now(UTC))
    weekdays = [day for day in cron.weekdays if isinstance(day, int)]
    plain = cron.day_and and len(weekdays) == len(cron.weekdays) and min(cron.days) > 0
    return temporal.ScheduleCalendarSpec(
        minute=ranges(cron.minutes),
        hour=ranges(cron.hours),
        month=ranges(cron.months),
        day_of_month=ranges(cron.days if plain else range(1, 32)),
        day_of_week=ranges((day % 7 for day in weekdays) if plain else range(7)),
    )
