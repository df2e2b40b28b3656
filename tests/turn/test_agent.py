import asyncio

import pytest

import turnkit as tk
from tests.contract.rig import Handler
from turnkit.testing import Hang, Say, Use


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        (" \n", {}, "empty"),
        ("x" * (33 << 20), {}, "limit"),
        (None, {}, "a prompt is"),
        ("Go.", {"cwd": "/no/such/folder"}, "does not exist"),
        ("Go.", {"timeout": 0}, "timeout"),
        ("Go.", {"tap": "t"}, "try 'tape'"),
        ("Go.", {"interactions": tk.Defer()}, "store"),
        ("Go.", {"interactions": tk.Defer}, "interactions"),
        ("Go.", {"output": asyncio.Event}, "not supported"),
        ("Go.", {"budget": tk.Budget(cost=1)}, "no price"),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_bad_input_fails_before_anything_starts(build, model, prompt, options, cause):
    kit = build("homemade")
    with pytest.raises(tk.UsageError, match=cause):
        await kit.agent.run(prompt, **options)
    assert (model.requests, await kit.tapes.list()) == ([], [])


async def test_an_id_submitted_many_times_runs_once(build, model, sqlite_url):
    model.play("Once.")
    agents = [build(store=sqlite_url).agent for _ in range(4)]
    results = await asyncio.gather(*(agent.run("Go.", id="job") for agent in agents))
    assert len({(result.text, result.tape) for result in results}) == len(model.requests) == 1
    assert (await (await agents[0].start("Go.", id="job")).result()).text == "Once."
    async with agents[0].stream("Go.", id="job") as turn:
        assert [type(event) async for event in turn] == [tk.TurnEnded]
    with pytest.raises(tk.UsageError, match="another prompt"):
        await agents[0].run("Stop.", id="job")


async def test_a_started_turn_is_followed_live_and_again_from_a_cursor(build, model, sqlite_url):
    def look() -> str:
        return "seen"

    model.play([Say("First part.", chunk=2, pace=0.01), Use("look")], Say("Last.", chunk=1))
    turn = await build(store=sqlite_url, tools=[look]).agent.start("Go.")
    live, cursor = [], 0
    async for event in turn.events():
        live.append(event)
        if isinstance(event, tk.ToolCall) and event.status == "running":
            cursor = turn.cursor

    deltas = [event.text for event in live if isinstance(event, tk.TextDelta)]
    assert ("".join(deltas), len(deltas) > 2) == ("First part.Last.", True)
    assert live[-1] == tk.TurnEnded(await turn.result())
    elsewhere = await build(store=sqlite_url).agent.attach(turn.id)
    rest = [type(event) async for event in elsewhere.events(after=cursor)]
    assert rest == [tk.ToolCall, tk.TextDelta, tk.UsageUpdated, tk.TurnEnded]
    with pytest.raises(tk.UsageError, match="has ended"):
        await elsewhere.steer("Too late.")
    await elsewhere.interrupt()
    assert (await elsewhere.result()).status == "completed"


async def test_a_stop_before_the_first_event_is_recorded(build, model):
    model.play(otherwise=Hang())
    turn = await build().agent.start("Go.")
    await turn.interrupt()
    assert (await turn.result()).status == "interrupted"


async def test_a_stream_holds_the_turn_back_and_raises_its_failure(build, model):
    model.play(Say("x" * 1000, chunk=1), Say("Half", stop="length"))
    agent = build().agent
    async with agent.stream("Go.") as turn:
        assert len((await turn.result()).text) == 1000
    async with agent.stream("Go.") as turn:
        with pytest.raises(tk.IncompleteAnswer):
            [event async for event in turn]


async def test_a_sink_gets_one_event_at_a_time(build, model):
    inside = []

    async def sink(event):
        inside.append(event)
        await asyncio.sleep(0)
        assert inside == [event]
        inside.clear()

    async def ping() -> str:
        return "pong"

    model.play([Use("ping")] * 8, "Done.")
    assert (await build(tools=[ping]).agent.run("Go.", sink=sink)).text == "Done."


@pytest.mark.parametrize("idempotent", [True, False])
async def test_a_call_cut_short_is_repeated_only_with_its_key(build, model, sqlite_url, idempotent):
    keys, started = [], asyncio.Event()

    @tk.tool(idempotent=idempotent)
    async def pay(ctx: tk.Context, cents: int) -> str:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            started.set()
            await asyncio.Event().wait()
        return "paid"

    model.play(otherwise=lambda r: "Done." if "paid" in r.results else Use("pay", cents=5))
    first, second = (build(store=sqlite_url, tools=[pay]).agent for _ in range(2))
    await first.start("Go.")
    await started.wait()
    assert await second.recover() == []
    await first.stop_turns(resumable=True)
    handler = Handler()
    [result] = await second.recover(interactions=handler)

    assert (result.text, len(keys), len(set(keys))) == ("Done.", 2, 1)
    assert len(handler.requests) == (0 if idempotent else 1)


async def test_a_new_prompt_closes_a_turn_whose_host_died(build, model, sqlite_url):
    started = asyncio.Event()

    async def pay() -> str:
        started.set()
        await asyncio.Event().wait()

    model.play(Use("pay"), Use("pay"), "Done.")
    agent = build(store=sqlite_url, tools=[pay]).agent
    turn = await agent.start("Go.", tape="t")
    await started.wait()
    await agent.stop_turns(resumable=True)
    result = await agent.run("Next.", tape="t")

    assert "outcome is unknown" in model.requests[1].results[0]
    assert len(result.denied) == 1
    with pytest.raises(tk.TurnCancelled, match="host died"):
        await (await agent.attach(turn.id)).result()
