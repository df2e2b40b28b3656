import asyncio
import os
import signal
import sys

import pytest

from turnkit.core.errors import UsageError
from turnkit.process import environment, spawn
from turnkit.process.table import LinuxTable


def held():
    """This process's descriptors and children."""
    children = {row.pid for row in LinuxTable().scan() if row.parent == os.getpid()}
    return set(os.listdir("/proc/self/fd")), children


async def test_the_program_gets_exactly_its_environment(folder):
    child = await folder.spawn("/usr/bin/env", env={"A": "é=1", "B": ""})
    assert await child.wait() == 0
    assert await child.read_lines() == ["A=é=1".encode(), b"B="]


async def test_the_program_inherits_no_descriptor_signal_setting_or_session(folder):
    with open(os.devnull) as file:  # noqa: ASYNC230
        os.set_inheritable(file.fileno(), True)
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, signal.SIGTERM})
        try:
            child = await folder.spawn("cat")
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
    child.write(b"ready\n")
    await child.read_lines()
    assert sorted(os.listdir(f"/proc/{child.pid}/fd")) == ["0", "1", "2"]
    with open(f"/proc/{child.pid}/status") as file:  # noqa: ASYNC230
        status = dict(line.split(":", 1) for line in file)
    standard_signals = (1 << 31) - 1
    assert int(status["SigIgn"], 16) & standard_signals == int(status["SigBlk"], 16) == 0
    assert os.getsid(child.pid) == child.pid
    assert os.getsid(int(status["PPid"])) != os.getsid(0)
    child.close_stdin()
    assert await child.wait() == 0


async def test_the_program_is_found_on_its_own_path(folder, tmp_path):
    (tool := tmp_path / "tool").write_text("#!/bin/sh\nexit 7\n")
    with pytest.raises(PermissionError):
        await folder.spawn("./tool")
    tool.chmod(0o755)
    assert await (await folder.spawn("tool", env={"PATH": folder.path})).wait() == 7


async def test_a_failed_start_names_the_cause_and_leaves_nothing(folder):
    before = held()
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        await folder.spawn("no-such-program")
    with pytest.raises(FileNotFoundError, match="no-such-folder"):
        await spawn(["true"], cwd=f"{folder.path}/no-such-folder", env={})
    with pytest.raises(OSError, match="too long"):
        await folder.spawn("true", "x" * 3_000_000)
    assert held() == before


async def test_a_supervisor_that_cannot_start_is_reported(folder, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/ls")
    with pytest.raises(OSError, match="supervisor did not start: .*ls"):  # noqa: RUF043
        await folder.spawn("true")


@pytest.mark.parametrize(
    ("argv", "env"), [([], {}), (["a\0"], {}), (["true"], {"A": "\0"}), (["true"], {"A=": ""})]
)
async def test_what_exec_cannot_take_is_refused(folder, argv, env):
    with pytest.raises(UsageError):
        await folder.spawn(*argv, env=env)


@pytest.mark.parametrize("delay", [0, 0.004, 0.008, 0.012])
async def test_a_cancelled_spawn_leaves_nothing(folder, delay):
    before = held()
    task = asyncio.create_task(folder.spawn("sleep", "100"))
    await asyncio.sleep(delay)
    if not task.cancel():
        await task.result().kill()
    await asyncio.wait([task])
    assert (folder.running(), held()) == ({}, before)


async def test_a_loop_in_another_thread_can_spawn(folder):
    async def run():
        child = await spawn(["echo", "hello"], cwd=folder.path, env={})
        lines = await child.read_lines()
        await child.kill()
        return lines

    assert await asyncio.to_thread(asyncio.run, run()) == [b"hello"]


def test_the_environment_is_an_allow_list():
    passed = {"PATH": "/bin", "LC_TIME": "C", "https_proxy": "p", "SSL_CERT_FILE": "c"}
    passed |= {"MY_KEY": "k", "ACME_URL": "u"}
    withheld = {"CLAUDECODE": "1", "AWS_SECRET_ACCESS_KEY": "s", "SSH_AUTH_SOCK": "a", "PWD": "/x"}
    result = environment("/repo", names=["MY_KEY"], prefixes=["ACME_"], source=passed | withheld)
    assert result == passed | {"PWD": "/repo"}


def test_extra_variables_add_replace_and_remove():
    extra = {"NEW": "1", "HOME": "/other", "TERM": None, "ABSENT": None, "PWD": "/x"}
    result = environment(".", extra=extra, source={"HOME": "/home", "TERM": "xterm"})
    assert result == {"NEW": "1", "HOME": "/other", "PWD": os.getcwd()}
