import pytest

import turnkit as tk
from tests.contract.rig import FULL, Handler, Rig
from turnkit.plugins import ProcessTools
from turnkit.process.managed import Processes
from turnkit.testing import Use

JOB = "echo up; sleep 1001"
START = Use("start_process", name="job", command=JOB, ready_text="up")


@pytest.fixture
async def processes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    async with Processes() as processes:
        yield processes


@pytest.fixture
async def rig(model, repo):
    async with Rig("embedded", model, repo) as rig:
        yield rig


def on(name, *tools):
    return [Use(tool, name=name) for tool in tools]


@pytest.mark.parametrize("provider", ["embedded", "claude"])
async def test_a_process_outlives_the_turn_and_a_later_turn_manages_it(rig, processes, provider):
    agent = rig.agent(provider, hooks=[ProcessTools(processes)], policy=FULL)
    rig.model.play(START, "Started.")
    result = await agent.run("Go.")
    assert (processes.get("job").state, processes.get("job").tape) == ("running", result.tape)

    steps = on("job", "restart_process", "process_logs", "stop_process")
    rig.model.play(Use("list_processes"), *steps, "Done.")
    await agent.run("Go.", sink=rig.sink)
    listed, restarted, logs, _ = (call.output for call in rig.finals())
    assert JOB in listed
    assert '"restarts":1' in restarted
    assert logs == "up\nup\n"
    assert await processes.list() == []


async def test_a_secret_of_the_turn_stays_out_of_the_log(rig, processes):
    hooks = [ProcessTools(processes), tk.Redact("walrus-tusk")]
    rig.model.play(
        Use("start_process", name="job", command=f"echo $DB; {JOB}", ready_text="up"), "Up."
    )
    await rig.agent(hooks=hooks, policy=FULL, env={"DB": "walrus-tusk"}).run("Go.")
    assert await processes.logs("job") == "[redacted]\nup\n"


async def test_starting_and_restarting_are_judged_as_their_command(rig, processes):
    await processes.start("old", JOB, cwd=rig.repo, ready="up")
    policy = tk.Policy("full", deny=["shell(sleep *)"])
    rig.model.play(START, *on("old", "restart_process"), "Done.")
    result = await rig.agent(hooks=[ProcessTools(processes)], policy=policy).run("Go.")
    assert [call.command for call in result.denied] == [JOB, JOB]
    assert [(each.name, each.restarts) for each in await processes.list()] == [("old", 0)]


async def test_plan_mode_only_looks(rig, processes):
    await processes.start("old", JOB, cwd=rig.repo, ready="up")
    rig.model.play(*on("old", "process_logs", "restart_process", "stop_process"), START, "Done.")
    agent = rig.agent(hooks=[ProcessTools(processes)], policy=tk.Policy("plan"))
    await agent.run("Go.", sink=rig.sink)
    assert [call.status for call in rig.finals()] == ["completed", "denied", "denied", "denied"]


async def test_an_approval_does_not_pass_to_another_command_of_the_same_name(rig, processes):
    class Slow(Handler):
        async def approve(self, request):
            await processes.stop("job")
            await processes.start("job", f"{JOB}2", cwd=rig.repo, ready="up")
            return tk.Allow()

    await processes.start("job", JOB, cwd=rig.repo, ready="up")
    rig.model.play(*on("job", "restart_process"), "Done.")
    await rig.agent(hooks=[ProcessTools(processes)]).run("Go.", sink=rig.sink, interactions=Slow())
    assert "another command" in rig.finals()[0].output
    assert processes.get("job").restarts == 0


async def test_the_processes_of_another_folder_are_out_of_reach(rig, processes, tmp_path):
    other = await processes.start("job", JOB, cwd=tmp_path, ready="up")
    tools = ("process_logs", "restart_process", "stop_process")
    rig.model.play(Use("list_processes"), *on("job", *tools), *on(other.id, *tools), "Done.")
    await rig.agent(hooks=[ProcessTools(processes)], policy=FULL).run("Go.", sink=rig.sink)
    listed, *refused = (call.output for call in rig.finals())
    assert listed == "No processes."
    assert ["no process is named" in output for output in refused] == [True] * 6
    assert await processes.list() == [other]
