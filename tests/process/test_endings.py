import asyncio
import os
import signal
import sys

import pytest

from turnkit.core.results import KeptProcess
from turnkit.process import child as child_module
from turnkit.process import kept as kept_module
from turnkit.process import stop_kept, table
from turnkit.process.table import Children, LinuxTable, Table

ESCAPERS = """
    sleep 101 &
    (sleep 102 &)
    setsid sleep 103 &
    env -i sleep 104 &
    (trap '' TERM HUP; exec sleep 105) &
"""
DAEMONS = """
    (setsid sleep 106 &)
    (trap '' TERM; env -i setsid sleep 107 &)
"""
# An MCP server, an orphan of one, a tracked command, and a detached server with a worker.
CLI = """
    sleep 101 &
    (sleep 102 &)
    setsid sleep 103 &
    (setsid bash -c 'sleep 105 & exec sleep 104' &)
    trap 'head -c 1000000 /dev/zero; echo flushed > session; exit 0' TERM
    echo ready
    wait
"""
HOST = """
import asyncio, os, sys, time
from turnkit.process import spawn

async def main(cwd, script, ending):
    child = await spawn(["bash", "-c", script], cwd=cwd, env={}, shell_like=True)
    if ending == "finish":
        await child.wait()
        await child.finish(keep=True, grace=30)
    else:
        if ending == "fork" and os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        print(flush=True)
        time.sleep(100)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def without_linux(monkeypatch):
    """Use what macOS has: `ps`, and no subreaper."""
    monkeypatch.setattr(child_module, "_adopts", lambda: False)
    monkeypatch.setattr(kept_module, "system_table", Table)


async def start(folder, script, sleepers, **options):
    child = await folder.bash(script, **options)
    await folder.until(lambda: len(folder.sleepers()) == sleepers)
    return child


async def start_cli(folder):
    child = await start(folder, CLI, 5)
    assert await child.read_lines() == [b"ready"]
    return child


async def start_host(folder, script, ending):
    pipe = asyncio.subprocess.PIPE
    arguments = ("-c", HOST, folder.path, script, ending)
    return await asyncio.create_subprocess_exec(sys.executable, *arguments, stdin=pipe, stdout=pipe)


async def test_kill_ends_every_kind_of_descendant(folder):
    child = await start(folder, ESCAPERS + DAEMONS + "wait", 7)
    await asyncio.gather(child.kill(), child.kill())
    assert (folder.running(), child.returncode) == ({}, -signal.SIGKILL)
    await child.kill()
    assert await child.finish(keep=True, grace=30) == await child.detached() == ()


@pytest.mark.parametrize("step", ["pass", "os.setsid()"])
@pytest.mark.parametrize(("parent", "forks"), [("os._exit(0)", 100_000), ("time.sleep(100)", 300)])
async def test_kill_catches_a_process_that_keeps_forking(folder, step, parent, forks):
    child = await folder.python(
        "import fcntl, os, time\n"
        "fcntl.flock(lock := open('lock', 'w'), fcntl.LOCK_EX)\n"
        "if os.fork(): time.sleep(100)\n"
        f"for n in range({forks}):\n"
        f"    if os.fork(): {parent}\n"
        f"    {step}\n"
        "    if n == 20: print('forking')\n"
    )
    await child.read_lines()
    await child.kill()
    # A scan could miss a moving process. The lock is free only when every one has gone.
    assert await (await folder.spawn("flock", "-n", "lock", "true")).wait() == 0


async def test_kill_completes_though_cancelled_twice(folder):
    child = await start(folder, DAEMONS + "read", 2)
    killing = asyncio.create_task(child.kill())
    for _ in range(2):
        await asyncio.sleep(0)
        killing.cancel()
    await asyncio.wait([killing])
    assert (killing.cancelled(), folder.running(), child.returncode) == (True, {}, -9)


@pytest.mark.parametrize("ending", ["plain", "fork"])
async def test_the_tree_dies_with_the_host(folder, ending):
    host = await start_host(folder, ESCAPERS + DAEMONS + "wait", ending)
    await host.stdout.readline()
    await folder.until(lambda: len(folder.sleepers()) == 7)
    host.kill()
    await folder.until(lambda: not folder.running())
    host.stdin.close()
    await host.communicate()
    assert host.returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("number", "script", "count"),
    [(signal.SIGTERM, ESCAPERS + DAEMONS, 7), (signal.SIGKILL, ESCAPERS, 5)],
    ids=["SIGTERM", "SIGKILL"],
)
async def test_the_tree_dies_with_the_supervisor(folder, number, script, count):
    child = await start(folder, script + "wait", count)
    os.kill(LinuxTable().find(child.pid).parent, number)
    assert await child.read_lines() == []
    await child.kill()
    assert (folder.running(), child.returncode) == ({}, -signal.SIGKILL)


async def test_a_stuck_supervisor_does_not_hold_up_a_kill(folder, monkeypatch):
    child = await start(folder, ESCAPERS + "wait", 5)
    monkeypatch.setattr(child_module, "SUPERVISOR_TIMEOUT", 0.05)
    os.kill(LinuxTable().find(child.pid).parent, signal.SIGSTOP)
    await child.kill()
    assert folder.running() == {}


async def test_finish_lets_the_program_flush_and_keeps_only_what_was_detached(folder):
    child = await start_cli(folder)
    [server] = await child.detached()
    assert server.command == folder.running()[server.pid] == "sleep 104"
    assert await child.finish(keep=True, grace=30) == (server,)
    assert (child.returncode, os.listdir(folder.path)) == (0, ["session"])
    await child.kill()
    assert sorted(folder.running().values()) == ["sleep 104", "sleep 105"]

    await stop_kept(KeptProcess(server.pid, server.command, server.started - 1))
    assert folder.sleepers() == [104, 105]
    await stop_kept(server)
    assert folder.running() == {}
    await stop_kept(server)


async def test_finish_without_keep_leaves_nothing(folder):
    child = await start_cli(folder)
    assert await child.finish(keep=False, grace=30) == ()
    assert (child.returncode, folder.running()) == (0, {})


async def test_a_program_that_outstays_the_grace_is_killed(folder):
    child = await start(folder, "trap '' TERM; (setsid sleep 101 &); exec sleep 102", 2)
    [kept] = await child.finish(keep=True, grace=0.02)
    assert (child.returncode, folder.running()) == (-9, {kept.pid: "sleep 101"})


async def test_stop_kept_kills_what_ignores_sigterm_and_spares_its_sibling(folder, monkeypatch):
    monkeypatch.setattr(kept_module, "STOP_GRACE", 0.02)
    child = await start(folder, "trap '' TERM; sleep 101 & sleep 102 &", 2, shell_like=True)
    await child.wait()
    first, second = await child.finish(keep=True, grace=30)
    await stop_kept(first)
    assert list(folder.running()) == [second.pid]


async def test_a_finish_that_is_cancelled_at_any_point_keeps_nothing(folder):
    for order in (b"mark", b"terminate", b"release"):
        child = await start_cli(folder)
        finishing = asyncio.create_task(child.finish(keep=True, grace=30))

        def write(data, write=child._orders.write, order=order, finishing=finishing):
            write(data)
            if order in data:
                finishing.cancel()

        child._orders.write = write
        await asyncio.wait([finishing])
        assert (finishing.cancelled(), folder.running()) == (True, {})


@pytest.mark.parametrize("shell_like", [True, False])
async def test_only_a_shell_leaves_detached_processes_in_its_own_session(folder, shell_like):
    child = await start(folder, "nohup sleep 101 &", 1, shell_like=shell_like)
    await child.wait()
    kept = await child.finish(keep=True, grace=30)
    assert len(kept) == len(folder.running()) == shell_like


async def test_a_kept_process_outlives_the_host_and_can_still_write(folder, tmp_path):
    server = """(
        until [ -e go ]; do sleep 0.01; done
        head -c 1000000 /dev/zero && head -c 1000000 /dev/zero >&2 && touch wrote
    ) &"""
    host = await start_host(folder, server, "finish")
    await host.communicate()
    assert host.returncode == 0
    (tmp_path / "go").touch()
    await folder.until(lambda: not folder.running())
    assert (tmp_path / "wrote").exists()


async def test_without_linux_a_scan_ends_the_tree(folder, without_linux):
    child = await start(folder, ESCAPERS + "wait", 5)
    await child.kill()
    assert (folder.running(), child.returncode) == ({}, -signal.SIGKILL)


async def test_without_linux_a_process_seen_before_it_detached_is_kept(folder, without_linux):
    script = "sleep 101 & (setsid sleep 102 <&- & read); echo detached; wait"
    child = await start(folder, script, 2)
    assert await child.detached() == ()
    child.write(b"\n")
    await child.read_lines()
    [kept] = await child.finish(keep=True, grace=30)
    assert folder.running() == {kept.pid: kept.command} == {kept.pid: "sleep 102"}
    await stop_kept(kept)
    assert folder.running() == {}


@pytest.mark.parametrize("listed", [True, False])
async def test_children_are_found_whether_or_not_the_kernel_lists_them(folder, monkeypatch, listed):
    monkeypatch.setattr(table, "_LISTS_CHILDREN", listed and table._LISTS_CHILDREN)
    child = await start(folder, "sleep 101 & sleep 102 & wait", 2)
    assert set(Children().of(child.pid)) == set(folder.running()) - {child.pid}
