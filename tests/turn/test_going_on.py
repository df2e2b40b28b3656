import asyncio
from datetime import timedelta
from functools import partial

import pytest

import turnkit as tk
from turnkit.testing import Fail, Hang, Say, Use


async def test_a_cursor_within_a_message_repeats_no_text(build, model):
    model.play([Say("Half a thought"), Hang()])
    turn = await build().agent.start("Think.")
    async for event in turn.events():
        if isinstance(event, tk.TextDelta):
            break
    text, cursor = event.text, turn.cursor
    await turn.interrupt()
    async for event in turn.events(after=cursor):
        text += event.text if isinstance(event, tk.TextDelta) else ""
    assert text == (await turn.result()).text


async def test_a_repeat_of_a_failed_call_has_its_key_and_that_of_a_completed_one_does_not(
    build, model
):
    keys = []

    async def pay(ctx: tk.Context) -> str:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise TimeoutError
        return "Paid."

    model.play(Use("pay"), Use("pay"), Use("pay"), "Done.")
    await build(tools=[pay]).agent.run("Pay.")
    assert keys[0] == keys[1] != keys[2]


async def test_a_steward_leaves_a_turn_that_began_at_another_address(build, model, sqlite_url):
    @tk.tool(approval=True)
    def pay() -> str:
        return "Paid."

    def agent(base_url):
        return build(tools=[pay], store=sqlite_url, base_url=base_url).agent

    model.play(Use("pay"), Use("pay"), "Done.")
    here = agent(model.base_url)
    elsewhere = agent(model.base_url.replace("127.0.0.1", "localhost"))
    for each in (elsewhere, here):
        waiting = await each.run("Pay.", interactions=tk.Defer())
        await each.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    async with tk.Steward(here):
        async for entry in here.tapes.follow(waiting.tape):
            if entry.kind == "turn_ended" and entry.payload["result"]["status"] == "completed":
                break
    assert len(model.requests) == 3


async def test_a_steward_lets_a_turn_in_memory_wait(build, model):
    @tk.tool(approval=True)
    def pay() -> str:
        return "Paid."

    model.play(Use("pay"))
    agent = build(tools=[pay]).agent
    with pytest.raises(tk.UsageError, match="deferring needs a store"):
        await agent.run("Pay.", interactions=tk.Defer())
    async with tk.Steward(agent):
        assert (await agent.run("Pay.", interactions=tk.Defer())).status == "waiting"


@pytest.mark.parametrize(("idempotent", "runs"), [(False, 1), (True, 2)])
async def test_a_call_that_timed_out_is_not_repeated_unasked(build, model, idempotent, runs):
    keys = []

    @tk.tool(timeout=0.01, idempotent=idempotent)
    async def pay(ctx: tk.Context) -> str:
        keys.append(ctx.idempotency_key)
        await asyncio.Event().wait()

    model.play(Use("pay"), Use("pay"), "Done.")
    result = await build(tools=[pay]).agent.run("Pay.")
    assert (len(keys), len(set(keys)), len(result.denied)) == (runs, 1, 2 - runs)


async def test_an_id_gives_no_result_of_other_work(build, model, sqlite_url, tmp_path):
    model.play("42")
    agent, other = (build(name=name, store=sqlite_url).agent for name in "ab")
    first = await agent.run("Report.", id="x", caller="acme")
    for who, options, cause in [
        (agent, {"caller": "globex"}, "another caller"),
        (agent, {"tape": "other"}, "another tape"),
        (agent, {"cwd": tmp_path.parent}, "another folder"),
        (other, {}, "another agent"),
        (agent, {"output": list[int]}, r"output is no list\[int\]"),
    ]:
        with pytest.raises(tk.UsageError, match=cause):
            await who.run("Report.", **{"id": "x", "caller": "acme", **options})
    assert await other.run("Report.", id="x", caller="acme", tape=first.tape) == first


async def test_recovering_leaves_a_batch_s_turn_and_says_why_it_leaves_a_misfit(
    build, model, sqlite_url, caplog
):
    @tk.tool(approval=True)
    def pay() -> str:
        return "Paid."

    model.play(Use("pay"), Use("pay"), "Done.")
    agent = build(tools=[pay], store=sqlite_url).agent
    batch = partial(tk.run_batch, agent, [tk.Job("Pay.")], name="n", interactions=tk.Defer())
    await batch()
    typed = await agent.start("Pay.", output=int, interactions=tk.Defer())
    assert len((await typed.result()).pending) == 1
    for request in await agent.tapes.pending():
        await agent.tapes.decide(request.id, tk.Allow(), by="ops")

    assert (await (await agent.attach(typed.id)).result()).pending == ()
    assert await agent.recover() == []
    assert caplog.messages == [f"cannot resume turn {typed.id}: it has output=int"]
    assert (await batch()).completed


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda build: tk.Defer(timedelta(hours=1)), "number of seconds"),
        (lambda build: build(tools=print), "list of functions"),
        (
            lambda build: build(tools=[tk.tool(lambda: 1, name="a", idempotent="no")]),
            "True or False",
        ),
        (lambda build: tk.Steward([build().agent]), "one agent"),
    ],
)
async def test_a_mistaken_argument_is_named_at_once(build, mistake, cause):
    with pytest.raises(tk.UsageError, match=cause):
        mistake(build)


async def test_a_sink_without_async_is_named(build):
    with pytest.raises(tk.SinkError, match="not an async function"):
        await build().agent.run("Go.", sink=lambda event: None)


@pytest.mark.parametrize("between", ["nothing", "a failure", "a fork"])
async def test_a_function_that_its_turn_cut_off_is_not_repeated_unasked(build, model, between):
    began, runs = asyncio.Event(), []

    async def pay() -> str:
        runs.append(began.set())
        await asyncio.Event().wait()

    agent, tape = build(tools=[pay]).agent, "t"
    model.play(Use("pay"))
    turn = await agent.start("Pay.", tape=tape)
    await began.wait()
    await turn.cancel()
    if between == "a failure":
        model.play(Fail.bad_key())
        with pytest.raises(tk.NotLoggedIn):
            await agent.run("Go on.", tape=tape)
    elif between == "a fork":
        tape = await agent.tapes.fork(tape)
    model.play(Use("pay"), "Done.")
    result = await agent.run("Go on.", tape=tape, timeout=30)
    assert (len(runs), len(result.denied)) == (1, 1)


@pytest.mark.parametrize("lacking", ["lead", "helper", "folder"])
async def test_a_delegate_s_approval_outlasts_a_bad_deploy(
    build, model, sqlite_url, tmp_path, lacking
):
    paid = []

    @tk.tool(approval=True)
    def pay(ctx: tk.Context) -> str:
        return paid.append(ctx.cwd)

    def deploy(cwd, without=None):
        helper = build(tools=[pay] * (without != "helper"), cwd=cwd).agent.as_tool("h", "Helps.")
        return build(tools=[helper] * (without != "lead"), store=sqlite_url, cwd=cwd).agent

    (cwd := tmp_path / "old").mkdir()
    model.play(Use("h", prompt="Pay."), Use("pay"), "Paid.", "Done.")
    agent = deploy(cwd)
    waiting = await agent.run("Go.", interactions=tk.Defer())
    await agent.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    if lacking == "folder":
        cwd = cwd.rename(tmp_path / "new")
    with pytest.raises(tk.UsageError, match=r"lacks|does not exist"):
        await deploy(cwd, lacking).resume(waiting.tape)
    assert (await deploy(cwd).resume(waiting.tape, cwd=cwd)).text == "Done."
    assert paid == [str(cwd)]


async def test_a_failed_delegate_s_caller_is_told_what_it_did(build, model):
    def pay(order: str) -> str:
        return "Paid."

    model.play(Use("h", prompt="Pay."), Use("pay", order="A1"), Fail(400, "No."), "Done.")
    await build(tools=[build(tools=[pay]).agent.as_tool("h", "Helps.")]).agent.run("Go.")
    assert 'pay({"order":"A1"}): completed' in model.requests[-1].results[0]


async def test_recovering_does_not_lift_a_turn_s_cap(build, model, sqlite_url):
    @tk.tool(approval=True)
    def pay() -> str:
        return "Paid."

    model.play(Use("pay"), "Done.")
    agent = build(tools=[pay], store=sqlite_url).agent
    waiting = await agent.run("Go.", interactions=tk.Defer(), budget=tk.Budget(tokens=150))
    await agent.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    [result] = await agent.recover(budget=tk.Budget(tool_calls=200))
    assert result.error.code == "budget_exceeded"
