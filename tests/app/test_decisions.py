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
    turnkit("answer", result["pending"][0]["id"], "2")
    turnkit("resume", result["tape"][-8:])
    assert "postgres" in model.requests[-1].results[-1]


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
        assert turnkit("approve", request.id).stdout.endswith("turnkit resume root\n")
        assert "agent.resume('root')" in turnkit("resume", request.tape, status=2).stderr
        assert (await lead.agent.resume("root")).text == "Done."
    assert model.requests[2].results[0] == "paid"
