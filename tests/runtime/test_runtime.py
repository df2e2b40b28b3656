import asyncio
import os
import subprocess
import sys

import pytest

import turnkit as tk
from tests.contract.rig import until
from tests.runtime.parrot import Parrot
from turnkit.runtime import providers

DONE = "send(done='ok')"


@pytest.fixture(autouse=True)
def parrot(monkeypatch):
    monkeypatch.setattr(providers, "_drivers", dict(providers._drivers))
    tk.register_driver("parrot", Parrot)


def alive(result):
    return os.path.exists(f"/proc/{result.handle}")


def request(prompt, cwd, **options):
    return tk.TurnRequest("parrot", cwd, prompt, **options)


async def test_slots_go_first_come_first_served_and_waiting_is_off_the_clock(tmp_path):
    def job(n):
        log = f"open('log', 'a').write('{n}'); time.sleep(0.3); open('log', 'a').write('{n}')"
        return asyncio.create_task(runtime.run(request(f"{log}; {DONE}", tmp_path, timeout=2)))

    async with tk.Runtime(concurrency_limit=1) as runtime:
        jobs = [job(n) for n in range(9)]
        await until(lambda: (tmp_path / "log").exists())
        jobs.pop(1).cancel()
        await asyncio.gather(*jobs)
    assert (tmp_path / "log").read_text() == "0022334455667788"


async def test_closing_from_another_task_ends_running_and_queued_turns(tmp_path):
    runtime = tk.Runtime(concurrency_limit=1)
    hang = request("open('up', 'w'); time.sleep(900)", tmp_path)
    jobs = [asyncio.create_task(runtime.run(hang)) for _ in range(3)]
    await until(lambda: (tmp_path / "up").exists())
    await asyncio.gather(runtime.close(), runtime.close())

    errors = await asyncio.gather(*jobs, return_exceptions=True)
    assert [type(error) for error in errors] == [tk.TurnCancelled] * 3
    assert [error.delivered for error in errors] == [True, False, False]
    assert not alive(errors[0].result)
    with pytest.raises(tk.UsageError, match="closed"):
        await runtime.run(hang)


async def test_a_slow_sink_holds_the_child_back(tmp_path):
    async def sink(event):
        if isinstance(event, tk.TextDelta) and not blocked.is_set():
            blocked.set()
            await release.wait()

    def child_is_stuck():
        with open(f"/proc/{(tmp_path / 'pid').read_text()}/wchan") as state:
            return "pipe" in state.read()

    blocked, release = asyncio.Event(), asyncio.Event()
    flood = "[send(text='x' * 1000) for _ in range(20_000)]; open('flooded', 'w')"
    prompt = f"open('pid', 'w').write(str(os.getpid())); {flood}; {DONE}"
    async with tk.Runtime() as runtime:
        job = asyncio.create_task(runtime.run(request(prompt, tmp_path), sink))
        await blocked.wait()
        await until(child_is_stuck)
        assert not (tmp_path / "flooded").exists()
        release.set()
        assert (await job).text == "ok"


async def test_an_exit_with_no_result_is_a_crash_with_a_redacted_tail(tmp_path):
    noise = "'x' * 10**6 + '\\x1b[31m Bearer abcdefgh1234 ' + os.environ['PARROT_KEY'] + ' boom'"
    env = {"PARROT_KEY": "a-key-of-good-length"}
    async with tk.Runtime() as runtime:
        with pytest.raises(tk.Crashed, match="status 0") as raised:
            await runtime.run(request(f"sys.stderr.write({noise}); exit()", tmp_path, env=env))
    assert str(raised.value).endswith("x Bearer [redacted] [redacted] boom")
    assert len(str(raised.value)) < 3000


async def test_the_turn_ends_at_its_result_and_a_bad_frame_is_a_protocol_error(tmp_path):
    async with tk.Runtime() as runtime:
        result = await runtime.run(request(f"{DONE}; time.sleep(900)", tmp_path))
        assert (result.text, alive(result)) == ("ok", False)
        with pytest.raises(tk.ProtocolError):
            await runtime.run(request("send(odd=1)", tmp_path))


async def test_a_warm_process_that_sets_to_work_or_sits_idle_is_ended(tmp_path, events):
    async with tk.Runtime() as runtime:
        agent = runtime.agent("parrot", tmp_path, policy=tk.Policy("full"))
        result = await agent.run(f"{DONE}; send(call='late')", tape="t")
        await until(lambda: not alive(result))
        await agent.run(DONE, tape="t", sink=events)
        assert events.of(tk.ToolCall) == []
    async with tk.Runtime(warm=0.05) as runtime:
        result = await runtime.agent("parrot", tmp_path).run(DONE)
        await until(lambda: not alive(result))


async def test_a_warm_process_is_reused_only_with_the_same_options(tmp_path):
    async with tk.Runtime() as runtime:
        first, second, third = [
            await runtime.run(request(DONE, tmp_path, tape="t", model=name)) for name in "aab"
        ]
        assert first.handle == second.handle != third.handle
        await until(lambda: not alive(first))
    assert not alive(third)


def test_run_sync_and_a_runtime_never_closed_leave_no_process(tmp_path):
    assert not alive(tk.Runtime().agent("parrot", tmp_path).run_sync(DONE))
    assert not alive(asyncio.run(tk.Runtime().agent("parrot", tmp_path).run(DONE)))


async def test_what_cannot_be_honoured_is_refused_by_name(tmp_path):
    async with tk.Runtime() as runtime:
        with pytest.raises(tk.UsageError, match="It is blind"):
            await runtime.run(request([DONE, tk.Image(b"")], tmp_path))
        with pytest.raises(tk.UsageError, match="try 'policy'"):
            request(DONE, tmp_path, polcy=None)
        with pytest.raises(tk.UsageError, match="claude, codex, opencode, parrot"):
            runtime.agent("cloud")
        with pytest.raises(tk.NotInstalled, match="pip install parrot") as raised:
            await runtime.run(request(DONE, tmp_path, executable="no-such-cli"))
        assert not raised.value.delivered


@pytest.mark.parametrize(
    ("script", "installed", "detail"),
    [
        (None, False, "not found"),
        ("sleep 900", True, "no version in"),
        ("exit 3", True, "status 3"),
    ],
)
async def test_readiness_never_raises(tmp_path, monkeypatch, script, installed, detail):
    if script == "sleep 900":
        monkeypatch.setattr(providers, "VERSION_TIMEOUT", 0.2)
    if script:
        (tmp_path / "cli").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "cli").chmod(0o755)
    readiness = await tk.Runtime().readiness("parrot", executable=tmp_path / "cli")
    assert (readiness.installed, readiness.ready) == (installed, False)
    assert detail in readiness.detail
    assert "pip install parrot" in readiness.detail


def test_a_runtime_imports_no_driver_and_nothing_heavy():
    program = "import sys, turnkit; turnkit.Runtime(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = ("aiohttp", "rich", "tree_sitter", "sqlite3", "pydantic", "turnkit.runtime.drivers")
    assert "turnkit.runtime.runtime" in loaded
    assert [name for name in loaded if name.startswith(heavy)] == []
