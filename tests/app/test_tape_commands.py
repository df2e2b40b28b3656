import json
import signal
import stat

from turnkit.testing import Shell


def test_a_tape_is_listed_read_searched_forked_and_deleted(turnkit, model):
    model.play(Shell("seq 500 600"), "A plum \x1b[2J.")
    turnkit.run("--tape", "a/b c", "--mode", "full", "Name a fruit.")
    [row] = turnkit.json("tape", "list")
    assert (row["name"], row["status"], row["prompt"]) == ("a/b c", "completed", "Name a fruit.")
    shown = turnkit("tape", "show", "a/b c").stdout
    assert "A plum \\x1b[2J." in shown
    assert "--full" in shown
    assert "A plum \\x1b[2J." in turnkit("tape", "search", "PLUM").stdout
    fork = turnkit("tape", "fork", "a/b c", "--at", "2").stdout.strip()
    turnkit("tape", "delete", "a/b c", "missing", status=2)
    turnkit("tape", "delete", "a/b c")
    kinds = [entry["kind"] for entry in turnkit.json("tape", "show", fork[-5:])]
    assert kinds == ["turn_started", "message", "fork"]
    assert "a/b c" not in turnkit("tape", "list").stdout


def test_an_export_comes_back_as_history_that_chooses_no_agent(turnkit, model, repo):
    model.play("A plum.")
    turnkit.run("--tape", "one", "Name a fruit.")
    turnkit("tape", "export", "one", "-o", "one.jsonl")
    assert stat.S_IMODE((repo / "one.jsonl").stat().st_mode) == 0o600
    assert "exists" in turnkit("tape", "export", "one", "-o", "app.py", status=2).stderr
    exported = turnkit("tape", "export", "one").stdout
    assert exported == (repo / "one.jsonl").read_text()
    saved = ("\ufeff" + exported.replace("\n", "\r\n\r\n")).encode()
    assert turnkit("tape", "import", "-", "--to", "two", input=saved).stdout == "two\n"
    assert turnkit("tape", "export", "two").stdout.startswith('{"id":1,"kind":"turn_started"')
    refused = turnkit("run", "--tape", "two", "More", env={"PATH": "/nonexistent"}, status=1)
    assert "no agent is ready" in refused.stderr


def test_follow_prints_what_another_process_writes(turnkit, model):
    model.play("One.", "Two.")
    turnkit.run("--tape", "live", "First")
    follower = turnkit.start("tape", "follow", "live", "--json")
    entries = map(json.loads, follower.stdout)
    assert any(entry["kind"] == "turn_ended" for entry in entries)
    turnkit.run("--tape", "live", "Second")
    assert any(entry["payload"].get("text") == "Two." for entry in entries)
    follower.send_signal(signal.SIGINT)
    assert (follower.wait(60), follower.stderr.read()) == (130, b"")


def test_show_takes_the_kinds_that_it_prints(turnkit, model):
    model.play("Hello.")
    turnkit.run("--tape", "t", "Hi")
    shown = turnkit("tape", "show", "t", "--kind", "user", "--kind", "turn_ended").stdout
    assert [line.split()[2] for line in shown.splitlines()] == ["user", "turn_ended"]
