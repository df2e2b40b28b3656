"""Turns that are steered, stopped or resumed at awkward moments."""

import asyncio
import threading

import pytest

import turnkit as tk
from turnkit.plugins import Workspace
from turnkit.tape import records as r
from turnkit.testing import Fail, Hang, Use, Write


@tk.tool(approval=True)
def ping() -> str:
    return "pong"


async def unfinished(tapes):
    return [marked.tape for marked in await tapes.marks(r.UNFINISHED)]


async def until_entry(tapes, tape, kind):
    while True:
        entries = await tapes.read(tape)
        if any(entry.kind == kind for entry in entries):
            return
        await tapes.changed(tape, len(entries))


async def test_a_suspended_turns_delegate_goes_on_with_it(build, model, sqlite_url):
    def lead():
        helper = build().agent.as_tool("helper", "Helps.")
        return build(tools=[helper], store=sqlite_url).agent

    model.play(Use("helper", prompt="Work."), Hang())
    first = lead()
    await first.start("Go.")
    await model.requested(2)
    await first.stop_turns(resumable=True)

    model.play(otherwise=lambda request: request.results[-1] if request.step else "Worked.")
    [result] = await lead().recover()
    assert result.text == "Worked."


async def test_a_waiting_delegate_ends_with_a_caller_that_is_stopped(build, model, sqlite_url):
    async def slow() -> str:
        await asyncio.Event().wait()

    helper = build(tools=[ping]).agent.as_tool("helper", "Helps.")
    lead = build(tools=[helper, slow], store=sqlite_url).agent
    model.play([Use("helper", prompt="Ask."), Use("slow")], Use("ping"))
    turn = await lead.start("Go.", interactions=tk.Defer())
    await model.requested(2)
    [child] = [tape.name for tape in await lead.tapes.list() if tape.name != turn.tape]
    await until_entry(lead.tapes, child, r.KINDS[r.Ended])
    await turn.cancel()
    assert (await lead.tapes.pending(), await unfinished(lead.tapes)) == ([], [])


async def test_cancelling_a_waiting_turn_ends_delegates_at_every_depth(build, model, sqlite_url):
    agent = build(tools=[ping]).agent
    for _ in range(2):
        agent = build(tools=[agent.as_tool("helper", "Helps.")], store=sqlite_url).agent
    model.play(Use("helper", prompt="One."), Use("helper", prompt="Two."), Use("ping"))
    waiting = await agent.run("Go.", interactions=tk.Defer())
    await (await agent.attach(waiting.turn_id)).cancel()
    assert await unfinished(agent.tapes) == []


async def test_steering_from_elsewhere_reaches_the_model_or_is_refused(build, model, sqlite_url):
    steered = threading.Event()
    model.play(lambda _: steered.wait(30) and "First.", "Second.")
    elsewhere = build(store=sqlite_url).agent
    turn = await build(store=sqlite_url).agent.start("Go.")
    steering = asyncio.create_task((await elsewhere.attach(turn.id)).steer("Mind the marmot."))
    await until_entry(elsewhere.tapes, turn.tape, r.KINDS[r.Control])
    steered.set()
    [refusal, _] = await asyncio.gather(steering, turn.result(), return_exceptions=True)
    assert ("marmot" in model.requests[-1].text) != isinstance(refusal, tk.UsageError)


async def test_a_malformed_rule_in_a_decision_does_not_spoil_the_tape(build, model, sqlite_url):
    agent = build(tools=[ping], store=sqlite_url).agent
    model.play(Use("ping"), "Done.", Use("ping"), "Again.")
    waiting = await agent.run("Go.", interactions=tk.Defer())
    await agent.tapes.decide(waiting.pending[0].id, tk.Allow(rule="shell(ls"), by="ops")
    assert (await agent.resume(waiting.tape)).text == "Done."
    assert (await agent.run("More.", tape=waiting.tape)).text == "Again."


async def test_a_call_is_never_made_with_redacted_arguments(build, model, sqlite_url, tmp_path):
    def agent():
        hooks = [Workspace(), tk.Redact("hunter2-secret")]
        policy = tk.Policy("edit", ask=["edit(first)"])
        return build(hooks=hooks, policy=policy, store=sqlite_url).agent

    model.play([Write("first", "1"), Write("second", "hunter2-secret")], "Done.")
    waiting = await agent().run("Go.", interactions=tk.Defer())
    later = agent()
    await later.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    await later.resume(waiting.tape)
    assert ((tmp_path / "first").exists(), (tmp_path / "second").exists()) == (True, False)
    assert "held a secret" in model.requests[-1].results[-1]


@pytest.mark.parametrize("how", ["run", "start"])
async def test_a_turn_cancelled_as_it_begins_is_not_recovered(build, model, sqlite_url, how):
    agent = build(store=sqlite_url).agent
    model.play(otherwise=Hang())
    for hops in range(40):
        task = asyncio.create_task(getattr(agent, how)("Go.", id=f"job-{hops}"))
        for _ in range(hops):
            await asyncio.sleep(0.0001)
        task.cancel()
        await asyncio.wait([task])
        await agent.stop_turns()
    assert await unfinished(agent.tapes) == []


async def test_closing_a_kit_ends_a_fallbacks_turn(build, model):
    kit = build()
    model.play(Hang())
    turn = await tk.Fallback(kit.agent).start("Go.")
    await model.requested(1)
    await kit.close()
    with pytest.raises(tk.TurnCancelled):
        await asyncio.wait_for(turn.result(), 5)


async def test_a_fallback_resumes_with_the_agent_that_had_the_turn(build, model, sqlite_url):
    first, second = build(store=sqlite_url).agent, build(tools=[ping], store=sqlite_url).agent
    agent = tk.Fallback(first, second)
    model.play(Fail.quota(), Use("ping"))
    waiting = await agent.run("Go.", interactions=tk.Defer())
    await agent.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    model.play(lambda request: request.results[-1])
    assert (await agent.resume(waiting.tape)).text == "pong"


async def test_an_idempotent_call_is_not_repeated_against_a_deny_rule(build, model, sqlite_url):
    calls = asyncio.Queue()

    @tk.tool(idempotent=True)
    async def sync() -> None:
        calls.put_nowait(None)
        await asyncio.Event().wait()

    model.play(Use("sync"), "Done.")
    agent = build(tools=[sync], store=sqlite_url).agent
    await agent.start("Go.")
    await calls.get()
    await agent.stop_turns(resumable=True)

    strict = build(tools=[sync], store=sqlite_url, policy=tk.Policy(deny=["tool(sync)"])).agent
    [result] = await strict.recover(timeout=10)
    assert (result.text, calls.empty()) == ("Done.", True)
