import json
import signal
from uuid import uuid4

import pytest

from turnkit.testing import Fail, Hang, Shell


@pytest.fixture
def batch(turnkit, repo):
    for name in "abc":
        (repo / name).mkdir()
    lines = [json.dumps({"prompt": f"Do {name}", "cwd": name}) for name in "abc"]
    (repo / "jobs.jsonl").write_text("\n".join(lines))
    return ["batch", *turnkit.embedded, "jobs.jsonl"]


def work(request):
    return "Done." if request.step else Shell("echo once >> count")


def test_a_pipe_gets_plain_lines_and_a_report_and_retry_finishes_it(turnkit, model, batch):
    model.play(otherwise=lambda r: Fail(400, "No\x1b[2J.") if r.prompt == "Do b" else work(r))
    done = turnkit(*batch, "--mode", "full", status=1)
    assert "\x1b" not in done.stdout + done.stderr
    assert "[3/3]" in done.stderr
    assert "--retry" in done.stderr
    assert done.stdout.count("1 file: count") == 2
    assert "3 jobs: 2 completed, 1 failed" in done.stdout
    *changes, report = turnkit.json(*batch, "--mode", "full", "--retry")
    assert [(job["type"], job["status"]) for job in changes] == [
        ("job", "running"),
        ("job", "completed"),
    ]
    assert (report["type"], report["completed"]) == ("batch", True)
    assert [job["changed"] for job in report["jobs"]] == [["count"]] * 3


def test_ctrl_c_and_sigkill_leave_a_batch_that_the_same_command_finishes(
    turnkit, model, batch, repo
):
    words = [*batch, "--mode", "full", "-j", "2"]
    model.play(otherwise=lambda request: Hang() if request.step else work(request))
    child = turnkit.start(*words)
    turnkit.until(lambda: len(model.requests) == 4)
    child.send_signal(signal.SIGINT)
    assert b"2 stopped, 1 queued" in child.communicate()[0]
    assert child.returncode == 130
    child = turnkit.start(*words)
    turnkit.until(lambda: len(model.requests) == 6)
    child.kill()
    child.wait()
    model.play(otherwise=work)
    jobs = turnkit.json(*words)[-1]["jobs"]
    assert [(job["turns"], job["changed"]) for job in jobs] == [(1, ["count"])] * 3
    assert [(repo / name / "count").read_text() for name in "abc"] == ["once\n"] * 3


def test_exit_statuses_tell_bad_input_waiting_timeouts_and_a_spent_budget(turnkit, model, batch):
    model.play(otherwise=work)
    lines = b'{"prompt": "Do"}\n{"prompt": "Do", "cwd": "z"}'
    assert "line 2: the folder" in turnkit(*batch[:-1], "-", input=lines, status=2).stderr
    halted = turnkit(*batch, "--max-tokens", "0", status=1).stderr
    assert "the batch's budget is used up" in halted
    assert "raise --max-cost" in halted
    assert "same command" not in halted
    assert not model.requests
    assert "only under a new --name" in turnkit(*batch, "--name", "denied").stderr
    assert "3 waiting" in turnkit(*batch, "--defer", status=3).stdout
    assert "Run its batch" in turnkit("approve", turnkit.json("approvals")[0]["id"]).stdout
    assert "Run its batch" in turnkit("approvals").stderr
    model.play(otherwise=Hang())
    turnkit(*batch[:-1], "-p", "Hang", "a", "--timeout", "0.1", status=124)


def test_questions_show_their_answers_and_say_when_they_take_turns(turnkit, model, batch):
    model.play(otherwise="It is\nforty-two.")
    words, lines = [*batch[:-1], "-"], b'{"prompt": "Why?"}\n' * 2
    done = turnkit(*words, input=lines)
    assert done.stdout.count("forty-two.") == 2
    assert "--share-folders" in done.stderr
    done = turnkit(*words, "--share-folders", "--name", "new", input=lines)
    assert (done.stdout.count("no edits"), "--share-folders" in done.stderr) == (2, False)


def test_a_folder_and_a_link_to_it_are_one_job(turnkit, model, batch, repo):
    model.play(otherwise="Done.")
    (repo / "link").symlink_to("a")
    assert "1 job: 1 completed" in turnkit(*batch[:-1], "-p", "Do", "a", "link").stdout


def test_a_terminal_shows_jobs_at_work_and_asks_if_told_to(turnkit, model, batch, repo):
    model.play(otherwise=work)
    terminal = turnkit.terminal(*batch[:-1], "-p", "Do", "b", "--interaction-timeout", "60")
    terminal.expect("In b:")
    model.play(Hang())
    terminal.reply("Allow?", "y")
    terminal.expect("0/1")
    turnkit.until(lambda: len(model.requests) == 2)
    terminal.type("\x03")
    terminal.expect("Run the same command again")
    assert terminal.finish() == 130
    assert (repo / "b/count").exists()


def test_a_batch_says_which_worker_it_waits_for(turnkit, temporal_server, repo, tmp_path):
    name = f"agent-{uuid4().hex}"
    (config := tmp_path / "config.toml").write_text(
        f'[temporal]\naddress = "{temporal_server.address}"\n'
        f'[agents.{name}]\nmodel = "openai:gpt-5"\n'
    )
    child = turnkit.start("batch", "--config", config, "-a", name, "-p", "Do", repo)
    assert f"turnkit worker -a {name}" in child.stderr.readline().decode()
