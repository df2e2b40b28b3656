import signal
import stat

from tests.contract.rig import processes_with
from turnkit.testing import Hang, Shell


def chat(turnkit, *words):
    turnkit.env["PROMPT_TOOLKIT_NO_CPR"] = "1"  # Nothing here answers as a terminal would.
    return turnkit.terminal("chat", *words)


def say(terminal, line):
    terminal.reply("/help", line)


def test_a_conversation_survives_approvals_ctrl_c_and_slips(turnkit, model, repo):
    model.play(Shell("touch made"), "Made.", Hang(), Shell("touch free"), "Free.", "Again.", "New.")
    terminal = chat(turnkit, *turnkit.embedded)
    say(terminal, "one\x1b\rtwo\\\rthree")
    terminal.reply("Allow?", "y")
    say(terminal, "/etc/hosts is slow")
    turnkit.until(lambda: len(model.requests) == 3)
    terminal.type("\x03")
    terminal.expect("interrupted")
    say(terminal, "/mod full")
    terminal.expect("try '/mode'")
    say(terminal, "/mode full")
    say(terminal, "dropped\x03Go on")
    terminal.expect("Free.")
    terminal.expect("/help")
    terminal.type("\x1b[A")
    terminal.reply("Go on", "")
    say(terminal, "/new")
    say(terminal, "Fresh")
    terminal.expect("New.")
    terminal.expect("/help")
    terminal.type("\x04")
    terminal.expect("Continue: turnkit chat --tape")
    assert terminal.finish() == 0
    assert {"made", "free"} < {path.name for path in repo.iterdir()}
    assert model.requests[0].prompt == "one\ntwo\nthree"
    assert (model.requests[-2].prompt, "Made." in model.requests[-2].text) == ("Go on", True)
    assert "Made." not in model.requests[-1].text
    history = turnkit.home / ".local/share/turnkit/chat_history"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600


def test_a_cli_stays_warm_and_another_agent_takes_its_tape_over(turnkit, model):
    model.play("Noted.", "Still here.", "A plum.")
    terminal = chat(turnkit, "-a", "claude")
    say(terminal, "Remember plum.")
    terminal.expect("completed")
    warm = set(processes_with(f"CLAUDE_CONFIG_DIR={turnkit.home}/.claude")) - {terminal.child.pid}
    say(terminal, "And?")
    terminal.expect("completed")
    assert warm & set(processes_with(f"HOME={turnkit.home}"))
    say(terminal, "/agent codex")
    say(terminal, "Which fruit?")
    terminal.expect("codex · completed")
    assert "Remember plum." in model.requests[-1].text
    terminal.expect("/help")
    terminal.child.send_signal(signal.SIGTERM)
    assert (terminal.finish(), turnkit.processes()) == (143, [])


def test_a_waiting_turn_is_resumed_in_the_chat(turnkit, model, repo):
    model.play(Shell("touch late"), "Done.")
    turnkit.run("--defer", "Go", status=3)
    assert "needs a terminal" in turnkit("chat", status=2).stderr
    terminal = chat(turnkit, "--continue")
    say(terminal, "More")
    terminal.expect("last turn waits")
    say(terminal, "/resume")
    terminal.reply("Allow?", "y")
    say(terminal, "/quit")
    assert terminal.finish() == 0
    assert (repo / "late").exists()
