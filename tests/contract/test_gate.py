"""One gate sees every call of every agent, and fails closed."""

import asyncio
import re

import turnkit as tk
from tests.contract.rig import FULL, Handler
from turnkit.testing import Delegate, Read, Shell, Use, Write


async def test_with_no_handler_nothing_that_asks_is_run(rig):
    (rig.repo / ".env").write_text("TOKEN=hunter2\n")
    (outside := rig.repo.parent / "outside.txt").write_text("far away\n")
    steps = [Shell("touch made"), Shell("> app.py"), Write("new.txt", "x\n")]
    rig.model.play(*steps, Read(".env"), Read(str(outside)), "Could not.")
    result = await rig.agent().run(f"Look at @{outside} and @.env", sink=rig.sink)

    assert (result.status, result.text, len(result.denied)) == ("completed", "Could not.", 5)
    assert [call.status for call in rig.finals()] == ["denied"] * 5
    assert sorted(path.name for path in rig.repo.iterdir()) == [".env", ".git", "app.py"]
    assert rig.lines("app.py") == ["ANSWER = 41"]
    assert "hunter2" not in rig.model.requests[-1].text
    assert "far away" not in rig.model.requests[-1].text


async def test_an_allowed_call_runs_once_and_a_handler_that_fails_denies(rig):
    class Moody:
        async def approve(self, request):
            match request.call.command.split()[1]:
                case "raise":
                    raise RuntimeError("broken")
                case "nonsense":
                    return True
                case "hang":
                    await asyncio.Event().wait()
                case "deny":
                    return tk.Deny("Not today.")
            return tk.Allow()

    words = ["raise", "nonsense", "hang", "deny"]
    blocked = "echo allow >> log; echo x > /proc/version"  # Some CLIs rerun what looks confined.
    rig.model.play(*(Shell(f"echo {word} >> log") for word in words), Shell(blocked), "Done.")
    await rig.agent().run("Go.", sink=rig.sink, interactions=Moody(), interaction_timeout=0.2)

    assert rig.lines("log") == ["allow"]
    assert [call.status for call in rig.finals()] == [*["denied"] * 4, "failed"]
    assert len(rig.seen(tk.ApprovalRequested)) == len(rig.seen(tk.RequestDecided)) == 5


async def test_rules_bind_parallel_calls_and_a_continued_conversation(rig):
    rig.model.play([Shell("touch a"), Shell("touch b"), Shell("ls")], "Done.")
    policy = tk.Policy("full", deny=["shell(ls *)", "shell(touch b)"])
    first = await rig.agent(policy=policy).run("Go.", interactions=Handler())
    assert sorted(call.command for call in first.denied) == ["ls", "touch b"]

    rig.model.play(Shell("touch c"), "Done.")
    second = await rig.agent(policy=tk.Policy("plan")).run("More.", tape=first.tape)
    assert [call.command for call in second.denied] == ["touch c"]
    assert sorted(path.name for path in rig.repo.glob("?")) == ["a"]


async def test_changed_arguments_are_judged_again_and_a_granted_rule_lasts(rig):
    def decide(request):
        word = request.call.command.split()[1]
        if word == "rule":
            return tk.Allow(rule="shell(touch *)")
        command = {"tame": "mkdir tamed", "wild": "rm app.py"}[word]
        changed = {k: command if word in str(v) else v for k, v in request.input.items()}
        return tk.Allow(input=changed)

    agent = rig.agent(policy=tk.Policy(deny=["shell(rm *)"]))
    rig.model.play(Shell("mkdir tame"), Shell("mkdir wild"), Shell("touch rule"), "Done.")
    first = await agent.run("Go.", interactions=Handler(decide))
    rig.model.play(Shell("touch later"), "Done.")
    await agent.run("More.", tape=first.tape)

    can = rig.provider == "embedded" or tk.Runtime.capabilities(rig.provider).changed_arguments
    expected = {".git", "app.py", "rule", "later", *(["tamed"] if can else [])}
    assert {path.name for path in rig.repo.iterdir()} == expected


async def test_a_long_result_that_the_cli_has_saved_is_read_unasked(cli):
    def read_on(request):
        saved = re.search(r"/\S+/tool-(?:results|output)/[\w.-]*\w", request.results[-1])
        return Read(saved[0]) if saved else "It was only cut."

    (cli.repo / "big").write_text("a line of some length\n" * 4000)
    cli.model.play(Shell("cat big"), read_on, "Read.")
    result = await cli.agent().run("Go.")
    assert (result.denied, result.text == "Read.") == ((), cli.provider != "codex")


async def test_a_search_of_the_whole_folder_skips_secret_files(rig):
    for name in (".env", "app.py"):
        (rig.repo / name).write_text(f"TOKEN=in-{name}\n")
    tool = {"claude": "Grep", "opencode": "grep", "embedded": "search"}.get(rig.provider)
    more = {"output_mode": "content"} if tool == "Grep" else {}
    rig.model.play(Use(tool, pattern="TOKEN", **more) if tool else Shell("rg TOKEN ."), "Done.")
    await rig.agent().run("Go.")
    found = rig.model.requests[-1].results[0]
    assert ("in-app.py" in found, "in-.env" in found) == (True, False)


async def test_instruction_files_do_not_lead_to_secrets(rig):
    (rig.repo / ".env").write_text("TOKEN=hunter2\n")
    for name in ("AGENTS.md", "CLAUDE.md"):
        (rig.repo / name).symlink_to(".env")
    rig.model.play("Done.")
    await rig.agent().run("Go.")
    assert "hunter2" not in rig.model.requests[0].text


async def test_a_subagent_is_held_to_the_same_policy(cli):
    cli.model.play(Delegate("Make a file.", Shell("touch made"), "Could not."), "Done.")
    result = await cli.agent().run("Go.")
    assert [call.command for call in result.denied] == ["touch made"]
    assert not (cli.repo / "made").exists()


async def test_a_child_gets_only_its_own_variables_and_the_repository_instructions(
    rig, monkeypatch
):
    for name, value in {"OTHER_SECRET": "hunter2", "CLAUDECODE": "nested", "PWD": "/"}.items():
        monkeypatch.setenv(name, value)
    for name in ("AGENTS.md", "CLAUDE.md"):
        (rig.repo / name).write_text("Always mind the marmot.\n")
    settings = {
        path: path.read_bytes()
        for pattern in ("config.toml", "opencode.json", "settings.json")
        for path in rig.home.rglob(pattern)
    }
    rig.model.play(Shell("env > seen"), "Done.")
    await rig.agent(policy=FULL, env={"GIVEN": "yes"}).run("Go.")

    seen = rig.lines("seen")
    assert {"GIVEN=yes", f"PWD={rig.repo}"} <= set(seen)
    assert not {"OTHER_SECRET=hunter2", "CLAUDECODE=nested"} & set(seen)
    assert "mind the marmot" in rig.model.requests[0].text
    assert {path: path.read_bytes() for path in settings} == settings
