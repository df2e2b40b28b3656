import asyncio
import json
import socket
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

import turnkit as tk
from tests.contract.rig import FULL, Rig
from turnkit.plugins import ProcessTools
from turnkit.process.managed import Processes
from turnkit.testing import Shell, Use


@pytest.fixture(autouse=True)
async def processes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    yield (processes := Processes())
    for process in await processes.list():
        await processes.stop(process.id)


async def launch(*arguments):
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    turnkit = Path(sys.executable).with_name("turnkit")
    return await asyncio.create_subprocess_exec(turnkit, "ps", *arguments, **pipes)


async def ps(*arguments, status=0):
    command = await launch(*arguments)
    output, _ = await command.communicate()
    assert command.returncode == status, output
    return output.decode()


@pytest.mark.parametrize("how", ["managed", "kept"])
async def test_a_turns_web_server_answers_until_ps_stop(model, repo, processes, how):
    with socket.socket() as held:  # Bound without listening, so that no other test gets the port.
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        serve = f"python -um http.server -b 127.0.0.1 {port}"
        start = Use("start_process", name="web", command=serve, ready_port=port)
        if how == "kept":
            start = Shell(f"nohup {serve} &> log & until grep -qs Serving log; do sleep 0.02; done")
        model.play(start, "It runs.")
        async with Rig("embedded", model, repo) as rig:
            await rig.agent(hooks=[ProcessTools(processes, detach=True)], policy=FULL).run("Go.")

    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/app.py")
    assert connection.getresponse().read() == b"ANSWER = 41\n"
    [listed] = map(json.loads, (await ps("--json")).splitlines())
    assert listed["cwd"] == str(repo)
    await ps("stop", listed["name"])
    assert (rig.processes(), await processes.list()) == ([], [])


async def test_names_and_logs_never_act_on_the_terminal(processes, tmp_path):
    command = r"printf '\033]0;title\007\033[2Jup\033c\n'; sleep 1001"
    started = await processes.start("a\x1b[2J", command, cwd=tmp_path, ready="up")
    assert r"a\x1b[2J" in await ps()
    assert json.loads(await ps("logs", "--json", started.id))["text"].startswith("\x1b]0;")
    follower = await launch("logs", "-f", started.id)
    assert await follower.stdout.readline() == b"upc\n"
    assert "no process is named 'typo'" in await ps("stop", started.id, "typo", status=2)
    assert await ps("stop", "--all") == "Stopped a\\x1b[2J.\n"
    await follower.communicate()
    assert follower.returncode == 0


async def test_a_runtimes_processes_end_with_it(processes, tmp_path):
    async with tk.Runtime() as runtime:
        started = await runtime.processes.start("job", "sleep 1001", cwd=tmp_path)
        assert started.id in await ps()
    assert await processes.list() == []
