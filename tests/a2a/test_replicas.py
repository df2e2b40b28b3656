import asyncio
import sys
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

import turnkit as tk
from tests.a2a.rig import Client, answer, state
from turnkit.testing import Use
from turnkit.turn.steward import Steward


async def test_a_server_killed_under_load_loses_no_acknowledged_task(rig):
    host = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.a2a.host", rig.model.base_url, rig.store),
        cwd=Path(__file__).parents[2],
        stdout=asyncio.subprocess.PIPE,
    )
    tasks = []

    async def load(context):
        with suppress(aiohttp.ClientError):
            while len(tasks) < 30:  # In a context, all but the first are queued.
                tasks.append(await ann.start("use hold x", contextId=context))
        with suppress(ProcessLookupError):
            host.kill()

    try:
        ann = Client(rig.http, (await host.stdout.readline()).decode().strip())
        await asyncio.gather(*map(load, ["", "", "one", "two"]))
    finally:
        with suppress(ProcessLookupError):
            host.kill()
        await host.wait()
    assert {state(task) for task in tasks} == {"WORKING", "SUBMITTED"}
    rig.go["x"].set()
    ann = await rig.serve()
    for task in tasks:
        assert answer(await ann.reaches(task, "COMPLETED")) == "Got: released"


async def test_shutdown_lets_a_turn_end_or_leaves_it_for_the_next_server(rig):
    async with rig.serving(drain_timeout=60) as ann:
        quick = await ann.start("use hold quick")
        queued = await ann.start("queued", contextId=quick["contextId"])
        asyncio.get_running_loop().call_later(0.3, rig.go["quick"].set)
    assert [request.step for request in rig.model.requests] == [0, 1]
    async with rig.serving() as ann:
        assert state(await ann.call("GetTask", id=quick["id"])) == "COMPLETED"
        await ann.reaches(queued, "COMPLETED")
        slow = await ann.start("use hold slow")
        await rig.entered["slow"].wait()
    assert rig.stopped["slow"].is_set()
    rig.go["slow"].set()
    assert answer(await (await rig.serve()).reaches(slow, "COMPLETED")) == "Got: released"


async def test_on_postgresql_any_replica_serves_any_task(postgres_url, rig):
    rig.store = postgres_url
    here, there = await rig.serve(), await rig.serve()

    running = await here.start("use hold x")
    queued = await here.start("never", contextId=running["contextId"])
    await rig.entered["x"].wait()
    for task in (queued, running):
        assert state(await there.call("CancelTask", id=task["id"])) == "CANCELED"
    assert rig.stopped["x"].is_set()

    followed = await here.start("use hold y")
    stream = there.stream("SubscribeToTask", id=followed["id"])
    await anext(stream)
    rig.go["y"].set()
    assert state([update async for update in stream][-1]["statusUpdate"]) == "COMPLETED"

    asking = await there.send("use ask size", contextId=followed["contextId"])
    assert answer(await here.send("large", taskId=asking["id"])) == "Got: large"
    assert "Got: released" in rig.model.requests[-1].text
    assert "never" not in [request.prompt for request in rig.model.requests]
    assert await here.call("ListTasks") == await there.call("ListTasks")


@pytest.mark.parametrize("decision", [tk.Allow(), tk.Deny()], ids=["allow", "deny"])
async def test_a_steward_resumes_its_agents_turns_once_nothing_is_pending(rig, decision):
    agent, other = rig.agent(), rig.agent(name="other")
    foreign = await other.run("use refund 0", interactions=tk.Defer())
    await agent.tapes.decide(foreign.pending[0].id, tk.Allow(), by="ops")
    rig.model.play([Use("refund", word="1"), Use("refund", word="2")], "Done.")
    waiting = await agent.run("Go.", interactions=tk.Defer())
    rounds = asyncio.Queue()
    async with Steward(rig.agent()) as steward:
        steward.also.append(rounds.put)
        await agent.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
        before = await agent.tapes.info(waiting.tape)
        for _ in range(rounds.qsize() + 4):
            await rounds.get()
        assert await agent.tapes.info(waiting.tape) == before
        await agent.tapes.decide(waiting.pending[1].id, decision, by="ops")
        while waiting.turn_id in await rounds.get():
            pass
    assert (await (await agent.attach(waiting.turn_id)).result()).text == "Done."
    assert len(rig.refunds) == (2 if decision == tk.Allow() else 1)
