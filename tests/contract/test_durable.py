"""Conversations, approvals and half-done turns outlive their process, on every agent."""

import shutil

import pytest

import turnkit as tk
from tests.contract.host import Host
from tests.contract.rig import FULL, Handler, until
from turnkit.testing import Ask, Delegate, Say, Shell, Use, Write

PUSH = "echo push >> log"


async def test_a_tape_continues_and_forks_from_another_process(rig):
    rig.model.play(otherwise=lambda request: f"Re: {request.prompt.strip()[-20:]}")
    warm = rig.agent()
    first = await warm.run("The word is walrus.")
    fork = await warm.tapes.fork(first.tape)

    forked = await rig.agent().run("Only in the fork.", tape=fork, sink=rig.sink)
    assert "walrus" in rig.model.requests[-1].text
    assert forked.handle is None or forked.handle != first.handle

    await rig.agent().run("From elsewhere.", tape=first.tape, sink=rig.sink)
    assert "walrus" in rig.model.requests[-1].text
    assert "Only in the fork" not in rig.model.requests[-1].text

    await warm.run("Back home.", tape=first.tape, sink=rig.sink)
    assert "From elsewhere" in rig.model.requests[-1].text
    assert "briefing" not in rig.notices()


async def test_a_cli_is_briefed_if_it_did_not_write_last_or_has_lost_the_conversation(cli):
    cli.model.play(Shell("echo walrus"), "Seen.", otherwise="Fine.")
    await cli.agent("embedded", policy=FULL).run("Look.", tape="t")
    await cli.agent(runtime=cli.runtime(warm=False)).run("Next.", tape="t", sink=cli.sink)
    assert "walrus" in cli.model.requests[-1].prompt
    assert cli.notices().count("briefing") == 1

    shutil.rmtree(cli.home)
    cli.model.env(cli.provider, cli.home)
    result = await cli.agent().run("Last.", tape="t", sink=cli.sink)
    assert result.text == "Fine."
    assert all(word in cli.model.requests[-1].prompt for word in ("walrus", "Next.", "Last."))
    assert cli.notices().count("briefing") == 2


async def park(rig, *steps, agent=None, handler=None, **options):
    rig.model.play(*steps)
    agent = agent or rig.agent(**options)
    result = await agent.run("Go.", interactions=handler or tk.Defer())
    assert result.status == "waiting"
    assert rig.processes() == []
    assert list(result.pending) == await agent.tapes.pending()
    return agent.tapes, result


async def test_an_approved_command_runs_once_though_the_model_does_not_repeat_it(rig):
    policy = tk.Policy(allow=["shell(sleep *)", "shell(touch *)"])
    calls = [Shell("touch began; sleep 0.5; touch slow"), Shell(f"{PUSH}; echo pushed-ok")]

    async def defer_once_the_other_runs(request):
        await until((rig.repo / "began").exists)
        return tk.Defer()

    tapes, waiting = await park(rig, calls, handler=defer_once_the_other_runs, policy=policy)
    assert (rig.lines("log"), (rig.repo / "slow").exists()) == ([], True)

    later = rig.agent(policy=policy)
    with pytest.raises(tk.TapeWaiting):
        await later.run("Something else.", tape=waiting.tape)
    assert (await later.resume(waiting.tape)).status == "waiting"
    await later.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    rig.model.play("Pushed.")
    result = await later.resume(waiting.tape, sink=rig.sink)

    assert (result.status, result.text, result.unused_grants) == ("completed", "Pushed.", ())
    assert result.turn_id == waiting.turn_id
    assert rig.lines("log") == ["push"]
    assert rig.model.requests[-1].text.count("pushed-ok") >= 2  # The command, and its output.
    assert [call.status for call in rig.finals()] == ["completed"]
    assert (await later.resume(waiting.tape)).text == "Pushed."
    [decision] = await tapes.read(waiting.tape, kinds=["decision"])
    assert decision.payload["by"] == "ops"
    assert rig.lines("log") == ["push"]


async def test_a_denied_command_never_runs_and_an_approved_edit_is_made(rig):
    tapes, waiting = await park(rig, Shell(PUSH))
    await tapes.decide(waiting.pending[0].id, tk.Deny("Not on a Friday."), by="ops")
    write = Write("note.txt", "hello\n")
    rig.model.play(write)
    waiting = await rig.agent().resume(waiting.tape)
    assert "Not on a Friday." in rig.model.requests[-1].text
    assert (waiting.status, len(waiting.denied), rig.lines("note.txt")) == ("waiting", 1, [])

    await tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    rig.model.play(otherwise=lambda _: "Written." if rig.lines("note.txt") else write)
    result = await rig.agent().resume(waiting.tape)
    assert (result.status, result.unused_grants) == ("completed", ())
    assert (rig.lines("note.txt"), rig.lines("log")) == (["hello"], [])


async def test_a_subagents_approval_is_a_single_use_grant_however_it_is_reworded(cli):
    tapes, waiting = await park(cli, Delegate("Push it.", Shell(PUSH, description="Push")))
    await tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    again = [Shell("echo other >> log"), Shell(PUSH, description="Reworded"), Shell(PUSH)]
    cli.model.play(*again, "Done.")
    handler = Handler(tk.Deny())
    result = await cli.agent().resume(waiting.tape, interactions=handler)

    assert (cli.lines("log"), result.unused_grants) == (["push"], ())
    assert [request.call.command for request in handler.requests] == ["echo other >> log", PUSH]


async def test_a_grant_that_the_model_leaves_unused_shows_in_the_result(cli):
    tapes, waiting = await park(cli, Delegate("Push it.", Shell(PUSH)))
    await tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    cli.model.play("I changed my mind.", Shell(PUSH), "Refused.")
    agent = cli.agent()
    result = await agent.resume(waiting.tape)
    assert [call.command for call in result.unused_grants] == [PUSH]

    following = await agent.run("Now push.", tape=waiting.tape)
    assert (len(following.denied), cli.lines("log")) == (1, [])


async def test_a_question_and_a_python_tool_wait_too(rig):
    paid = []

    @tk.tool(approval=True)
    def pay(cents: int) -> str:
        paid.append(cents)
        return "receipt-7"

    tapes, waiting = await park(rig, Ask("Which card?", "Amber", "Teal"), tools=[pay])
    await tapes.decide(waiting.pending[0].id, tk.Answer("The teal one"), by="ops")
    rig.model.play(Use("pay", cents=900))
    waiting = await rig.agent(tools=[pay]).resume(waiting.tape)
    assert "The teal one" in rig.model.requests[-1].text
    assert (waiting.status, paid) == ("waiting", [])

    await tapes.decide(waiting.pending[0].id, tk.Allow(input={"cents": 500}), by="ops")
    rig.model.play("Paid.")
    result = await rig.agent(tools=[pay]).resume(waiting.tape)
    assert (result.text, paid) == ("Paid.", [500])
    assert "receipt-7" in rig.model.requests[-1].text


async def test_cancelling_a_waiting_turn_voids_its_call(rig):
    tapes, waiting = await park(rig, Shell(PUSH))
    agent = rig.agent(policy=FULL)
    await (await agent.attach(waiting.turn_id)).cancel()
    assert await tapes.pending() == []

    rig.model.play(otherwise="Something else.")
    assert (await agent.run("Forget it.", tape=waiting.tape)).text == "Something else."
    assert rig.lines("log") == []


async def test_after_a_kill_no_call_runs_again_unasked(rig):
    finished, cut = Shell("echo one >> log"), Shell("echo two >> log; sleep 900")
    rig.model.play(finished, cut)
    async with Host(rig) as host:
        await until(lambda: len(rig.lines("log")) == 2)
        host.kill()
    await until(lambda: not rig.processes())

    forgetful = [] if rig.provider == "embedded" else [finished]
    rig.model.play(*forgetful, cut, "Done.")
    handler, asked = Handler(tk.Deny()), len(rig.model.requests)
    agent = rig.agent(policy=FULL)
    [result] = await agent.recover(interactions=handler)

    assert (result.status, result.turn_id, rig.lines("log")) == ("completed", "job", ["one", "two"])
    assert "outcome is unknown" in rig.model.requests[asked].text
    assert ["unknown" in request.reason for request in handler.requests] == [True]
    assert (await agent.run("Go.", id="job")).text == "Done."
    assert await agent.recover() == []


async def test_a_turn_in_another_process_is_followed_steered_and_cancelled(rig):
    def reply(request):
        if "Mind the marmot." in request.text:
            return [Say("Steered."), Shell("touch again; sleep 900")]
        return Shell(f"touch up; sleep 0.2; echo {request.step}")

    rig.model.play(otherwise=reply)
    agent = rig.agent()
    async with Host(rig):
        await until(lambda: (rig.repo / "up").exists())
        turn = await agent.attach("job")
        await turn.steer("Mind the marmot.")
        await until(lambda: (rig.repo / "again").exists())
        await turn.cancel()
    with pytest.raises(tk.TurnCancelled):
        await turn.result()
    rig.events = [event async for event in turn.events()]
    assert [call.status for call in rig.finals()][-2:] == ["completed", "interrupted"]
    assert "".join(delta.text for delta in rig.seen(tk.TextDelta)) == "Steered."


@pytest.mark.parametrize("fork", [False, True])
async def test_the_turn_after_one_that_was_stopped_knows_what_that_did(rig, fork):
    rig.model.play(Shell("echo walrus-$(echo ok)"), Shell("true"))
    agent = rig.agent(policy=FULL)
    with pytest.raises(tk.BudgetExceeded):
        await agent.run("Migrate.", tape="t", budget=tk.Budget(tokens=150))
    rig.model.play("Done.")
    await agent.run("Go on.", tape=await agent.tapes.fork("t") if fork else "t")
    assert all(text in rig.model.requests[-1].text for text in ("Migrate.", "walrus-ok"))


async def test_an_approval_outlasts_a_deploy_that_lacks_the_cli(cli):
    tapes, waiting = await park(cli, Shell(PUSH))
    await tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    broken = cli.agent(executable="no-such-program")
    with pytest.raises(tk.NotInstalled):
        await broken.resume(waiting.tape)
    assert await broken.recover() == []
    cli.model.play("Pushed.")
    assert (await cli.agent().resume(waiting.tape)).status == "completed"
    assert cli.lines("log") == ["push"]
