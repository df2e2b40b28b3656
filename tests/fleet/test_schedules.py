import asyncio
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkit as tk
from turnkit.fleet import schedules
from turnkit.fleet.schedules import Overlap, Schedule, Scheduler, fire, last_run
from turnkit.testing import Use

HOURLY = Schedule("report", "0 * * * *", "Report.")


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@tk.tool(approval=True)
async def publish() -> str:
    return "published"


class Host:
    """A scheduler with an agent and a connection of its own, and a clock that the test sets."""

    def __init__(self, agent, schedule, options):
        self.agent, self.tapes = agent, agent.tapes
        self.scheduler = Scheduler(agent, [schedule], clock=lambda: self.now, **options)

    async def at(self, *times):
        for time in times:
            self.now = utc(time) if isinstance(time, str) else time
            await self.scheduler.look()
            for ended in list(self.agent.turns.values()):
                await ended.wait()
        return [each.tape.split(":")[2][4:13] for each in await self.tapes.marks("turn/")]

    async def notes(self):
        return [entry.record().event.text for entry in await self.tapes.read("cron:report")]


@pytest.fixture
def host(build, model, sqlite_url):
    def make(schedule=HOURLY, store=sqlite_url, cwd=".", **options):
        return Host(build(store=store, tools=[publish], cwd=cwd).agent, schedule, options)

    model.play(otherwise="Done.")
    return make


@pytest.mark.parametrize(
    ("expression", "start", "ticks"),
    [
        # Berlin has no 02:30 on 28 March 2027: the tick comes as the gap ends, at 03:00.
        ("30 2 * * *", "2027-03-27 00:10", ["0327T0130", "0328T0100", "0329T0030"]),
        # It has two on 31 October, and the first counts.
        ("30 2 * * *", "2027-10-30 00:10", ["1030T0030", "1031T0030", "1101T0130"]),
        ("0 9 * * *", "2027-03-27 00:10", ["0327T0800", "0328T0700"]),
        ("0 9 * * *", "2027-10-30 00:10", ["1030T0700", "1031T0800"]),
    ],
)
async def test_a_daily_tick_runs_once_a_day_across_daylight_saving(host, expression, start, ticks):
    berlin = host(Schedule("report", expression, "Report.", "Europe/Berlin"))
    times = (utc(start) + timedelta(minutes=10 * step) for step in range(6 * 51))
    assert await berlin.at(*times) == ticks


@pytest.mark.parametrize("day", ["2027-03-28", "2027-10-31"])
async def test_an_hourly_tick_runs_every_real_hour_across_daylight_saving(host, day):
    berlin = host(Schedule("report", "@hourly", "Report.", "Europe/Berlin"))
    times = (utc(day) + timedelta(minutes=10 * step) for step in range(-1, 19))
    assert [tick[5:] for tick in await berlin.at(*times)] == ["0000", "0100", "0200", "0300"]


async def test_a_restart_within_the_repeated_hour_does_not_repeat_the_tick(host):
    schedule = Schedule("report", "30 2 * * *", "Report.", "Europe/Berlin")
    await host(schedule).at("2027-10-31 00:00", "2027-10-31 00:30")
    assert await host(schedule).at("2027-10-31 01:10", "2027-10-31 01:30") == ["1031T0030"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    expression=st.sampled_from(["30 2 * * *", "*/20 * * * *", "0,30 0-3 * * *", "15 */2 * * *"]),
    change=st.sampled_from(
        [
            ("Europe/Berlin", "2027-03-28 01:00"),
            ("Europe/Berlin", "2027-10-31 01:00"),
            ("America/Havana", "2027-03-14 05:00"),
            ("America/Havana", "2027-11-07 05:00"),
            ("America/Santiago", "2027-04-04 03:00"),
        ]
    ),
    before=st.integers(-9_000, 30_000),
    length=st.integers(0, 40_000),
)
def test_the_last_tick_is_the_one_that_walking_reaches(expression, change, before, length):
    schedule = Schedule("report", expression, "Report.", change[0])
    after = utc(change[1]) - timedelta(seconds=before)
    until, walked = after + timedelta(seconds=length), None
    while (tick := schedule.next_tick(walked or after)) <= until:
        walked = tick
    assert schedule.last_tick(after, until) == walked


@pytest.mark.parametrize("store", ["sqlite_url", "postgres_url"])
async def test_replicas_run_each_tick_once(host, model, request, store):
    url = request.getfixturevalue(store)
    replicas = [host(store=url) for _ in range(3)]
    for time in ("09:30", "10:00", "11:00"):
        await asyncio.gather(*(each.at(f"2027-01-04 {time}") for each in replicas))
    assert await host(store=url).at("2027-01-04 11:00:30") == ["0104T1000", "0104T1100"]
    assert len(model.requests) == 2


async def test_a_new_schedule_waits_for_its_first_tick(host):
    assert await host().at("2027-01-04 10:00:01", "2027-01-04 10:59:59") == []


async def test_only_the_latest_missed_tick_runs(host):
    minutely = Schedule("report", "* * * * *", "Report.")
    await host(minutely).at("2017-01-04 09:30")
    assert await (later := host(minutely)).at("2027-01-04 13:20:30") == ["0104T1320"]
    assert "from 2017-01-04 09:31 UTC until then were missed" in (await later.notes())[-1]


async def test_a_machine_that_slept_skips_what_it_missed_if_told_to(host):
    laptop = host(Schedule("report", "0 * * * *", "Report.", missed="skip"))
    assert await laptop.at("2027-01-04 09:30", "2027-01-04 13:20") == []
    assert await laptop.at("2027-01-04 14:00:40") == ["0104T1400"]


async def test_a_clock_that_steps_back_repeats_nothing(host, model):
    times = ["2027-01-04 09:59", "2027-01-04 10:00", "2027-01-04 08:59", "2027-01-04 09:00"]
    assert await host().at(*times, "2027-01-04 10:00") == ["0104T1000"]
    assert await host().at(*times[2:], "2027-01-04 11:00") == ["0104T1000", "0104T1100"]
    assert len(model.requests) == 2


async def test_a_clock_that_was_a_year_ahead_does_not_silence_the_schedule(host):
    times = ["2027-01-04 09:30", "2028-06-01 12:10", "2027-01-04 09:40", "2027-01-04 10:00"]
    assert await host().at(*times) == ["0104T1000", "0601T1200"]


async def test_a_new_timetable_starts_afresh_and_a_new_prompt_does_not(host, model):
    await host().at("2027-01-04 09:30")
    reworded = Schedule("report", "@HOURLY", "Report briefly.")
    assert await host(reworded).at("2027-01-04 10:20") == ["0104T1000"]
    assert "Report briefly." in model.requests[0].prompt
    moved = host(Schedule("report", "30 * * * *", "Report."))
    assert await moved.at("2027-01-04 10:40", "2027-01-04 11:30") == ["0104T1000", "0104T1130"]


async def test_a_waiting_turn_makes_ticks_skip_for_good(host, model):
    model.play(Use("publish"), otherwise="Done.")
    first = host()
    await first.at("2027-01-04 09:30", "2027-01-04 10:00", "2027-01-04 11:00")
    assert "was skipped" in (await first.notes())[-1]
    run = await last_run(first.tapes, HOURLY)
    assert run.status == "waiting"
    assert run.tick == utc("2027-01-04 10:00")
    with pytest.raises(Overlap, match=run.tape):
        await fire(first.agent, HOURLY)

    [request] = await first.tapes.pending()
    await first.tapes.decide(request.id, tk.Allow(), by="ops")
    await first.agent.resume(run.tape)
    assert await host().at("2027-01-04 11:00:20", "2027-01-04 12:00") == ["0104T1000", "0104T1200"]


async def test_overlap_can_be_allowed_up_to_a_bound(host, model, monkeypatch):
    monkeypatch.setattr(schedules, "MAX_OVERLAPPING", 2)
    model.play(otherwise=Use("publish"))
    eager = host(Schedule("report", "0 * * * *", "Report.", overlap="allow"))
    times = (f"2027-01-04 {hour}:00" for hour in range(10, 15))
    assert await eager.at(*times) == ["0104T1100", "0104T1200"]


async def test_firing_a_tick_again_finds_its_turn(host, model):
    agent, tick = host().agent, utc("2027-01-04 10:00")
    first = await fire(agent, HOURLY, tick)
    edited = Schedule("report", "0 * * * *", "Another prompt.")
    again = await fire(agent, edited, tick.astimezone(ZoneInfo("Asia/Tokyo")))
    assert again.id == first.id == "cron:report:20270104T100000Z"
    assert (await again.result()).text == "Done."
    assert len(model.requests) == 1


async def test_a_tick_that_cannot_begin_is_recorded_and_the_next_runs(host, tmp_path):
    (folder := tmp_path / "work").mkdir()
    worker = host(cwd=folder)
    folder.rmdir()
    assert await worker.at("2027-01-04 09:30", "2027-01-04 10:00") == []
    assert "does not exist" in (await worker.notes())[-1]
    folder.mkdir()
    assert await worker.at("2027-01-04 10:01", "2027-01-04 11:00") == ["0104T1100"]


async def test_a_tick_outlasts_a_store_that_is_briefly_away(host, monkeypatch):
    async def away(*_):
        raise tk.StoreError("the store is away")

    await (worker := host()).at("2027-01-04 09:30")
    with monkeypatch.context() as patch:
        patch.setattr(worker.tapes.store, "acquire", away)
        assert await worker.at("2027-01-04 10:00") == []
    assert await worker.at("2027-01-04 10:00:01") == ["0104T1000"]


async def test_the_scheduler_notices_the_clock_by_itself(host, model, monkeypatch):
    monkeypatch.setattr(schedules, "LOOK_INTERVAL", 0.01)
    await (worker := host()).at("2027-01-04 09:30")
    async with worker.scheduler:
        await asyncio.sleep(0)
        worker.now = utc("2027-01-04 10:00")
        await model.requested()
    assert await worker.at() == ["0104T1000"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"expression": "61 * * * *"}, "bad minute"),
        ({"expression": "* * * * * *"}, "write minute, hour"),
        ({"expression": "@reboot"}, "@daily"),
        ({"expression": "0 0 30 2 *"}, "bad day-of-month"),
        ({"expression": "0 0 */31 2 1#5"}, "never comes"),
        ({"timezone": "europe/berlin"}, "try 'Europe/Berlin'"),
        ({"timezone": "../passwd"}, "unknown time zone"),
        ({"name": "a:b"}, "letters, digits"),
        ({"prompt": " "}, "empty"),
        ({"missed": "all"}, '"once" or "skip"'),
    ],
)
def test_a_mistake_names_its_cause(fields, cause):
    with pytest.raises(tk.UsageError, match=cause):
        Schedule(**{"name": "a", "expression": "@daily", "prompt": "Go."} | fields)
