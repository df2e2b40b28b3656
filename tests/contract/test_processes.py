"""No ending leaves a process behind, unless it is natural and a tool detached the process."""

import asyncio
import os
import signal

import pytest

import turnkit as tk
from tests.contract.host import Host
from tests.contract.rig import FULL, processes_with, until
from turnkit.process import stop_kept
from turnkit.testing import Hang, Say, Shell

SPRAWL = "setsid sleep 901 & (sleep 902 &); (setsid sleep 903 &); touch up; sleep 904"
# Codex kills a command's group as its shell exits, so the shell waits until the child has left.
SERVER = "setsid sh -c 'touch left; exec sleep 905' &> /dev/null & until [ -e left ]; do :; done"


@pytest.mark.parametrize("ending", ["cancel", "sink", "close"])
async def test_a_stopped_turn_ends_its_whole_tree(rig, ending):
    async def sink(event):
        rig.events.append(event)
        if ending == "sink" and isinstance(event, tk.TextDelta):
            raise RuntimeError("broken")

    last = Shell(SPRAWL if ending != "sink" else "true")
    rig.model.play(Shell(SERVER), last, [Say("More."), Hang()])
    agent = rig.agent(policy=FULL)
    task = asyncio.create_task(agent.run("Go.", sink=sink, tape="t"))
    if ending != "sink":
        await until(lambda: (rig.repo / "up").exists() or task.done())
    if ending == "cancel":
        task.cancel()
        await asyncio.sleep(0)
        task.cancel()
    elif ending == "close":
        await agent.stop_turns()
    error = {"cancel": asyncio.CancelledError, "sink": tk.SinkError, "close": tk.TurnCancelled}
    with pytest.raises(error[ending]):
        await task

    assert rig.processes() == []
    [ended] = await agent.tapes.read("t", kinds=["turn_ended"])
    assert ended.payload["result"]["status"] == ("failed" if ending == "sink" else "cancelled")
    if ending == "close":
        assert [call.status for call in rig.finals()] == ["completed", "interrupted"]
        with pytest.raises(tk.TurnCancelled):
            await agent.resume("t")
        rig.model.play("Fine.")
        assert (await agent.run("Next.", tape="t")).text == "Fine."
        assert "outcome is unknown" in rig.model.requests[-1].text


async def test_the_timeout_acts_while_the_sink_blocks(rig):
    async def stuck(event):
        if isinstance(event, tk.TextDelta):
            await asyncio.Event().wait()

    agent = rig.agent()
    rig.model.play("Warm.", [Say("Half"), Hang()])
    first = await agent.run("Hello.")
    with pytest.raises(tk.TurnTimeout) as raised:
        await agent.run("Go.", tape=first.tape, sink=stuck, timeout=1)
    assert raised.value.result.status == "timed_out"
    assert rig.processes() == []


async def test_a_killed_host_takes_the_tree_with_it(rig):
    rig.model.play(Shell(SPRAWL))
    async with Host(rig) as host:
        await until(lambda: (rig.repo / "up").exists())
        host.kill()
    await until(lambda: not rig.processes(), timeout=10)


async def test_a_natural_ending_keeps_what_was_detached_past_the_host(rig):
    rig.model.play(Shell(SERVER), "Serving.")
    async with Host(rig) as host:
        [kept] = (await host.result()).processes
    try:
        assert rig.processes() == ["sleep 905 "]
        assert kept.command == "sleep 905"
    finally:
        await stop_kept(kept)


async def test_detached_processes_can_be_ended_too(rig):
    rig.model.play(Shell(SERVER), "Serving.")
    result = await rig.agent(policy=FULL, keep_processes=False).run("Go.")
    assert result.processes == ()
    assert "sleep 905 " not in rig.processes()


async def test_a_cli_that_dies_is_a_crash(cli):
    async def sink(event):
        if isinstance(event, tk.TextDelta):
            for pid in processes_with(f"HOME={cli.home}"):
                os.kill(pid, signal.SIGKILL)

    cli.model.play([Say("Half"), Hang()])
    with pytest.raises(tk.Crashed) as raised:
        await cli.agent().run("Go.", sink=sink)
    assert raised.value.result.text == "Half"


async def test_first_starts_in_parallel_all_succeed(cli):
    cli.model.play(otherwise=lambda request: request.prompt.strip().upper())
    runtime = cli.runtime(concurrency_limit=3)
    requests = [tk.TurnRequest(cli.provider, cli.repo, word, env=cli.env) for word in "abc"]
    results = await asyncio.gather(*map(runtime.run, requests))
    assert [result.text for result in results] == ["A", "B", "C"]
    assert cli.processes() == []
