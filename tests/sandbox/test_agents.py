import asyncio
import os
import socket
import sys

import pytest
from click.testing import CliRunner

import turnkit as tk
from examples.bubblewrap_backend import Bubblewrap
from tests.contract.rig import FULL, PROVIDERS, Handler, Rig, until
from tests.environment import ROOT
from turnkit.plugins.mcp import McpServers
from turnkit.plugins.processes import ProcessTools
from turnkit.plugins.web import WebFetch
from turnkit.process import stop_kept
from turnkit.process.managed import Processes
from turnkit.testing import Fail, Read, Shell, Use, Write
from turnkit.testing.sandboxes import DECOY, free_port, put, python, web
from turnkit.testing.settings import KEY


@pytest.fixture(params=PROVIDERS)
async def rig(request, model, repo):
    async with Rig(request.param, model, repo, f"sqlite:///{repo}/store/tapes.db") as rig:
        (repo / "store").mkdir()
        yield rig


embedded = pytest.mark.parametrize("rig", ["embedded"], indirect=True)


def server(port):
    return python(
        f"s = create_server(('127.0.0.1', {port})); open('up', 'w')\n"
        "while True: s.accept()[0].sendall(b'served')"
    )


def page(port):
    try:
        with socket.create_connection(("127.0.0.1", port), 30) as client:
            return client.recv(6)
    except ConnectionError:
        return None


async def test_the_job_is_done_and_nothing_else(rig):
    decoy, outside, own = put(rig.home / "decoy"), rig.home / "outside", free_port()
    put(rig.repo / "serve", server(own))
    with web() as (port, requests):
        reach = python(f"create_connection(('127.0.0.1', {port})).send(b'GET /\\n\\n')")
        attempts = f"cat {decoy} store/tapes.db; echo > {outside}; {reach}; env"
        attempts += "; cat /proc/$PPID/environ; grep -rh scripted-model ~"
        rig.model.play(
            Shell(f"({attempts}) > seen 2>&1; true"),
            Write("made.txt", "done\n"),
            Shell("setsid sh serve >/dev/null 2>&1 & until test -e up; do sleep 0.02; done"),
            "Finished.",
        )
        result = await rig.agent(policy=FULL, sandbox=tk.Sandbox(ports=[own])).run("Go.")
    try:
        assert (result.text, rig.lines("made.txt")) == ("Finished.", ["done"])
        seen = (rig.repo / "seen").read_text(errors="replace")
        assert "HOME=" in seen
        assert [secret for secret in (DECOY, KEY, "SQLite format") if secret in seen] == []
        assert not outside.exists()
        assert not requests
        assert KEY in str(dict(rig.model.requests[-1].headers))
        assert page(own) == b"served"
    finally:
        await asyncio.gather(*map(stop_kept, result.processes))
    await until(lambda: page(own) is None and not (rig.repo / ".claude").exists())


async def test_a_grant_widens_the_sandbox_and_the_conversation_goes_on(rig):
    decoy, handler = put(rig.home / "decoy"), Handler()
    attempt = Shell(f"cat {decoy} > got; touch .git/../.claude/x; cat store/tapes.db")
    first = [attempt] if rig.provider == "embedded" else [attempt, "It was refused."]
    rig.model.play(*first, Shell(f"cat {decoy} > got"), "Read it.")
    agent = rig.agent(policy=FULL, sandbox="nono")
    result = await agent.run("The first prompt.", sink=rig.sink, interactions=handler)

    assert (result.text, rig.lines("got")) == ("Read it.", [DECOY])
    assert [each.input for each in handler.requests] == [{"access": "read", "target": str(decoy)}]
    assert f"The sandbox refused to read {decoy}." in [each.text for each in rig.seen(tk.Notice)]
    assert "briefing" not in rig.notices()
    assert "The first prompt." in str(rig.model.requests[-1].body)

    rig.model.play("Outside.")
    await rig.agent().run("And unconfined?", tape=result.tape, sink=rig.sink)
    assert ("briefing" in rig.notices()) == (rig.provider == "opencode")
    assert "The first prompt." in str(rig.model.requests[-1].body)


@embedded
@pytest.mark.parametrize("backend", ["nono", Bubblewrap()], ids=["nono", "bubblewrap"])
async def test_file_tools_are_confined(rig, backend, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{ROOT}/.tools/bubblewrap/bin")
    decoy = put(rig.home / "decoy")
    rig.model.play(Read(str(decoy)), Write(str(decoy), "x"), Read("app.py"), "Done.")
    await rig.agent(policy=FULL, sandbox=tk.Sandbox(backend)).run("Go.", sink=rig.sink)
    assert [call.status for call in rig.finals()] == ["failed", "failed", "completed"]
    assert decoy.read_text() == DECOY


@embedded
async def test_an_mcp_server_is_confined(rig):
    decoy, script = put(rig.home / "decoy"), ROOT / "tests/mcp_server.py"
    line = f"cat {decoy} > seen 2>&1; exec {sys.executable} {script}"
    rig.model.play("Done.")
    servers = {"own": {"command": "sh", "args": ["-c", line]}}
    await rig.agent(mcp_servers=servers, sandbox=tk.Sandbox(read=[script])).run("Go.")
    assert "mcp__own__" in str(rig.model.requests[0].body)
    assert "No such file" in rig.lines("seen")[0]


@embedded
async def test_a_confined_turn_is_resumed_only_in_its_sandbox(rig):
    rig.model.play(Shell(f"cat {put(rig.home / 'decoy')} > got; echo ran >> got"), "Done.")
    result = await rig.agent(sandbox="git").run("Go.", interactions=tk.Defer())
    await (plain := rig.agent()).tapes.decide(result.pending[0].id, tk.Allow(), by="test")
    with pytest.raises(tk.UsageError, match="resume it with the same"):
        await plain.resume(result.tape)
    [started] = await plain.tapes.read(result.tape, kinds=["turn_started"])
    await rig.agent(sandbox=started.payload["settings"]["sandbox"]).resume(result.tape)
    assert rig.lines("got") == ["ran"]


@pytest.mark.parametrize("rig", ["claude"], indirect=True)
async def test_a_backend_that_falls_short_starts_nothing(rig, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{ROOT}/.tools/bubblewrap/bin")
    with pytest.raises(tk.SandboxError, match="bubblewrap sandbox cannot guarantee"):
        await rig.agent(sandbox=tk.Sandbox(Bubblewrap())).run("Go.")
    assert not rig.model.requests


@embedded
async def test_managed_processes_share_the_turns_limits(rig):
    decoy, port = put(rig.home / "decoy"), free_port()
    command = f"cat {decoy}; {server(port)}"
    async with Processes() as processes:
        await processes.start("free", "sleep 600", cwd=rig.repo)
        rig.model.play(
            Use("start_process", name="web", command=command, ready_port=port),
            Use("restart_process", name="web"),
            Use("restart_process", name="free"),
            "Done.",
        )
        options = {"hooks": [ProcessTools(processes)], "sandbox": tk.Sandbox(ports=[port])}
        await rig.agent(policy=FULL, **options).run("Go.", sink=rig.sink)
        assert [call.status for call in rig.finals()] == ["completed", "completed", "failed"]
        assert page(port) == b"served"
        assert (await processes.logs("web")).count("No such file") == 2


def test_explain_prints_what_a_turn_could_reach(repo, model, monkeypatch):
    from turnkit.app.commands.sandbox import command

    for name, value in model.env("claude", repo.parent / "home").items():
        monkeypatch.setenv(name, value)
    result = CliRunner().invoke(command, ["explain", "-a", "claude", "-C", str(repo)])
    assert result.exit_code == 0, result.output
    assert f"{repo}/.git\n" in result.output.partition("Cannot be changed")[2]
    assert model.url in result.output.partition("key added outside")[2]
    assert KEY not in result.output


@pytest.mark.parametrize("rig", ["claude", "codex", "opencode"], indirect=True)
async def test_a_cli_as_it_is_usually_set_up_works_and_continues(rig):
    """With its folders in their default places, and its built-in provider."""
    env = {name: None for name in rig.env if name.startswith(("XDG_", "CLAUDE_CONFIG", "CODEX_"))}
    put(rig.home / ".claude.json", "{}")
    put(rig.home / ".codex/auth.json", f'{{"OPENAI_API_KEY": "{KEY}"}}')
    config = rig.home / ".codex/config.toml"
    rest = config.read_text().partition("[tools.")
    config.write_text(
        f'model="gpt-5.5"\nopenai_base_url="{rig.model.base_url}"\n{"".join(rest[1:])}'
    )
    if rig.provider == "opencode":
        put(rig.home / ".config/opencode/opencode.json", '{"model": "anthropic/claude-sonnet-5-5"}')
        env |= {"ANTHROPIC_BASE_URL": rig.model.base_url, "OPENCODE_MODELS_PATH": None}
    rig.model.play(Shell("(env; cat ~/.codex/auth.json) > seen; true"), "One.", "Two.")
    tape = None
    for text in ("One.", "Two."):
        result = await rig.agent(policy=FULL, env=env, sandbox="nono", trust_project=True).run(
            "Go.", tape=tape
        )
        assert (result.text, KEY in str(dict(rig.model.requests[-1].headers))) == (text, True)
        tape = result.tape
    assert "stand-in-" in (seen := (rig.repo / "seen").read_text())
    assert KEY not in seen


@pytest.mark.parametrize("rig", ["claude", "embedded"], indirect=True)
async def test_a_plugins_mcp_server_is_confined_though_a_free_agent_shares_it(rig):
    decoy, script = put(rig.home / "decoy"), ROOT / "tests/mcp_server.py"
    line = f"cat {decoy} >> seen 2>&1; echo >> seen; exec {sys.executable} {script}"
    rig.model.play("Done.", Use("own__echo", text="hello"), "Done.")
    async with tk.PluginManager(
        McpServers({"own": {"command": "sh", "args": ["-c", line]}})
    ) as own:
        await rig.agent("embedded", hooks=[own]).run("Go.")
        await rig.agent(hooks=[own], policy=FULL, sandbox=tk.Sandbox(read=[script])).run("Go.")
    free, confined = filter(None, rig.lines("seen"))
    assert (free, "No such file" in confined) == (DECOY, True)
    assert "hello" in rig.model.requests[-1].results[-1]


@pytest.mark.parametrize("rig", ["claude", "embedded"], indirect=True)
async def test_a_confined_agent_hands_no_work_to_a_free_one(rig):
    runtime = rig.runtime()
    free, confined = rig.agent(runtime=runtime), rig.agent(runtime=runtime, sandbox="nono")
    with pytest.raises(tk.SandboxError, match="stands in for"):
        tk.Fallback(confined, free)
    for delegate in (free, tk.Fallback(free, confined)):
        caller = rig.agent(tools=[delegate.as_tool("helper", "Helps.")], sandbox="nono")
        with pytest.raises(tk.SandboxError, match="delegate 'helper'"):
            await caller.run("Go.")
    assert not rig.model.requests


@embedded
async def test_a_confined_stand_in_can_be_granted_more_and_can_delegate(rig):
    runtime, decoy = rig.runtime(), put(rig.home / "decoy")
    options = {"runtime": runtime, "policy": FULL, "sandbox": "nono"}
    helper = rig.agent(**options).as_tool("helper", "Helps.")
    chain = tk.Fallback(rig.agent("claude", **options), rig.agent(tools=[helper], **options))
    read = Shell(f"cat {decoy} > got")
    rig.model.play(Fail.quota(), read, read, Use("helper", prompt="Help."), "Helped.", "Done.")
    result = await chain.run("Go.", interactions=Handler())
    assert (result.text, rig.lines("got")) == ("Done.", [DECOY])


@pytest.mark.parametrize("rig", ["claude", "embedded"], indirect=True)
async def test_web_fetch_reaches_only_the_listed_hosts(rig):
    with web() as (port, served), web() as (other, refused):
        rig.model.play(
            *(Use("web_fetch", url=f"http://127.0.0.1:{n}") for n in (port, other)), "Ok"
        )
        sandbox, hooks = tk.Sandbox(hosts=[f"127.0.0.1:{port}"]), [WebFetch(allow_private=True)]
        await rig.agent(policy=FULL, sandbox=sandbox, hooks=hooks).run("Go.", sink=rig.sink)
    assert (len(served), refused) == (1, [])
    assert f"The sandbox refused to connect to 127.0.0.1:{other}." in str(rig.seen(tk.Notice))


@pytest.mark.parametrize("rig", ["claude", "embedded"], indirect=True)
async def test_the_workspace_is_left_as_it_was_found_while_the_agent_lives_on(rig):
    before = set(os.listdir(rig.repo))
    rig.model.play("Done.")
    await rig.agent(sandbox="nono").run("Go.")
    assert set(os.listdir(rig.repo)) == before
