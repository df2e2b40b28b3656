import subprocess

from turnkit.testing import Ask, Read, Shell, Write


def test_a_person_allows_denies_and_answers(turnkit, model, repo):
    model.play(
        Shell("echo 1 >/dev/null; touch again"),
        Shell("touch again"),
        Write("no.py", "".join(f"line {n}\n" for n in range(100))),
        Ask("Which?", "sqlite", "postgres"),
        "**Done** \x1b]0;title\x07 [here](https://example.com)",
    )
    terminal = turnkit.terminal("run", *turnkit.embedded, "Go")
    terminal.type("n typed ahead\r")
    terminal.reply("Allow?", "A")
    terminal.expect("+line 99")
    terminal.reply("Allow?", "n too long")
    terminal.reply("Answer:", "2")
    assert terminal.finish() == 0
    assert (repo / "again").exists()
    assert not (repo / "no.py").exists()
    *_, denied, answered = model.requests[-1].results
    assert "too long" in denied
    assert "postgres" in answered
    assert b"\x1b[1mDone" in terminal.output
    assert b"\x1b]" not in terminal.output


def test_a_prompt_goes_away_when_decided_elsewhere_and_ctrl_c_stops(turnkit, model, repo):
    model.play(Shell("touch first"), Shell("touch second"))
    terminal = turnkit.terminal("run", *turnkit.embedded, "Go")
    terminal.expect("Allow?")
    turnkit("approve", turnkit.json("approvals")[0]["id"], "--by", "ana")
    terminal.expect("Allowed by ana")
    terminal.expect("Allow?")
    terminal.type("\x03")
    assert terminal.finish() == 130
    assert (repo / "first").exists()
    assert not (repo / "second").exists()
    assert b"Traceback" not in terminal.output


def test_a_prompt_times_out(turnkit, model):
    model.play(Shell("touch x"), "Gave up.")
    terminal = turnkit.terminal("run", *turnkit.embedded, "--interaction-timeout", "0.3", "Go")
    terminal.expect("Denied by timeout")
    assert terminal.finish() == 0


def test_parallel_requests_come_one_at_a_time_with_stdin_and_stdout_piped(turnkit, model, repo):
    for name in ("a", "b"):
        (repo.parent / name).write_text(f"content of {name}")
    model.play([Read(repo.parent / "a"), Read(repo.parent / "b")], "**Read.**")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    terminal = turnkit.terminal("run", *turnkit.embedded, "-", **pipes)
    terminal.child.stdin.write(b"Go")
    terminal.child.stdin.close()
    terminal.expect("Allow?")
    assert terminal.output.count(b"needs approval") == 1
    terminal.type("y\r")
    terminal.expect("needs approval")
    terminal.reply("Allow?", "n")
    assert terminal.finish() == 0
    assert terminal.child.stdout.read() == b"**Read.**\n"
    assert model.requests[-1].text.count("content of") == 1
