"""Turns on a timetable.

A `Schedule` says when its ticks are, `fire` runs one of them, and a `Scheduler` watches this
machine's clock. Anything else that knows the time can call `fire` in its place.
"""

import asyncio
import logging
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Literal, Self, Unpack, cast
from zoneinfo import ZoneInfo, available_timezones

from turnkit.core.errors import HookError, StoreError, UsageError
from turnkit.core.events import Notice
from turnkit.core.ids import new_id
from turnkit.core.interactions import Defer
from turnkit.core.results import Status
from turnkit.core.value import Value
from turnkit.tape import Tapes, Writer
from turnkit.tape import records as r
from turnkit.turn.agent import Agent
from turnkit.turn.board import may_defer
from turnkit.turn.chores import Chores
from turnkit.turn.handle import TurnHandle
from turnkit.turn.options import ResumeOptions, TurnOptions, check_turn_options
from turnkit.turn.steward import last_bound

__all__ = ["Overlap", "Run", "Schedule", "Scheduler", "fire", "last_run"]

LOOK_INTERVAL = 1.0
"""Seconds between looks at the clock. One long sleep would not notice a suspend or a step."""
GRACE = timedelta(minutes=1)
"""How late a tick may be noticed before it counts as missed."""
MAX_STEP_BACK = timedelta(hours=3)
"""A clock that goes back further was wrong before, and the schedule starts afresh."""
MAX_OVERLAPPING = 100
"""One schedule's unfinished turns, where they may overlap. Past this its ticks are skipped."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_STAMP = "%Y%m%dT%H%M%SZ"
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}

log = logging.getLogger("turnkit")


def _now() -> datetime:
    return datetime.now(UTC)


class Schedule(Value, frozen=True):
    _sensitive = ("prompt",)

    name: str
    expression: str
    prompt: str
    timezone: str = "UTC"
    missed: Literal["once", "skip"] = "once"
    """Whether the latest of the ticks that nobody was there for runs late."""
    overlap: Literal["skip", "allow"] = "skip"
    """Whether a tick runs while an earlier turn still runs or waits."""

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise UsageError('a schedule\'s name has up to 64 letters, digits, "_", "." and "-"')
        if not self.prompt.strip():
            raise UsageError("the prompt is empty")
        if self.missed not in ("once", "skip") or self.overlap not in ("skip", "allow"):
            raise UsageError('missed is "once" or "skip", and overlap is "skip" or "allow"')
        self.next_tick(_now())

    @property
    def fields(self) -> str:
        """The expression as its five fields."""
        words = self.expression.lower().split()
        return _NICKNAMES.get(" ".join(words)) or " ".join(words)

    @property
    def tape(self) -> str:
        """The record of what became of each tick. Whoever fires one holds its lease."""
        return f"cron:{self.name}"

    def turn_id(self, tick: datetime) -> str:
        """Also the name of that turn's tape."""
        return f"{self.tape}:{tick.astimezone(UTC):{_STAMP}}"

    def next_tick(self, after: datetime) -> datetime:
        """The first tick later than `after`, in UTC."""
        from cronsim import CronSim, CronSimError

        if len(self.fields.split()) != 5:
            problem = "write minute, hour, day of month, month and day of week, or one like @daily"
        else:
            try:
                local = CronSim(self.fields, after.astimezone(_zone(self.timezone)))
                ticks = (tick.astimezone(UTC) for tick in local)
                # In the second pass of a repeated hour, cronsim offers the ticks of the first.
                return next(tick for tick in ticks if tick > after)
            except CronSimError as error:
                problem = str(error).lower()
            except StopIteration:
                problem = "that day never comes"
        raise UsageError(f"{self.expression!r} is not a cron expression: {problem}")

    def last_tick(self, after: datetime, until: datetime) -> datetime | None:
        """The latest tick with `after < tick <= until`, without walking through those before."""

        def following(second: int) -> datetime:
            return self.next_tick(datetime.fromtimestamp(second, UTC))

        seconds = range(int(after.timestamp()), int(until.timestamp()))
        due = bisect_right(seconds, until, key=following)
        return following(seconds[due - 1]) if due else None


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        from difflib import get_close_matches

        known = {each.lower(): each for each in available_timezones()}
        near = [known[each] for each in get_close_matches(name.lower(), known, n=1)]
        advice = f"try {near[0]!r}" if near else "give a name such as 'Europe/Berlin'"
        raise UsageError(f"unknown time zone {name!r}: {advice}") from None


def by_name(schedules: Iterable[Schedule]) -> dict[str, Schedule]:
    named: dict[str, Schedule] = {}
    for schedule in schedules:
        if schedule.name in named:
            raise UsageError("two schedules have the same name")
        named[schedule.name] = schedule
    return named


class Overlap(UsageError):
    """A schedule's turn may not begin, because of earlier ones that have not ended."""


async def fire(
    agent: Agent, schedule: Schedule, tick: datetime | None = None, **options: Unpack[ResumeOptions]
) -> TurnHandle:
    """Begin the turn of a tick, or find it if it has begun. Without a tick, begin an extra one.

    Raises `Overlap`. The turn defers its requests, and a `Steward` is what resumes it.
    """
    id = schedule.turn_id(tick) if tick else f"{schedule.turn_id(_now())}:{new_id()[-18:]}"
    writer = await agent.tapes.hold(schedule.tape)
    try:
        return await _begin(agent, schedule, id, options)
    finally:
        await writer.release()


async def _begin(agent: Agent, schedule: Schedule, id: str, options: ResumeOptions) -> TurnHandle:
    if await agent.tapes.marked(r.TURN + id):  # `start` would refuse a prompt edited since.
        return await agent.attach(id)
    unfinished = await agent.tapes.marks(f"{r.UNFINISHED}{schedule.tape}:")
    earlier = [each.tape for each in unfinished if "/" not in each.mark[len(r.UNFINISHED) :]]
    if len(earlier) >= (MAX_OVERLAPPING if schedule.overlap == "allow" else 1):
        raise Overlap(f"the turn on tape {earlier[0]} still runs or waits")
    return await agent.start(schedule.prompt, **_turn_options(schedule, id, options))


def _turn_options(schedule: Schedule, id: str, options: ResumeOptions) -> TurnOptions:
    defaults: TurnOptions = {"interactions": Defer(), "caller": schedule.tape}
    return defaults | cast(TurnOptions, options) | {"id": id, "tape": id}


class Run(Value, frozen=True):
    """A schedule's turn."""

    tape: str
    tick: datetime
    status: Status | Literal["running"]


async def last_run(tapes: Tapes, schedule: Schedule) -> Run | None:
    for marked in await tapes.marks(f"{r.TURN}{schedule.tape}:", reverse=True, limit=1):
        id = marked.mark.removeprefix(r.TURN).partition("/")[0]  # It may be a delegate's.
        entry = await last_bound(tapes, id, id)
        record = entry.record() if entry else None
        status = record.result.status if isinstance(record, r.Ended) else "running"
        return Run(id, datetime.fromisoformat(id.split(":")[2]), status)
    return None


class Scheduler:
    """Fires an agent's schedules by a clock, inside `async with`. Any number may share a store."""

    def __init__(
        self,
        agent: Agent,
        schedules: Iterable[Schedule],
        *,
        clock: Callable[[], datetime] = _now,
        **options: Unpack[ResumeOptions],
    ) -> None:
        self._agent, self._clock, self._options = agent, clock, options
        self._schedules = by_name(schedules).values()
        for schedule in self._schedules:
            check_turn_options(_turn_options(schedule, "id", options), may_defer(agent.tapes))
        self._idle: dict[str, tuple[datetime, datetime]] = {}
        """For each schedule, when it was last looked into and when its next tick is."""
        self._chores, self._looking = Chores(), asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._chores.add(self._keep())
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            async with self._looking:  # A turn cancelled as it begins would use up its tick.
                await self._chores.finish()
        finally:
            await self._chores.finish()

    async def _keep(self) -> None:
        while True:
            await self.look()
            await asyncio.sleep(LOOK_INTERVAL)

    async def look(self) -> None:
        """Look at the clock once, and fire what is due."""
        async with self._looking:
            await asyncio.gather(*map(self._look_at, self._schedules))

    async def _look_at(self, schedule: Schedule) -> None:
        now = self._clock()
        seen, due = self._idle.setdefault(schedule.name, (now, now))
        if seen - MAX_STEP_BACK <= now < due:
            return
        try:
            if (writer := await self._agent.tapes.hold(schedule.tape, wait=False)) is None:
                return  # The next look finds what its holder has left undone.
            try:
                await self._catch_up(schedule, writer, min(seen, now), now)
            finally:
                await writer.release()
            self._idle[schedule.name] = now, schedule.next_tick(now)
        except StoreError as error:
            log.warning("schedule %s will try again: %s", schedule.name, error)
        except Exception:
            log.exception("schedule %s will try again", schedule.name)

    async def _catch_up(
        self, schedule: Schedule, writer: Writer, seen: datetime, now: datetime
    ) -> None:
        """One mark holds the timetable, and the instant up to which its ticks are dealt with."""
        prefix, timetable = f"{schedule.tape}/", _timetable(schedule)
        marks = [each.mark for each in await self._agent.tapes.marks(prefix)]
        stamp, _, stored = marks[0].removeprefix(prefix).partition("/") if marks else ("", "", "")
        done = datetime.fromisoformat(stamp) if stored == timetable else None
        if done and done > now + MAX_STEP_BACK:
            done = None
        if tick := schedule.last_tick(done or seen, now):
            news = await self._fire(schedule, tick, now)
            if (first := schedule.next_tick(done or seen)) < tick:
                news += f"; those from {first:%Y-%m-%d %H:%M} UTC until then were missed"
        elif done is None:
            news = f"follows {schedule.fields!r} in {schedule.timezone} from now on"
        else:
            return
        log.info("schedule %s: %s", schedule.name, news)
        mark = f"{prefix}{now.astimezone(UTC):{_STAMP}}/{timetable}"
        writer.add(r.Noted(Notice("schedule", news)), marks=[mark], clears=marks)

    async def _fire(self, schedule: Schedule, tick: datetime, now: datetime) -> str:
        """Says what became of the tick."""
        what, id = f"the tick of {tick:%Y-%m-%d %H:%M} UTC", schedule.turn_id(tick)
        if schedule.missed == "skip" and now - tick > GRACE:
            return f"{what} was missed"
        try:
            await _begin(self._agent, schedule, id, self._options)
        except Overlap as error:
            return f"{what} was skipped, as {error}"
        except (UsageError, HookError) as error:
            return f"{what} could not begin: {error}"
        return f"{what} began on tape {id}"


def _timetable(schedule: Schedule) -> str:
    from hashlib import sha256

    return sha256(f"{schedule.fields} {schedule.timezone}".encode()).hexdigest()[:16]
