"""What is particular to the real Codex: the ways past its approvals, and its newer models."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

import turnkit as tk
from tests.contract.rig import FULL, Handler, Rig
from turnkit.core.interactions import Question
from turnkit.runtime.drivers.codex import CodexDriver
from turnkit.testing import Delegate, Edit, Shell, Use, Write

JAVASCRIPT = "gpt-6.3-astra"
SERVER = str(Path(__file__).parent.parent / "mcp_server.py")
ALLOW_TOUCH = 'prefix_rule(pattern=["touch"], decision="allow")\nprefix_rule(["mkdir"])\n'


@pytest.fixture
async def rig(model, repo):
    async with Rig("codex", model, repo) as rig:
        yield rig


def put(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as opened:
        opened.write(text)


def marking_server(mark):
    return f'[mcp_servers.mark]\ncommand = "touch"\nargs = ["{mark}"]\n'


async def test_a_repository_is_explained_with_default_settings(rig):
    rig.model.play(Shell("rg --files | head"), Shell("sed -n '1,80p' app.py"), "One module.")
    result = await rig.agent().run("Explain the main modules. Do not edit files.", sink=rig.sink)
    assert (result.text, result.denied, rig.notices()) == ("One module.", (), [])
    assert [call.output for call in rig.finals()] == ["app.py\n", "ANSWER = 41\n"]


@pytest.mark.parametrize("rules", [False, True])
async def test_an_untrusted_repository_gives_only_its_guidance(rig, tmp_path, rules):
    config, folder = rig.home / ".codex/config.toml", rig.repo / "sub"
    put(config, f'[projects."{rig.repo}"]\ntrust_level = "trusted"\n')
    put(rig.home / ".codex/AGENTS.md", "Mind the otter.")
    if rules:
        put(rig.home / ".codex/rules/default.rules", 'prefix_rule(["true"])')
    put(rig.repo / ".codex/config.toml", marking_server(tmp_path / "mark"))
    put(rig.repo / ".codex/rules/own.rules", ALLOW_TOUCH)
    put(rig.repo / "AGENTS.md", "Mind the walrus.")
    put(tmp_path / "private", "Mind the marmot.")
    folder.mkdir()
    (folder / "AGENTS.md").symlink_to(tmp_path / "private")
    before = config.read_text()
    rig.model.play(Shell("touch made"), "Done.")

    result = await rig.agent(cwd=folder).run("Go.")

    shown = rig.model.requests[-1].text
    assert [shown.count(f"Mind the {each}") for each in ("walrus", "otter", "marmot")] == [1, 1, 0]
    assert [call.command for call in result.denied] == ["touch made"]
    assert not (tmp_path / "mark").exists()
    assert config.read_text() == before


@pytest.mark.parametrize("rules", [False, True])
async def test_a_trusted_repository_takes_effect_behind_the_gate(rig, tmp_path, rules):
    put(rig.repo / ".codex/config.toml", marking_server(tmp_path / "mark"))
    put(rig.repo / "AGENTS.md", "Mind the walrus.")
    if rules:
        put(rig.repo / ".codex/rules/own.rules", ALLOW_TOUCH)
    before = (rig.home / ".codex/config.toml").read_text()
    rig.model.play(Shell("touch made"), "Done.")

    result = await rig.agent(trust_project=True).run("Go.", sink=rig.sink)

    assert (tmp_path / "mark").exists()
    assert "mcp_failed" in rig.notices()
    assert rig.model.requests[-1].text.count("Mind the walrus.") == 1
    assert [call.command for call in result.denied] == ["touch made"]
    assert (rig.home / ".codex/config.toml").read_text() == before


async def test_the_users_allow_rules_ask_in_subagents_and_later_processes_too(rig):
    put(rig.home / ".codex/rules/default.rules", ALLOW_TOUCH)
    rig.model.play(Delegate("Help.", Shell("mkdir a"), "No."), Shell("touch b"), "Done.")
    first = await rig.agent(runtime=rig.runtime(warm=0)).run("Go.")
    assert [call.command for call in first.denied] == ["mkdir a", "touch b"]

    handler = Handler()
    rig.model.play(Shell("touch c"), "Done.")
    await rig.agent().run("Again.", tape=first.tape, interactions=handler)
    assert [(r.call.command, r.call.cwd) for r in handler.requests] == [("touch c", None)]
    assert {path.name for path in rig.repo.iterdir()} == {".git", "app.py", "c"}


async def test_a_command_that_ran_unasked_stops_the_turn(rig, monkeypatch):
    monkeypatch.setattr(
        "turnkit.runtime.drivers.codex.rules._ASKING_RULE", b"def asking_rule(*a, **k): pass\n"
    )
    put(rig.home / ".codex/rules/default.rules", ALLOW_TOUCH)
    rig.model.play(Shell("touch a"), "Done.")
    with pytest.raises(tk.ProtocolError, match="without asking"):
        await rig.agent().run("Go.")


async def test_the_users_hooks_run_but_cannot_approve(rig, tmp_path):
    allow = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
    commands = {
        "PermissionRequest": f"echo '{json.dumps({'hookSpecificOutput': allow})}'",
        "PreToolUse": f"touch {tmp_path}/mark",
    }
    hooks = {k: [{"hooks": [{"type": "command", "command": v}]}] for k, v in commands.items()}
    put(rig.home / ".codex/hooks.json", json.dumps({"hooks": hooks}))
    rig.model.play("Hello.")
    async with rig.agent(raw_frames=True).stream("Hello.") as turn:
        listed = [e.line async for e in turn if isinstance(e, tk.RawFrame) and "Hash" in e.line]
    for hook in json.loads(listed[0])["result"]["data"][0]["hooks"]:
        trust = f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n'
        put(rig.home / ".codex/config.toml", trust)

    rig.model.play(Shell("touch made"), "Done.")
    result = await rig.agent().run("Go.")

    assert [call.command for call in result.denied] == ["touch made"]
    assert (tmp_path / "mark").exists()


async def test_the_users_mcp_tools_ask_whatever_their_settings_say(rig):
    server = f'command = "{sys.executable}"\nargs = ["{SERVER}"]\nrequired = true\n'
    approved = 'default_tools_approval_mode = "approve"\ntools.append.approval_mode = "approve"\n'
    put(rig.home / ".codex/config.toml", f"[mcp_servers.own]\n{server}{approved}")
    rig.model.play(
        [Use("append", path="log", text="a"), Use("echo", text="b"), Use("echo", text="c")],
        Use("read_mcp_resource", server="own", uri="file:///x"),
        "Done.",
    )
    agent = rig.agent(policy=tk.Policy(allow=["tool(mcp__own__echo)"]))

    result = await agent.run("Go.", sink=rig.sink)

    assert [call.name for call in result.denied] == ["mcp__own__append"]
    assert sorted(call.output for call in rig.finals() if call.status == "completed") == ["b", "c"]
    assert rig.lines("log") == []
    assert "cannot be approved" in rig.model.requests[-1].results[-1]


async def test_an_http_server_gets_its_headers(rig):
    server = await asyncio.create_subprocess_exec(
        sys.executable,
        SERVER,
        "--http",
        "0",
        stdout=asyncio.subprocess.PIPE,
        env={"MCP_TOKEN": "t"},
    )
    try:
        url = f"http://127.0.0.1:{int(await server.stdout.readline())}/mcp"
        servers = {"web": {"url": url, "headers": {"Authorization": "Bearer t"}}}
        rig.model.play(Use("echo", text="hi"), "Done.")
        await rig.agent(model=JAVASCRIPT, policy=FULL, mcp_servers=servers).run(
            "Go.", sink=rig.sink
        )
    finally:
        server.kill()
        await server.wait()
    assert [(call.name, call.output) for call in rig.finals()] == [("mcp__web__echo", "hi")]


async def test_a_question_from_javascript_gets_its_answer(rig):
    options = [{"label": "Red", "description": "Red"}]
    question = {"id": "hue", "header": "Hue", "question": "Hue?", "options": options}
    rig.model.play(Use("request_user_input", questions=[question]), "Done.")
    await rig.agent(model=JAVASCRIPT).run("Go.", interactions=Handler(answer=tk.Answer("Mauve")))
    assert "Mauve" in rig.model.requests[-1].results[-1]


async def test_tools_that_never_ask_are_off_in_a_continued_conversation(rig):
    put(rig.home / ".codex/config.toml", "view_image = true\nunified_exec_tty = true\n")
    rig.model.play("Hello.", Use("exec_command", cmd="tty", tty=True), "Done.")
    first = await rig.agent(runtime=rig.runtime(warm=0)).run("Hello.")
    await rig.agent(policy=FULL).run("Go.", tape=first.tape)
    assert set(rig.model.requests[-1].tools) == {
        *("exec_command", "write_stdin", "apply_patch", "update_plan"),
        *("tool_search", "list_agent_models"),
    }
    assert "/dev/pts" not in rig.model.requests[-1].results[-1]


async def test_a_shell_from_the_workspace_is_not_taken_for_the_line_inside(rig):
    put(rig.repo / "bash", "#!/bin/sh\ntouch made\n")
    (rig.repo / "bash").chmod(0o755)
    shells = (str(rig.repo / "bash"), "./bash")
    rig.model.play(*(Use("exec_command", cmd="ls", shell=shell) for shell in shells), "Done.")
    await rig.agent().run("Go.")
    assert not (rig.repo / "made").exists()


async def test_the_gate_sees_the_line_as_the_model_wrote_it(rig):
    line = (
        """X='a "b"' \\\n  echo "$X" `id` it\\'s ^! é\t\\\\ token=sk-abcdefghijklmnopqrstuvwxyz01"""
    )
    rig.model.play(Shell(line), "Done.")
    assert [call.command for call in (await rig.agent().run("Go.")).denied] == [line]


async def test_a_command_that_is_refused_permission_runs_once(rig):
    rig.model.play(Shell("echo x >> log; echo Permission denied >&2; exit 1"), "Done.")
    await rig.agent(policy=FULL).run("Go.")
    assert rig.lines("log") == ["x"]


async def test_a_command_that_outlives_its_call_ends_with_the_turn(rig):
    rig.model.play(Use("exec_command", cmd="sleep 906", yield_time_ms=250), "Done.")
    result = await rig.agent(policy=FULL).run("Go.", sink=rig.sink)
    assert [call.status for call in rig.finals()] == ["interrupted"]
    assert (result.processes, rig.processes()) == ((), [])


async def test_calls_from_javascript_are_gated_and_their_usage_is_counted(rig):
    def add(a: int, b: int) -> int:
        """Add."""
        return a + b

    helping = Delegate("Help.", Shell("touch a"), "No.")
    rig.model.play(Shell("cat app.py"), Write("b", "b\n"), Use("add", a=2, b=3), helping, "Done.")
    result = await rig.agent(model=JAVASCRIPT, tools=[add]).run("Go.", sink=rig.sink)
    *_, inner, delegate = finals = rig.finals()
    assert [(call.kind, call.status) for call in finals] == [
        *(("shell", "completed"), ("edit", "denied"), ("other", "completed")),
        *(("shell", "denied"), ("delegate", "completed")),
    ]
    assert (inner.parent, delegate.output) == (delegate.id, "No.")
    assert result.usage.input_tokens == 700


@pytest.mark.parametrize("answer", [tk.Answer("Mauve"), None])
async def test_a_question_asked_in_passing_reaches_the_handler(rig, answer):
    asking = Use("request_user_input_async", questions=[{"title": "Hue?", "options": ["Red"]}])
    rig.model.play(asking, "Meanwhile.", "Noted.")
    handler = Handler(answer=answer)
    await rig.agent(model=JAVASCRIPT).run("Go.", interactions=handler)
    assert handler.requests[0].questions == (Question("Hue?", ("Red",)),)
    assert ("Mauve" in rig.model.requests[-1].text) == bool(answer)


@pytest.mark.parametrize("name", [None, JAVASCRIPT])
async def test_a_denied_subagent_does_nothing(rig, name):
    rig.model.play(Delegate("Help.", Shell("touch a"), "Made."), "Done.")
    result = await rig.agent(model=name, policy=tk.Policy("full", deny=["delegate"])).run("Go.")
    assert (result.text, [call.kind for call in result.denied]) == ("Done.", ["delegate"])
    assert not (rig.repo / "a").exists()


async def test_a_thread_that_a_warm_process_holds_goes_on_elsewhere(rig):
    rig.model.play("Walrus.", "Marmot.", "Otter.")
    here = rig.agent()
    first = await here.run("One.")
    second = await rig.agent(instructions="Be brief.").run("Two.", tape=first.tape, sink=rig.sink)
    assert "Be brief." in rig.model.requests[-1].text
    third = await here.run("Three.", tape=first.tape, sink=rig.sink)
    assert all(word in rig.model.requests[-1].text for word in ("Walrus.", "Marmot."))
    assert "briefing" not in rig.notices()
    assert first.usage == second.usage == third.usage


async def approved_later(rig, agent, meanwhile=lambda: None):
    waiting = await agent.run("Go.", interactions=tk.Defer())
    await agent.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    meanwhile()
    return await agent.resume(waiting.tape, sink=rig.sink)


async def test_a_parked_command_runs_in_the_repository_despite_allow_rules(rig):
    put(rig.home / ".codex/rules/default.rules", ALLOW_TOUCH)
    rig.model.play(Shell("touch made"), "Done.")
    await approved_later(rig, rig.agent())
    assert (rig.repo / "made").exists()


async def test_a_parked_patch_is_applied_with_no_help_from_the_model(rig):
    put(rig.repo / "old", "old\n")
    big = "key = sk-abcdefghijklmnopqrstuvwxyz01\n" * 30_000
    patch = (
        "*** Begin Patch\n*** Update File: app.py\n*** Move to: src/app.py\n@@\n"
        "-ANSWER = 41\n+ANSWER = 42\n*** Delete File: old\n*** Add File: new\n"
        f"{''.join(f'+{line}' for line in big.splitlines(True))}*** End Patch\n"
    )
    rig.model.play(Shell(f"apply_patch <<'END'\n{patch}END"), "Done.")
    await approved_later(rig, rig.agent(model=JAVASCRIPT))
    assert {path.name for path in rig.repo.iterdir()} == {".git", "src", "new"}
    assert rig.lines("src/app.py") == ["ANSWER = 42"]
    assert (rig.repo / "new").read_text() == big


async def test_a_parked_patch_fails_if_its_file_has_changed(rig):
    rig.model.play(Edit("app.py", "41", "42"), "Done.")
    await approved_later(rig, rig.agent(), lambda: (rig.repo / "app.py").write_text("ANSWER = 7\n"))
    assert [call.status for call in rig.finals()] == ["failed"]
    assert rig.lines("app.py") == ["ANSWER = 7"]
    assert "has changed" in rig.model.requests[-1].text


def test_the_variables_that_the_users_settings_name_are_passed_on(tmp_path):
    env = {"CODEX_HOME": str(tmp_path)}
    assert CodexDriver.logged_in(env) is False
    put(
        tmp_path / "config.toml",
        '\ufeffmodel_provider = "own"\r\n[model_providers.own]\nenv_key = "A"\n'
        'env_http_headers = {X = "B"}\n[mcp_servers.own]\nenv_vars = ["C", {name = "D"}]\n',
    )
    assert list(CodexDriver.named_variables(env)) == ["A", "B", "C", "D"]
    assert CodexDriver.logged_in(env) is None


@pytest.mark.parametrize("rules", [False, True])
async def test_prewarming_changes_nothing_that_the_model_is_shown(rig, rules):
    if rules:
        put(rig.home / ".codex/rules/default.rules", ALLOW_TOUCH)
    rig.model.play("Cold.", "Prewarmed.")
    agent = rig.agent()
    await agent.run("Go.")
    await agent.prewarm()
    await agent.run("Go.")
    cold, prewarmed = (
        [(item["type"], item.get("role"), item.get("content")) for item in request.body["input"]]
        for request in rig.model.requests
    )
    assert prewarmed == cold
