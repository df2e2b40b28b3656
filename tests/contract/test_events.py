"""Every agent reports a turn with the same events, and fails with the same errors."""

import pytest

import turnkit as tk
from tests.contract.rig import FULL, Handler
from turnkit.testing import USAGE, Ask, Delegate, Edit, Fail, Plan, Read, Say, Shell, Think, Write


async def test_a_turn_streams_reads_unasked_and_counts_only_its_own_usage(rig):
    agent = rig.agent()
    text = "Ünïcode \u2028 and \x85 arrive whole."
    rig.model.play(Read("app.py"), [Think("Pondering."), Say(text, chunk=5)], "Again.")
    result = await agent.run("--explain the modules", sink=rig.sink)

    assert (result.status, result.text, result.denied) == ("completed", text, ())
    assert rig.events[0] == tk.TurnStarted(result.turn_id, result.tape, agent.name)
    assert rig.events[-1] == tk.TurnEnded(result)
    deltas = [delta.text for delta in rig.seen(tk.TextDelta)]
    assert "".join(deltas) == text
    assert len(deltas) > 1
    assert "".join(delta.text for delta in rig.seen(tk.ReasoningDelta)) == "Pondering."
    [read] = rig.finals()
    assert read.status == "completed"
    assert "ANSWER = 41" in read.output
    assert rig.model.requests[0].prompt.strip() == "--explain the modules"
    assert result.usage.total_tokens == 2 * USAGE.total_tokens
    assert rig.seen(tk.UsageUpdated)[-1].usage == result.usage

    again = await agent.run("And then?", tape=result.tape)
    assert (again.text, again.usage.total_tokens) == ("Again.", USAGE.total_tokens)
    assert "arrive whole." in rig.model.requests[-1].text


async def test_calls_carry_their_kind_status_paths_and_diff(rig):
    rig.model.play(
        Read("app.py"),
        Edit("app.py", "41", "42"),
        Write("new.txt", "fresh\n"),
        Shell("echo out; exit 3"),
        "Done.",
    )
    await rig.agent(policy=FULL).run("Work.", sink=rig.sink)

    _, edit, write, shell = rig.finals()
    assert (edit.kind, edit.status, edit.paths) == ("edit", "completed", (f"{rig.repo}/app.py",))
    assert [line[0] for line in edit.diff.splitlines() if line.endswith(("41", "42"))] == ["-", "+"]
    assert (write.kind, write.paths) == ("edit", (f"{rig.repo}/new.txt",))
    assert "+fresh" in write.diff
    assert (shell.kind, shell.status, shell.command) == ("shell", "failed", "echo out; exit 3")
    assert "out" in shell.output
    assert "exit 3" not in repr(shell)
    assert (rig.lines("app.py"), rig.lines("new.txt")) == (["ANSWER = 42"], ["fresh"])


async def test_a_plan_is_reported_in_every_mode(rig):
    rig.model.play(Plan("Look", "Fix"), "Done.")
    await rig.agent(policy=tk.Policy("plan")).run("Go.", sink=rig.sink)
    assert sorted(step.text for step in rig.seen(tk.PlanUpdated)[-1].steps) == ["Fix", "Look"]


async def test_subagents_and_raw_frames_are_reported(cli):
    task = Delegate("Count once.", Shell("echo x >> count"), "Counted.")
    cli.model.play(task, "Done.")
    handler = Handler()
    result = await cli.agent(raw_frames=True).run("Go.", sink=cli.sink, interactions=handler)

    assert (result.text, cli.lines("count")) == ("Done.", ["x"])
    [delegate], [shell], [request] = cli.finals("delegate"), cli.finals("shell"), handler.requests
    assert delegate.status == "completed"
    assert shell.parent == request.call.parent == delegate.id
    assert "".join(d.text for d in cli.seen(tk.TextDelta) if d.parent == delegate.id) == "Counted."
    assert result.usage.total_tokens == 4 * USAGE.total_tokens
    assert any("Done." in frame.line for frame in cli.seen(tk.RawFrame))


async def test_a_question_is_answered_or_left_unanswered(rig):
    agent, question = rig.agent(), Ask("Which colour?", "Red", "Teal")
    rig.model.play(question, "Noted.", question, "Guessed.")
    handler = Handler(answer=tk.Answer("Teal"))
    first = await agent.run("Paint.", sink=rig.sink, interactions=handler)

    [asked] = handler.requests[0].questions
    assert (asked.text, asked.options) == ("Which colour?", ("Red", "Teal"))
    assert "Teal" in rig.model.requests[-1].results[-1]
    assert len(rig.seen(tk.QuestionAsked)) == 1

    second = await agent.run("Again.", tape=first.tape, interactions=Handler(answer=None))
    assert (second.status, second.text) == ("completed", "Guessed.")


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (Fail.bad_key(), tk.NotLoggedIn),
        (Fail.quota(), tk.QuotaExceeded),
        (Fail.rate_limit(0), tk.RateLimited),
        (Fail(400, "Malformed."), tk.ModelError),
    ],
    ids=["key", "quota", "rate", "request"],
)
async def test_a_refusal_by_the_api_is_a_typed_error(rig, step, error):
    rig.model.play(otherwise=step)
    with pytest.raises(error) as raised:
        await rig.agent().run("Hello.", sink=rig.sink)

    assert raised.value.retryable == (error is tk.RateLimited)
    assert raised.value.delivered
    assert (raised.value.result.status, raised.value.result.text) == ("failed", "")
    assert rig.events[-1].result.error.message == str(raised.value)
    assert (raised.value.result.handle is None) == (rig.provider == "embedded")


async def test_a_retry_is_a_notice_and_no_failure(rig):
    rig.model.play(Fail.rate_limit(1), "Recovered.")
    result = await rig.agent().run("Hello.", sink=rig.sink)
    assert result.text == "Recovered."
    assert rig.seen(tk.Retrying)


async def test_readiness_names_the_version(cli):
    readiness = await cli.runtime().readiness(cli.provider, env=cli.env)
    assert (readiness.installed, readiness.ready) == (True, True)
    assert readiness.detail == ("ready" if readiness.logged_in else "installed, login not checked")
    assert readiness.version.count(".") == 2
