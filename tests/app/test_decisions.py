import os

import pytest

import turnkit as tk
from turnkit.testing import Ask, Shell, Use


def test_a_deferred_turn_is_decided_and_resumed_under_its_own_policy(turnkit, model, repo):
    turnkit.env["TURNKIT_STORE"] = str(repo.parent / "bare.db")
    model.play([Shell("touch yes\ntouch also"), Shell("touch no")], Shell("rm app.py"), "Done.")
    waiting = turnkit.run("--defer", "--tape", "job", "--deny", "shell(rm *)", "Go", status=3)
    assert "turnkit resume job" in waiting.stderr
    assert "turnkit cancel job" in turnkit("run", "--tape", "job", "More", status=2).stderr
    [first] = turnkit.json("approvals")
    assert "│ touch yes\n│ touch also" in turnkit("approvals").stdout
    assert "turnkit resume job" in turnkit("approve", first["id"][-6:], "--by", "ana").stdout
    assert "by ana" in turnkit("deny", first["id"], status=2).stderr
    second = turnkit.json("resume", "job", status=3)[-1]["result"]["pending"][0]
    turnkit("deny", second["id"], "--reason", "Not that.")
    assert turnkit("resume", "job", cwd=repo.parent).stdout == "Done.\n"
    assert {path.name for path in repo.iterdir()} == {".git", "app.py", "yes", "also"}
    assert "Not that." in model.requests[-1].text
    [ended] = turnkit.json("resume", "job")
    assert (ended["type"], ended["result"]["text"]) == ("turn_ended", "Done.")
    assert (repo.parent / "bare.db").exists()


def test_a_question_is_answered_by_its_options_number(turnkit, model):
    model.play(Ask("Which?", "sqlite", "postgres"), "Fine.")
    result = turnkit.json("run", *turnkit.embedded, "--defer", "Go", status=3)[-1]["result"]
    assert "turnkit answer " in turnkit("approve", result["pending"][0]["id"], status=2).stderr
    turnkit("answer", result["pending"][0]["id"], "2")
    turnkit("resume", result["tape"][-8:])
    assert "postgres" in model.requests[-1].results[-1]


@pytest.mark.parametrize("provider", ["embedded", "claude"])
def test_a_decided_turn_is_listed_until_resumed_even_in_a_moved_folder(
    turnkit, model, repo, provider
):
    own = f'model = "scripted"\nbase_url = "{model.base_url}"' if provider == "embedded" else ""
    (config := repo.parent / "config.toml").write_text(
        f'[agents.a]\nprovider = "{provider}"\n{own}'
    )
    turnkit.env["TURNKIT_CONFIG"] = str(config)
    (old := repo / "old").mkdir()
    model.play(otherwise=lambda _: "Done." if any(repo.glob("*/x")) else Shell("touch x"))
    turnkit("run", "-a", "a", "-C", old, "--defer", "--tape", "job", "Go", status=3)
    assert "decided" not in turnkit("approvals").stderr
    turnkit("approve", turnkit.json("approvals")[0]["id"])
    listed = "1 turn decided, but not yet resumed:\n  turnkit resume job\n"
    as_json = turnkit("approvals", "--json")
    assert (turnkit("approvals").stderr, as_json.stderr, as_json.stdout) == (listed, listed, "")
    if provider == "claude":
        assert "not found" in turnkit("resume", "job", env={"PATH": "/nowhere"}, status=1).stderr
    new = old.rename(repo / "new")
    refusal = turnkit("resume", "job", status=2).stderr
    assert refusal == f"turnkit: the tape's folder, {old}, is gone: say where it is with -C DIR\n"
    assert turnkit("resume", "job", "-C", new).stdout == "Done.\n"
    assert os.listdir(new) == ["x"]
    assert turnkit("approvals").stderr == "Nothing waits.\n"


def test_cancel_frees_a_waiting_tape(turnkit, model):
    model.play(Shell("touch x"), "Next.")
    turnkit.run("--defer", "--tape", "job", "Go", status=3)
    turnkit("cancel", "job")
    assert turnkit.json("approvals") == []
    assert turnkit("run", "--tape", "job", "More").stdout == "Next.\n"


async def test_a_delegates_request_belongs_to_its_root_whose_program_resumes_it(turnkit, model):
    @tk.tool(approval=True)
    def refund() -> str:
        """Pay back."""
        return "paid"

    store = turnkit.env["TURNKIT_STORE"] = f"sqlite:///{turnkit.home}/shared.db"
    model.play(Use("clerk", prompt="Refund."), Use("refund"), "Paid.", "Done.")
    options = {"base_url": model.base_url, "store": store}
    async with (
        tk.build("scripted", tools=[refund], **options) as clerk,
        tk.build("scripted", tools=[clerk.agent.as_tool("clerk", "Ask.")], **options) as lead,
    ):
        [request] = (await lead.agent.run("Go", tape="root", interactions=tk.Defer())).pending
        assert "tape root ·" in turnkit("approvals", "--tape", "root").stdout
        assert "decided" not in turnkit("approvals").stderr
        assert turnkit("approve", request.id).stdout.endswith("turnkit resume root\n")
        assert turnkit("approvals").stderr.endswith("resumed:\n  turnkit resume root\n")
        assert "waits on the tool 'clerk'" in turnkit("resume", request.tape, status=2).stderr
        assert (await lead.agent.resume("root")).text == "Done."
    assert model.requests[2].results[0] == "paid"
