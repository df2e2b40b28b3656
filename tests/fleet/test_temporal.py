"""Turns that `start` hands to workers, on a real Temporal and a real PostgreSQL."""

import asyncio
import socket
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from temporalio import activity, worker
from temporalio import client as temporalio

import turnkit as tk
from tests.contract.rig import FULL, Rig
from tests.deployment import until
from tests.fleet.triage import Triage
from turnkit.fleet.schedules import Schedule
from turnkit.fleet.temporal import Temporal, TurnReport, Worker, activities
from turnkit.tape import records as r
from turnkit.testing import Output, Shell, Use
from turnkit.turn import dispatch, steward
from turnkit.turn.admission import Admission


@pytest.fixture(autouse=True)
def _quick_rounds(monkeypatch):
    monkeypatch.setattr(steward, "ROUND_INTERVAL", 0.1)
    monkeypatch.setattr(dispatch, "UNTAKEN_PATIENCE", 0.1)


@pytest.fixture
def temporal(temporal_server):
    return Temporal(temporal_server.address)


@pytest.fixture
def host(postgres_url, build, temporal):
    """Makes the same agent again and again, as each process of a deployment does."""
    name = f"agent-{uuid4().hex}"

    def make(**options):
        agent = build(store=postgres_url, **options).agent
        agent.name = name
        temporal.adopt(agent)
        return agent

    return make


async def ending(turn):
    """The result of a turn that may be waiting now."""
    await until(lambda: turn._agent.tapes.marked(r.ENDED + turn.id))
    return await turn.result()


async def workflow_of(temporal, turn):
    first = await turn._agent.tapes.marked(r.TURN + turn.id)
    ticket = first.entry.record().settings["ticket"]
    return (await temporal.client()).get_workflow_handle(ticket, result_type=TurnReport)


class Slow:
    """A tool that runs until it is let go."""

    def __init__(self):
        self.began, self.go, self.calls = asyncio.Event(), asyncio.Event(), 0

    async def slow(self) -> str:
        self.calls += 1
        self.began.set()
        await self.go.wait()
        return "slowly"


@tk.tool(approval=True)
def refund(ctx: tk.Context) -> str:
    return f"refunded by {ctx.deps} for {ctx.caller}"


def last_result(request):
    return request.results[-1]


async def test_a_turn_runs_on_the_worker_as_if_it_had_begun_there(host, temporal, model, events):
    model.play(Use("where"), last_result)
    caller = host(tools=[tk.tool(name="where")(lambda: "the caller")])
    there = host(tools=[tk.tool(name="where")(lambda: "the worker")])
    async with Worker(temporal, there, sink=events):
        turn = await caller.start("Where?")
        followed = [event async for event in turn.events()]
        assert (await (await workflow_of(temporal, turn)).result()).status == "completed"
    assert (await turn.result()).text == "the worker"
    starts = [event for event in followed if isinstance(event, tk.TurnStarted)]
    assert [event.resumed for event in (*starts, *events.of(tk.TurnStarted))] == [False, False]


async def test_no_text_of_a_user_enters_the_history(host, temporal, model):
    model.play(Use("slow"), "private answer")
    slow = Slow()
    async with Worker(temporal, host(tools=[slow.slow]), drain_timeout=0):
        turn = await host().start("private prompt", id="private id", tape="private tape")
        await slow.began.wait()
    async with Worker(temporal, host(tools=[slow.slow])):
        await (handle := await workflow_of(temporal, turn)).result()
    events = (await handle.fetch_history()).events
    assert any(e.activity_task_started_event_attributes.HasField("last_failure") for e in events)
    assert not any(b"private" in event.SerializeToString() for event in events)
    assert "private" not in handle.id


async def test_a_queued_turn_keeps_its_place_and_runs_only_on_a_worker(host, temporal, model):
    model.play(otherwise=lambda request: f"Did {request.prompt}")
    caller, plain = host(), host()
    plain.dispatcher = None
    first = await caller.start("one", tape="shared", id="first")
    second = asyncio.create_task(caller.start("two", tape="shared"))
    for agent in (caller, plain):
        assert await agent.recover() == []
        assert (await agent.start("one", id="first")).id == "first"
        async with steward.Steward(agent) as keeping:
            await keeping.resume("first")
    assert (model.requests, second.done()) == ([], False)
    async with Worker(temporal, host(), concurrency=1):
        assert (await first.result()).text == "Did one"
        assert (await (await second).result()).text == "Did two"
    assert "Did one" in model.requests[1].text


async def test_a_turn_that_was_recorded_and_never_dispatched_runs(host, temporal, model):
    model.play(otherwise="Done.")
    crashed, cut_off = host(), host()
    never_sent = await Admission(crashed, None, {}).start("Go.")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        Temporal(f"127.0.0.1:{deaf.getsockname()[1]}").adopt(cut_off)
        turn = await cut_off.start("Go.")
    async with Worker(temporal, host()):
        assert (await (await crashed.attach(never_sent.id)).result()).text == "Done."
        notices = [e.code async for e in turn.events() if isinstance(e, tk.Notice)]
    assert (notices, (await turn.result()).text) == (["dispatch_delayed"], "Done.")


@pytest.mark.parametrize("name", ["sink", "deps", "interactions"])
async def test_an_option_that_cannot_travel_is_refused(host, events, name):
    with pytest.raises(tk.UsageError, match=f"{name}= cannot travel"):
        await (caller := host()).start("Go.", **{name: events})
    assert await caller.tapes.list() == []


async def test_a_store_in_memory_is_refused(build, temporal):
    with pytest.raises(tk.UsageError, match="store that they share"):
        temporal.adopt(build().agent)


@dataclass
class Verdict:
    urgent: bool


async def test_the_timeout_and_the_output_type_hold_on_the_worker(host, temporal, model):
    model.play(Output({"urgent": "very"}), Output({"urgent": True}), Use("slow"))
    caller = host()
    async with Worker(temporal, host(tools=[Slow().slow]), outputs=[Verdict]):
        assert (await (await caller.start("Go.", output=Verdict)).result()).output == Verdict(True)
        with pytest.raises(tk.TurnTimeout):
            await (await caller.start("Go.", timeout=0.3)).result()
        with pytest.raises(tk.TurnError, match=r"worker .* cannot run this turn.*output=int"):
            await (await caller.start("Go.", output=int)).result()


async def test_a_waiting_turn_holds_no_worker_and_a_decision_wakes_it(
    host, temporal, model, postgres_url
):
    model.play(Use("refund"), "In between.", last_result)
    caller = host()
    async with Worker(temporal, host(tools=[refund]), concurrency=1, deps="the shop"):
        turn = await caller.start("Go.", interactions=tk.Defer(), caller="ann")
        [request] = (await turn.result()).pending
        assert (await (await caller.start("Next.")).result()).text == "In between."
        async with tk.Tapes(postgres_url) as anywhere:
            await anywhere.decide(request.id, tk.Allow(), by="ops")
        assert (await ending(turn)).text == "refunded by the shop for ann"


async def test_an_approval_outlasts_a_worker_that_cannot_run_its_turn(
    host, temporal, model, caplog, monkeypatch
):
    monkeypatch.setattr(activities, "REFUSAL_PAUSE", timedelta(seconds=0.1))
    model.play(Use("refund"), Output({"urgent": True}))
    caller = host()
    async with Worker(temporal, host(tools=[refund]), outputs=[Verdict]):
        turn = await caller.start("Go.", interactions=tk.Defer(), output=Verdict)
        [request] = (await turn.result()).pending
    await caller.tapes.decide(request.id, tk.Allow(), by="ops")

    async def refused_twice():
        return sum("cannot run turn" in message for message in caplog.messages) > 1

    async with Worker(temporal, host(tools=[refund])):
        await until(refused_twice)
    caplog.clear()
    (other := host(tools=[refund])).settings = lambda: {"provider": "codex"}
    async with Worker(temporal, other, outputs=[Verdict]):
        await until(refused_twice)
    async with Worker(temporal, host(tools=[refund]), outputs=[Verdict]):
        assert (await ending(turn)).output == Verdict(True)


async def test_an_expiry_wakes_a_turn_and_a_cancel_ends_its_workflow(host, temporal, model):
    model.play(Use("refund"), last_result, Use("refund"))
    caller = host()
    async with Worker(temporal, host(tools=[refund])):
        turn = await caller.start("Go.", interactions=tk.Defer(expires_in=0.3))
        assert "expired" in (await ending(turn)).text
        turn = await caller.start("Go.", interactions=tk.Defer())
        await turn.result()
        await turn.cancel()
        assert (await (await workflow_of(temporal, turn)).result()).status == "cancelled"


async def test_a_turn_that_is_cancelled_in_the_queue_never_runs(host, temporal, model):
    turn = await host().start("Go.")
    await turn.cancel()
    async with Worker(temporal, host()):
        assert (await (await workflow_of(temporal, turn)).result()).status == "cancelled"
    assert model.requests == []


async def test_a_turn_outlasts_its_workflow_being_lost(host, temporal, model):
    model.play(Use("slow"), last_result)
    slow, lost = Slow(), asyncio.Event()

    class Watch(tk.Hooks):
        async def after_step(self, context, message):
            self.task = asyncio.create_task(activity.wait_for_cancelled())
            self.task.add_done_callback(lambda _: lost.set())

    async with Worker(temporal, host(tools=[slow.slow], hooks=Watch())):
        turn = await host().start("Go.")
        await slow.began.wait()
        await (await workflow_of(temporal, turn)).terminate()
        await lost.wait()
        slow.go.set()
        assert ((await turn.result()).text, slow.calls) == ("slowly", 1)


async def test_a_stopping_worker_finishes_its_turns_or_leaves_them_to_another(
    host, temporal, model, caplog
):
    caplog.set_level("INFO", "turnkit")
    model.play(otherwise=lambda request: last_result(request) if request.step else Use("slow"))
    caller, slow = host(), Slow()
    async with Worker(temporal, host(tools=[slow.slow]), drain_timeout=0):
        left = await caller.start("Go.")
        await slow.began.wait()
    assert await caller.tapes.marked(r.UNFINISHED + left.id)
    assert "the next worker goes on with it" in caplog.text
    assert "resume it" not in caplog.text
    async with Worker(temporal, host(tools=[(slow := Slow()).slow])):
        assert ((await left.result()).status, slow.calls) == ("completed", 0)
        finished = await caller.start("Go.")
        await slow.began.wait()
        asyncio.get_running_loop().call_later(0.2, slow.go.set)
    assert (await finished.result()).text == "slowly"


async def test_a_cli_gets_a_plain_prompt_and_a_cancel_ends_its_processes(
    temporal, model, repo, postgres_url
):
    model.play("One.", Shell("echo > began; sleep 600"))
    async with Rig("codex", model, repo, postgres_url) as rig:
        caller, there = (rig.agent(name=repo.parent.name, policy=FULL) for _ in range(2))
        temporal.adopt(caller)

        async def has(began):
            running = any("sleep 600" in each for each in rig.processes())
            return running == began

        async with Worker(temporal, there):
            await (await caller.start("First.", tape="t")).result()
            turn = await caller.start("Second.", tape="t")
            await until(lambda: has(True))
            await turn.cancel()
            assert await has(False)
    assert [request.prompt for request in model.requests] == ["First.", "Second."]


async def test_a_workflow_of_the_user_calls_a_turn_and_cancels_one(host, temporal, model):
    model.play(Use("refund"), last_result, Use("slow"))
    client, agent = await temporal.client(), host(tools=[refund, (slow := Slow()).slow])

    def call():
        options = {"id": uuid4().hex, "task_queue": agent.name}
        return client.start_workflow(Triage.run, args=[agent.name, "Go."], **options)

    own = worker.Worker(client, task_queue=agent.name, workflows=[Triage])
    async with own, Worker(temporal, agent, deps="us"):
        parent = await call()
        [request] = await until(agent.tapes.pending)
        await agent.tapes.decide(request.id, tk.Allow(), by="ops")
        assert await parent.result() == "completed: refunded by us for None"

        parent = await call()
        await slow.began.wait()
        await parent.cancel()
        with pytest.raises(temporalio.WorkflowFailureError):
            await parent.result()
    [last] = await agent.tapes.read("triage", newest_first=True, limit=1)
    assert last.record().result.status == "cancelled"


async def test_a_tick_runs_once_and_only_the_latest_missed_one(host, temporal, model):
    model.play(otherwise="Done.")
    schedule = Schedule("report", "30 2 29 2 *", "private prompt", "Europe/Berlin")
    agent, client, now = host(), await temporal.client(), datetime.now(UTC)
    latest = schedule.last_tick(now - timedelta(days=3000), now)
    handle = client.get_schedule_handle(f"turnkit.{agent.name}:report")
    span = temporalio.ScheduleBackfill(latest - timedelta(days=1500), now)

    async def fired(count):
        async def actions():
            recent = (await handle.describe()).info.recent_actions
            return recent[-2:] if len(recent) == count else None

        await handle.backfill(span)
        runs = [each.action for each in await until(actions)]
        return sorted(
            [await client.get_workflow_handle(each.workflow_id).result() for each in runs]
        )

    workers = [Worker(Temporal(temporal.address), host(), schedules=[schedule]) for _ in range(2)]
    async with workers[0], workers[1]:
        assert await fired(2) == await fired(4) == ["began", "missed"]
        assert (await (await agent.attach(schedule.turn_id(latest))).result()).text == "Done."
    assert [request.prompt for request in model.requests] == ["private prompt"]
    assert b"private" not in (await handle.describe()).raw_description.SerializeToString()


async def test_workers_bring_temporal_s_schedules_into_line(host, temporal):
    agent, client = host(), await temporal.client()
    prefix = f"turnkit.{agent.name}:"

    async def listed(*names):
        ids = [each.id async for each in await client.list_schedules()]
        return sorted(id.removeprefix(prefix) for id in ids if id.startswith(prefix)) == [*names]

    before = [Schedule("dropped", "0 0 1 1 *", "Go."), Schedule("kept", "0 0 1 1 *", "Go.")]
    async with Worker(temporal, agent, schedules=before):
        await (handle := client.get_schedule_handle(f"{prefix}kept")).pause()
        await until(lambda: listed("dropped", "kept"))
    kept = Schedule("kept", "15 9 * * fri-sat,7", "Go.", "Asia/Tokyo")
    async with Worker(temporal, agent, schedules=[kept]):
        await until(lambda: listed("kept"))
    described = await handle.describe()
    times = described.info.next_action_times
    assert described.schedule.state.paused
    assert times[1:4] == [kept.next_tick(time) for time in times[:3]]
