import json
import os
import signal
import stat

import pytest

from turnkit.testing import Fail, Hang, Say, Shell, Write


def test_help_imports_no_command_and_json_imports_no_rich(turnkit, model):
    shown = turnkit("--help", python=["-X", "importtime"])
    assert "resume" in shown.stdout
    assert not any(name in shown.stderr for name in ("asyncio", "msgspec", "app.commands"))
    model.play("Hello \x9b\u2028.")
    done = turnkit.run("--json", "Hi", python=["-X", "importtime"])
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert (events[0]["type"], events[-1]["type"]) == ("turn_started", "turn_ended")
    assert events[-1]["result"]["text"] == "Hello \x9b\u2028."
    assert done.stdout.isascii()
    assert " rich" not in done.stderr


def test_piped_the_answer_is_alone_on_stdout_and_asking_denies(turnkit, model, repo):
    model.play(["Let me see.", Shell("touch no")], Write("yes", "1\n"), "**Done** \x1b[2J")
    done = turnkit.run("--mode", "EDIT", "-", input=b"\xef\xbb\xbfone\r\ntwo\r\n")
    assert done.stdout == "**Done** \\x1b[2J\n"
    assert "\x1b" not in done.stderr
    for text in ("Let me see.", "touch no (denied)", "+1", "--allow 'shell(touch no)'", "300 tok"):
        assert text in done.stderr
    assert model.requests[0].prompt == "one\ntwo"
    assert (repo / "yes").exists()
    assert not (repo / "no").exists()
    store = turnkit.home / ".local/share/turnkit/tapes.db"
    assert stat.S_IMODE(store.stat().st_mode) == 0o600


def test_a_real_cli_defers_and_is_resumed_from_its_tape(turnkit, model, repo):
    def reply(request):
        done = (repo / "count").exists()
        return "Counted." if done else Shell("echo once >> count")

    model.play(otherwise=reply)
    result = turnkit.json("run", "-a", "claude", "--defer", "Count.", status=3)[-1]["result"]
    turnkit("approve", result["pending"][0]["id"])
    assert turnkit("resume", result["tape"], cwd=repo.parent).stdout == "Counted.\n"
    assert (repo / "count").read_text() == "once\n"
    assert turnkit.processes() == []


@pytest.mark.parametrize("agent", [None, "claude"])
def test_a_sandbox_holds_after_resume_and_on_the_next_turn(turnkit, model, repo, agent):
    def reply(request):
        return "Tried." if request.results and "tried-1" in request.results[-1] else attempt

    attempt = Shell("touch made; echo tried-$?")
    model.play(otherwise=reply)
    chosen = ["-a", agent] if agent else turnkit.embedded
    words = [*chosen, "--sandbox", "read-only", "--tape", "job", "--defer", "Go"]
    result = turnkit.json("run", *words, status=3)[-1]["result"]
    turnkit("approve", result["pending"][0]["id"])
    assert turnkit("resume", "job").stdout == "Tried.\n"
    model.play(attempt, "Again.")
    turnkit("run", "--tape", "job", "--mode", "full", "Again")
    assert "tried-1" in model.requests[-1].results[-1]
    assert not (repo / "made").exists()


def test_the_first_ready_agent_is_named_and_takes_a_model(turnkit, model):
    model.play("One.", "Two.")
    assert "Using claude" in turnkit("run", "Hi").stderr
    assert turnkit("run", "-c", "-a", "claude", "-m", "claude-haiku-4-5", "Hi").stdout == "Two.\n"
    assert model.requests[-1].body["model"] == "claude-haiku-4-5"


def test_continue_takes_this_folders_tape_and_agent_but_not_its_policy(turnkit, model, repo):
    model.play("Noted.", "Elsewhere.", Shell("touch x"), "It was plum.")
    turnkit.run("--mode", "full", "Remember plum.")
    turnkit.run("-C", repo.parent, "Remember pear.")
    assert turnkit("run", "--continue", "Which?").stdout == "It was plum.\n"
    assert "Remember plum." in model.requests[-1].text
    assert "Remember pear." not in model.requests[-1].text
    assert not (repo / "x").exists()


def test_a_tape_goes_on_in_its_own_folder_unless_told(turnkit, model, repo):
    (other := repo.parent / "other").mkdir()
    model.play("Noted.", Shell("touch a"), "Done.", Shell("touch b"), "Done.")
    turnkit.run("--tape", "t", "Hi")
    words = "run", "--tape", "t", "--mode", "full", "Go"
    assert f"Continuing in {repo}." in turnkit(*words, cwd=other).stderr
    assert "Continuing" not in turnkit(*words, "-C", other).stderr
    assert ((repo / "a").exists(), os.listdir(other)) == (True, ["b"])
    other.rename(repo / "moved")
    assert "is gone: say where it is with -C" in turnkit(*words, status=2).stderr


def test_a_cap_binds_a_turn_and_its_resumption_whatever_the_config_allows(turnkit, model, repo):
    (config := repo.parent / "config.toml").write_text(
        f'[agents.a]\nmodel = "scripted"\nbase_url = "{model.base_url}"\nbudget.tokens = 999999'
    )
    turnkit.env["TURNKIT_CONFIG"] = str(config)
    model.play(otherwise=Shell("touch x"))
    turnkit("run", "-a", "a", "--max-tokens", "150", "--defer", "--tape", "t", "Go", status=3)
    turnkit("approve", turnkit.json("approvals")[0]["id"])
    assert "of 150 tokens" in turnkit("resume", "t", status=1).stderr


def test_a_folder_whose_name_is_not_utf_8_gets_no_sandbox(turnkit, model, repo):
    (folder := repo / os.fsdecode(b"caf\xe9")).mkdir()
    words = "run", "-a", "claude", "--sandbox", "nono", "-C", folder, "Hi"
    assert "is not UTF-8: rename it" in turnkit(*words, status=2).stderr
    assert not model.requests


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["rn"], "'run'"),
        (["run", " "], "the prompt is empty"),
        (["run", "-"], "not UTF-8"),
        (["run", "-C", "gone", "Hi"], "'gone' does not exist"),
        (["run", "--allow", "shell(", "Hi"], "shell("),
        (["run", "-a", "claud", "Hi"], "try 'claude'"),
        (["run", "-a", "codex", "--base-url", "http://127.0.0.1", "Hi"], "embedded agent"),
        (["run", "-m", "sonnet", "Hi"], "-a claude -m sonnet"),
        (["run", "-c", "Hi"], "nothing to continue"),
        (["run", "--store", "mysql://me:secret@db", "Hi"], "of no known kind"),
        (["resume", "nope"], "no tape named 'nope'"),
    ],
)
def test_wrong_usage_is_one_line_and_status_2(turnkit, words, cause):
    done = turnkit(*words, status=2, input="Hi".encode("utf-16"))
    assert cause in done.stderr
    assert "secret" not in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_a_failure_and_a_timeout_have_their_statuses(turnkit, model):
    model.play(Fail.bad_key())
    done = turnkit.run("Hi", status=1)
    assert done.stdout == ""
    assert done.stderr.splitlines()[-1].startswith("turnkit: ")
    model.play(Hang())
    events = turnkit.json("run", *turnkit.embedded, "--timeout", "0.2", "Hi", status=124)
    assert events[-1]["result"]["status"] == "timed_out"


@pytest.mark.parametrize(("agent", "number"), [(None, signal.SIGTERM), ("claude", signal.SIGINT)])
def test_a_signal_leaves_nothing_running(turnkit, model, repo, agent, number):
    model.play(Shell("setsid sleep 300 & touch began; sleep 300"))
    chosen = ["-a", agent] if agent else turnkit.embedded
    child = turnkit.start("run", *chosen, "--mode", "full", "--json", "Go")
    turnkit.until((repo / "began").exists)
    child.send_signal(number)
    out, err = child.communicate(timeout=60)
    assert (child.returncode, err) == (128 + number, b"")
    assert json.loads(out.splitlines()[-1])["result"]["status"] == "cancelled"
    assert turnkit.processes() == []


def test_a_closed_pipe_is_quiet(turnkit, model):
    model.play(Say("word " * 100_000, chunk=1_000))
    child = turnkit.start("run", *turnkit.embedded, "--json", "Go")
    child.stdout.readline()
    child.stdout.close()
    assert (child.wait(60), child.stderr.read()) == (141, b"")


def test_the_deadline_acts_while_nobody_reads(turnkit, model):
    model.play(Say("word " * 100_000, chunk=1_000))
    child = turnkit.start("run", *turnkit.embedded, "--json", "--timeout", "1", "Go")
    assert child.wait(60) == 124
