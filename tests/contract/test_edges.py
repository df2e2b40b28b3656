"""Deferring, forking and falling back in combination, on the real CLIs."""

import asyncio
import shutil
from dataclasses import dataclass

import pytest

import turnkit as tk
from tests.contract.host import Host
from tests.contract.rig import FULL, until
from turnkit.testing import USAGE, Fail, Output, Shell, Use

PUSH = "echo push >> log"


def only(*providers):
    """For what is written once above the drivers, the agents that start quickly are enough."""
    return pytest.mark.parametrize("rig", providers, indirect=True)


quick = only("claude", "codex", "embedded")


@dataclass
class Report:
    title: str


async def approve(agent, waiting):
    assert waiting.pending
    for request in waiting.pending:
        await agent.tapes.decide(request.id, tk.Allow(), by="ops")


@quick
async def test_a_typed_turn_on_a_warm_process_waits_twice(rig):
    agent = rig.agent()
    rig.model.play(Output({"title": "first"}), otherwise=".")
    await agent.run("Report.", tape="t", output=Report)

    rig.model.play(Shell(PUSH), Shell(PUSH), Output({"title": "second"}), otherwise=".")
    before = len(rig.model.requests)
    result = await agent.run("Again.", tape="t", output=Report, interactions=tk.Defer())
    for pushes in range(2):
        assert len(rig.lines("log")) == pushes
        await approve(agent, result)
        result = await agent.resume("t", output=Report)

    assert (result.output, rig.lines("log")) == (Report("second"), ["push"] * 2)
    assert result.usage.total_tokens == (len(rig.model.requests) - before) * USAGE.total_tokens


@quick
async def test_an_approved_call_that_a_kill_cuts_short_asks_again(rig):
    slow, policy = Shell(f"{PUSH}; sleep 900"), tk.Policy("full", ask=["shell(sleep *)"])
    agent = rig.agent(policy=policy)
    rig.model.play(slow, slow)
    await approve(agent, await agent.run("Go.", tape="t", id="job", interactions=tk.Defer()))
    async with Host(rig):
        await until(lambda: rig.lines("log"))
    await until(lambda: not rig.processes())

    [request] = (await agent.resume("t")).pending
    assert ("unknown" in request.reason, rig.lines("log")) == (True, ["push"])


@quick
async def test_an_approval_reaches_neither_a_fork_nor_the_turn_after_a_cancel(rig):
    agent = rig.agent()
    rig.model.play(Shell(PUSH), otherwise="Fine.")
    waiting = await agent.run("Go.", interactions=tk.Defer())
    await approve(agent, waiting)
    fork = await agent.tapes.fork(waiting.tape)
    await (await agent.attach(waiting.turn_id)).cancel()
    for tape in (fork, waiting.tape):
        assert (await rig.agent(policy=FULL).run("Forget it.", tape=tape)).text == "Fine."
    assert rig.lines("log") == []


@only("claude", "codex")
async def test_a_fork_never_sees_a_turn_that_its_source_has_while_it_starts(rig, tmp_path):
    up, go, slow = tmp_path / "up", tmp_path / "go", tmp_path / "slow"
    wait = f'[ "$1" = --version ] || {{ touch {up}; until [ -e {go} ]; do sleep 0.02; done; }}'
    slow.write_text(f'#!/bin/sh\n{wait}\nexec {shutil.which(rig.provider)} "$@"\n')
    slow.chmod(0o755)
    rig.model.play(otherwise="Fine.")
    agent = rig.agent()
    await agent.run("The word is walrus.", tape="t")
    fork = await agent.tapes.fork("t")

    forked = asyncio.create_task(rig.agent(executable=slow).run("In the fork.", tape=fork))
    await until(up.exists)
    await agent.run("Mind the marmot.", tape="t")
    go.touch()
    await forked
    shown = rig.model.requests[-1].text
    assert ("walrus" in shown, "marmot" in shown) == (True, False)


@only("codex")  # Claude Code makes these two calls one after the other.
async def test_a_call_that_ran_between_two_waits_is_reported_to_the_model(rig):
    @tk.tool(approval=True)
    def pay() -> str:
        return "receipt-7"

    def reply(request):
        return Use("pay") if request.prompt == "Pay twice." and request.step < 2 else "Done."

    helper = rig.agent("embedded", tools=[pay]).as_tool("helper", "Helps.")
    agent = rig.agent(tools=[pay, helper])
    rig.model.play([Use("helper", prompt="Pay twice."), Use("pay")], otherwise=reply)
    result = await agent.run("Go.", interactions=tk.Defer())
    for _ in range(2):
        await approve(agent, result)
        result = await agent.resume(result.tape)
    assert (result.status, "receipt-7" in rig.model.requests[-1].prompt) == ("completed", True)


@only("codex")
async def test_steering_survives_a_fallback(rig):
    async def sink(event):
        await rig.sink(event)
        if isinstance(event, tk.TurnStarted):
            await (await agent.attach(event.turn_id)).steer("Mind the marmot.")

    agent = tk.Fallback(rig.agent("claude"), rig.agent())
    rig.model.play(otherwise=lambda _: "Fine." if "fallback" in rig.notices() else Fail.quota())
    await agent.run("The word is walrus.", sink=sink)
    shown = rig.model.requests[-1].text
    assert (shown.count("walrus"), shown.count("marmot")) == (1, 1)


@only("codex")
async def test_the_agent_that_takes_over_a_waiting_turn_is_told_what_is_approved(rig):
    rig.model.play(Shell(PUSH))
    first = rig.agent()
    await approve(first, await first.run("Go.", tape="t", interactions=tk.Defer()))

    rig.model.play(Shell(PUSH), "Pushed.")
    agent = tk.Fallback(rig.agent(executable="no-such-cli"), rig.agent("embedded"))
    result = await agent.resume("t")
    assert PUSH in rig.model.requests[-1].prompt
    assert (result.text, result.unused_grants, rig.lines("log")) == ("Pushed.", (), ["push"])
