import asyncio
import os
import re
import shlex
import signal
import socket
import stat
import sys
import threading
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkit.core.errors import NotFound, UsageError
from turnkit.core.results import KeptProcess
from turnkit.process.managed import ProcessError, Processes
from turnkit.process.managed.log import LogReader, LogWriter, Secrets, plain
from turnkit.process.managed.plan import secrets_in
from turnkit.process.managed.registry import Registry, note_kept
from turnkit.process.sandboxes import Sandbox
from turnkit.process.sandboxes.nono.backend import Nono
from turnkit.process.table import system_table

TREE = "(setsid sleep 1001 &); sleep 1002 & echo up; sleep 1003"
OWNER = """
import asyncio, sys
from turnkit.process.managed import Processes
async def main():
    await Processes().start("job", sys.argv[1], cwd=sys.argv[2], ready="up", **{options!r})
    print(flush=True)
    sys.stdin.read()
asyncio.run(main())
"""


@pytest.fixture
def state(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(path := tmp_path_factory.mktemp("state")))
    return path


@pytest.fixture
async def processes(state, folder):
    with chdir(folder.path):  # Left before `folder` kills all that runs there.
        async with Processes() as processes:
            yield processes
            for process in await processes.list():
                await processes.stop(process.id)


@pytest.fixture
def port():
    """Bound without listening, so that it stays this test's until its own server takes it."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def server(port):
    return f"{shlex.quote(sys.executable)} -m http.server -b 127.0.0.1 {port}"


def stored(state):
    return b"".join(path.read_bytes() for path in state.rglob("*") if path.is_file())


async def killed_owner(folder, command, **options):
    source = OWNER.format(options=options)
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    owner = await asyncio.create_subprocess_exec(
        sys.executable, "-c", source, command, folder.path, cwd="/", **pipes
    )
    assert await owner.stdout.readline() == b"\n"
    owner.kill()
    await owner.communicate()


async def test_stop_ends_the_whole_tree_and_drops_the_record(processes, folder, state):
    started = await processes.start("job", TREE, ready="up")
    await folder.until(lambda: folder.sleepers() == [1001, 1002, 1003])
    assert (started.state, started.command, started.cwd) == ("running", TREE, folder.path)
    assert await Processes().list() == [started]
    await Processes().stop("job")
    assert folder.sleepers() == []
    assert stored(state) == b""


async def test_every_member_gets_sigterm_and_one_that_ignores_it_is_killed(processes, folder):
    polite = "(trap 'touch saved; exit' TERM; sleep 1001 & wait) &"
    await processes.start("job", f"{polite} (trap '' TERM; sleep 1002); :", grace=1)
    await folder.until(lambda: folder.sleepers() == [1001, 1002])
    await processes.stop("job")
    assert os.path.exists("saved")
    assert folder.sleepers() == []


async def test_close_stops_only_what_is_not_detached(processes, folder):
    async with Processes() as owner:
        await owner.start("mine", "sleep 1001", restart="always")
        await owner.start("free", "sleep 1002", restart="always", detach=True)
    assert [process.name for process in await processes.list()] == ["free"]
    await folder.until(lambda: folder.sleepers() == [1002])
    with pytest.raises(UsageError, match="closed"):
        await owner.start("late", "sleep 1003")


async def test_a_process_dies_with_an_owner_that_is_killed(processes, folder):
    await killed_owner(folder, TREE)
    await folder.until(lambda: not Registry().scan())
    assert folder.sleepers() == []


async def test_a_detached_process_keeps_its_policy_and_log_bound_with_no_owner(
    processes, folder, state
):
    command = "echo up; until [ -e go ]; do sleep 0.01; done; seq 50000; exit 3"
    options = {"restart": "on-failure", "max_restarts": 2, "backoff": 0.01, "max_log": 4096}
    await killed_owner(folder, command, detach=True, **options)
    Path("go").touch()
    await folder.until(lambda: processes.get("job").ended)
    job = processes.get("job")
    assert (job.state, job.restarts, job.returncode) == ("failed", 2, 3)
    assert job.reason == "it exited with status 3, after 2 restarts in a row"
    assert 2048 <= sum(path.stat().st_size for path in state.rglob("*.log")) <= 4096
    assert await processes.logs("job", lines=2) == "49999\n50000\n"


async def test_the_tree_dies_with_a_warden_that_is_killed(processes, folder):
    await processes.start("job", TREE, ready="up", detach=True)
    [(slot, _)] = Registry().scan()
    slot.signal(signal.SIGKILL)
    await folder.until(lambda: not slot.living() and not folder.sleepers())
    assert await processes.list() == []
    assert not slot.path.exists()


async def test_a_process_whose_record_is_deleted_does_not_run_on_unlisted(processes, folder):
    await processes.start("job", TREE, ready="up", detach=True)
    [(slot, _)] = Registry().scan()
    slot.remove()
    await folder.until(lambda: not slot.living())
    assert folder.sleepers() == []


@pytest.mark.parametrize(
    ("restart", "status", "runs", "final"),
    [("never", 1, 1, "failed"), ("on-failure", 0, 1, "exited"), ("always", 0, 3, "exited")],
)
async def test_restart_policies(processes, restart, status, runs, final):
    options = {"restart": restart, "max_restarts": 2, "backoff": 0.01}
    command = f"echo up; until [ -e go ]; do sleep 0.01; done; exit {status}"
    await processes.start("job", command, ready="up", **options)
    Path("go").touch()
    assert "".join([text async for text in processes.follow("job")]) == "up\n" * runs
    assert processes.get("job").state == final


@pytest.mark.parametrize("check", ["{port}", "http://127.0.0.1:{port}/", "Serving HTTP"])
async def test_a_server_answers_once_it_is_started_or_restarted(processes, port, check):
    ready = port if check == "{port}" else check.format(port=port)
    first = await processes.start("web", server(port), ready=ready)
    socket.create_connection(("127.0.0.1", port)).close()
    second = await Processes().restart(first.id)
    socket.create_connection(("127.0.0.1", port)).close()
    assert (second.restarts, second.state) == (1, "running")
    assert second.pid != first.pid


async def test_a_port_or_url_that_another_holds_is_not_readiness(processes):
    class Fine(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Fine) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,)).start()
        try:
            for ready in (other.server_port, f"http://127.0.0.1:{other.server_port}/"):
                with pytest.raises(ProcessError, match="something else already answers"):
                    await processes.start("web", "touch ran; sleep 1001", ready=ready)
        finally:
            other.shutdown()
    assert not os.path.exists("ran")


async def test_of_starts_that_race_for_a_name_or_a_port_one_wins(processes, port):
    names = ["web", "web", "other"]
    starts = (Processes().start(name, server(port), ready=port) for name in names)
    outcomes = await asyncio.gather(*starts, return_exceptions=True)
    assert sum(isinstance(each, UsageError | ProcessError) for each in outcomes) == 2
    assert len(await processes.list()) == 1


async def test_an_earlier_runs_line_is_not_readiness(processes):
    command = "[ -e ran ] && { echo broken; exit 2; }; touch ran; echo up; sleep 1001"
    await processes.start("job", command, ready="up", restart="always")
    with pytest.raises(ProcessError, match=r"status 2 before it was ready.*\nup\nbroken$"):
        await processes.restart("job")
    assert processes.get("job").state == "failed"
    os.remove("ran")
    assert (await processes.restart("job")).state == "running"


async def test_ready_text_is_found_through_colours_and_before_its_line_ends(processes):
    command = r"printf 'on \033[1mpo'; sleep 0.05; printf 'rt\033[0m 80'; sleep 1001"
    started = await processes.start("job", command, ready=re.compile(r"^on port \d+"))
    assert started.state == "running"


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (r"printf '\033[31mno config\n'; exit 7", {}, r"status 7 before.*ends:\nno config$"),
        (["./missing"], {}, "cannot be run.*No such file"),
        ("sleep 1001", {"ready_timeout": 0.1}, r"not ready after 0\.1 s"),
    ],
)
async def test_a_failed_start_says_why_and_leaves_nothing(
    processes, folder, command, options, message
):
    with pytest.raises(ProcessError, match=message):
        await processes.start("job", command, ready="up", restart="always", **options)
    assert (await processes.list(), folder.sleepers()) == ([], [])


async def test_a_cancelled_start_leaves_nothing(processes, folder):
    for condition in (lambda: True, folder.sleepers):
        start = asyncio.create_task(processes.start("job", TREE, ready="never", detach=True))
        await asyncio.sleep(0)
        await folder.until(condition)
        start.cancel()
        with pytest.raises(asyncio.CancelledError):
            await start
        assert (await processes.list(), folder.sleepers()) == ([], [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": ""}, "name"),
        ({"command": " "}, "empty"),
        ({"command": []}, "empty"),
        ({"command": "a\0"}, "NUL"),
        ({"cwd": "nowhere"}, "does not exist"),
        ({"env": {"PORT": 80}}, "env"),
        ({"ready": 70000}, "ready"),
        ({"ready": "8000"}, "ready"),
        ({"ready": True}, "ready"),
        ({"ready": "http://:x"}, "URL"),
        ({"ready": "http://127.0..1/"}, "URL"),
        ({"restart": "yes"}, "restart"),
        ({"grace": float("nan")}, "grace"),
        ({"max_log": 0}, "max_log"),
    ],
)
async def test_a_wrong_argument_starts_nothing(processes, state, options, message):
    with pytest.raises(UsageError, match=message):
        await processes.start(**{"name": "job", "command": "sleep 1001", **options})
    assert list(state.iterdir()) == []


async def test_a_backend_that_cannot_be_sent_to_a_warden_starts_nothing(processes, state):
    class Local(Nono):
        pass

    with pytest.raises(UsageError, match="pickled"):
        await processes.start("job", "sleep 1001", sandbox=Sandbox(Local()))
    assert list(state.iterdir()) == []


async def test_a_sandbox_hides_the_config_that_the_host_was_given(processes, monkeypatch):
    Path("own.toml").write_text("decoy\n")
    Path("other.toml").write_text("shown\n")
    monkeypatch.setenv("TURNKIT_CONFIG", "own.toml")
    command = "cat own.toml other.toml 2> /dev/null; echo up; sleep 1001"
    await processes.start("job", command, ready="up", sandbox="nono")
    assert await processes.logs("job") == "shown\nup\n"


async def test_any_string_is_a_name_and_an_ended_one_is_free_again(processes, folder):
    name = "../../\0\n\ud800" + "é" * 5000
    await processes.start(name, "echo one", ready="one")
    await folder.until(lambda: processes.get(name).ended)
    await processes.start(name, "echo two; sleep 1001", ready="two")
    assert await processes.logs(name) == "two\n"
    assert [process.name for process in await processes.list()] == [name]


async def test_a_name_belongs_to_its_folder(processes):
    os.mkdir("other")
    await processes.start("web", "sleep 1001", restart="always")
    async with Processes() as other:
        theirs = await other.start("web", "sleep 1002", cwd="other", restart="always")
        with pytest.raises(UsageError, match=theirs.id):
            await Processes().stop("web")
        await processes.stop("web")
        with pytest.raises(NotFound):
            await processes.stop("web")
        with pytest.raises(NotFound):
            await processes.stop(theirs.id, cwd=".")
        assert await processes.list() == [theirs]


async def test_the_registry_is_private_and_holds_no_secret(processes, state):
    env = {"API_TOKEN": "dummy-token-1", "DB": "db://me:dummy-pass-2@db/x", "X": "unprinted-3"}
    command = 'echo "$API_TOKEN $DB ${#X}"; sleep 1001 # dummy-token-1'
    await processes.start("job", command, env=env, ready="db:")
    await Processes().restart("job")
    assert await processes.logs("job") == "[redacted] db://me:[redacted]@db/x 11\n" * 2
    assert not re.search(b"dummy-|unprinted", stored(state))
    assert stat.S_IMODE(Registry().path.stat().st_mode) == 0o700


async def test_follow_gives_the_tail_then_new_output_until_the_stop(processes):
    command = "trap 'echo bye; exit' TERM; seq 3; sleep 1001 & wait"
    await processes.start("job", command, ready=re.compile("3"))
    pieces = processes.follow("job", lines=1)
    assert await anext(pieces) == "3\n"
    await processes.stop("job")
    assert "".join([piece async for piece in pieces]).endswith("bye\n")


async def kept_sleeper(folder):
    child = await folder.bash("sleep 1001 &", shell_like=True)
    await child.wait()
    await folder.until(folder.sleepers)
    [kept] = await child.finish(keep=True, grace=0)
    return kept


async def test_a_kept_process_is_listed_and_can_only_be_stopped(processes, folder):
    kept = await kept_sleeper(folder)
    note_kept([kept], cwd=folder.path, tape="delegate")
    note_kept([kept], cwd="/", tape="lead")
    [listed] = await processes.list(cwd=".")
    assert (listed.state, listed.pid, listed.tape) == ("kept", kept.pid, "delegate")
    for refused in (processes.logs, processes.restart):
        with pytest.raises(UsageError, match="kept by a turn"):
            await refused(listed.name)
    await processes.stop(listed.name)
    assert (await processes.list(), folder.sleepers()) == ([], [])


@pytest.mark.parametrize("differs", ["start", "boot"])
async def test_a_reused_pid_is_never_signalled(processes, folder, differs):
    kept = await kept_sleeper(folder)
    note_kept([kept], cwd=folder.path, tape=None)
    [(slot, _)] = Registry().scan()
    pid, started, boot = slot.path.name.split("_")
    earlier = f"{pid}_1.0_{boot}" if differs == "start" else f"{pid}_{started}_earlier"
    stale = slot.path.rename(slot.path.with_name(earlier))
    with pytest.raises(NotFound):
        await processes.stop(f"kept-{pid}")
    assert folder.sleepers() == [1001]
    assert not stale.exists()


def test_a_registry_that_cannot_be_written_costs_a_turn_only_a_warning(state, caplog):
    (state / "turnkit").touch()
    _, started = system_table().find(os.getpid()).identity
    note_kept([KeptProcess(os.getpid(), "pytest", started)], cwd=".", tape=None)
    assert "not listed" in caplog.text


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.text("ab\n", max_size=8).map(str.encode)), st.integers(0, 4))
def test_a_reader_that_keeps_up_misses_nothing_of_a_bounded_log(tmp_path_factory, chunks, lines):
    path = tmp_path_factory.mktemp("log")
    writer, follower, late, seen = LogWriter(path, 16), LogReader(path), LogReader(path), b""
    for chunk in chunks:
        writer.write(chunk)
        seen += b"".join(iter(follower.read, b""))
    assert seen == b"".join(chunks)
    size = sum(part.stat().st_size for part in path.iterdir())
    assert min(8, len(seen)) <= size <= 16
    kept = seen[len(seen) - size :].splitlines(keepends=True)
    assert late.tail(lines) == b"".join(kept[max(0, len(kept) - lines) :])
    follower.close()
    late.close()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([b"x", b"xy", b"y", b"yxz", b"z", b" "])))
def test_a_secret_is_hidden_wherever_the_output_is_cut(chunks):
    secrets = Secrets(["xyxz"])
    shown = b"".join(map(secrets.feed, [*chunks, b""]))
    assert shown == b"".join(chunks).replace(b"xyxz", b"[redacted]")


@pytest.mark.parametrize("size", range(1, 8))
def test_a_secret_that_holds_another_is_hidden_whole(size):
    secrets, output = Secrets(["ab", "abcda"]), b"abcda ab abc"
    chunks = [output[at : at + size] for at in range(0, len(output), size)]
    assert b"".join(map(secrets.feed, [*chunks, b""])) == b"[redacted] [redacted] [redacted]c"


def test_the_password_in_a_url_is_a_secret_whatever_its_variable_is_called():
    url = "db://me:dummy-pass-1@db/x"
    assert set(secrets_in({"AUTH_DB": url})) == {url, "dummy-pass-1"}


def test_plain_text_has_nothing_that_a_terminal_acts_on():
    assert plain("\x1b[2J\x1b]0;title\x07a\tb\r\n\x9b\x1bc\x08é") == "a\tb\ncé"
