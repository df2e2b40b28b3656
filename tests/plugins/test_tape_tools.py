"""Searching the tape, and handing off."""

import pytest

import turnkit as tk
from turnkit.plugins.tapes import EXCERPT, TapeTools
from turnkit.testing import Use

HISTORY = {
    "mine": ("ann", "parcel one"),
    "earlier": ("ann", "parcel two"),
    "theirs": ("bob", "parcel three"),
    "local": (None, "parcel four"),
    "other local": (None, "parcel five"),
}


@pytest.mark.parametrize(
    ("scope", "tape", "caller", "shown"),
    [
        ("tape", "mine", "ann", {"one"}),
        ("tape", "mine", "bob", set()),
        ("caller", "mine", "ann", {"one", "two"}),
        ("caller", "local", None, {"four"}),
        ("all", "mine", "ann", {"one", "two", "three", "four", "five"}),
    ],
)
async def test_a_search_shows_only_its_scope(build, model, scope, tape, caller, shown):
    agent = build(hooks=TapeTools(scope=scope)).agent
    model.play(otherwise="Noted.")
    for name, (owner, prompt) in HISTORY.items():
        await agent.run(prompt, tape=name, caller=owner)
    model.play(Use("search_tape", query="parcel"), "Done.")
    await agent.run("Look.", tape=tape, caller=caller)
    [found] = model.requests[-1].results
    assert {text.split()[1] for _, text in HISTORY.values() if text in found} == shown


async def test_a_search_finds_what_a_fork_inherits_and_never_itself(build, model, sqlite_url):
    kit = build(hooks=TapeTools(), store=sqlite_url)
    model.play("Noted.")
    first = await kit.agent.run("hay " * EXCERPT + "Needle" + " hay" * EXCERPT)
    model.play(Use("search_tape", query="needle"), Use("search_tape", query="needle"), "Done.")
    await kit.agent.run("Look.", tape=await kit.tapes.fork(first.tape))
    once, again = model.requests[-1].results
    assert once == again
    assert once.count("Needle") == 1
    assert len(once) < EXCERPT + 200


def bulky() -> str:
    """Return much."""
    return "bulky output"


@pytest.mark.parametrize("name", ["openai:gpt-5", "anthropic:claude-sonnet-4-5"])
async def test_a_handoff_restarts_the_context_once_its_step_is_over(build, model, name):
    step = [Use("bulky"), Use("handoff", summary="Half is done."), Use("bulky")]
    model.play(otherwise=lambda request: "Done." if "Half is done." in request.text else step)
    kit = build(name, hooks=TapeTools(), tools=[bulky])
    result = await kit.agent.run("The task.")
    assert result.text == "Done."
    assert "The task." in model.requests[-1].text
    assert "bulky output" not in model.requests[-1].text
    kinds = [entry.kind for entry in await kit.tapes.read(result.tape, kinds=["result", "anchor"])]
    assert kinds == ["result", "result", "result", "anchor"]


async def test_a_handoff_waits_for_a_deferred_call_of_its_step(build, model, sqlite_url):
    step = [Use("handoff", summary="Half is done."), Use("bulky")]
    model.play(otherwise=lambda request: "Done." if "Half is done." in request.text else step)
    options = {"tools": [tk.tool(bulky, approval=True)], "store": sqlite_url}
    waiting = await build(hooks=TapeTools(), **options).agent.run("Go.", interactions=tk.Defer())

    kit = build(hooks=TapeTools(), **options)
    await kit.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    assert (await kit.agent.resume(waiting.tape)).text == "Done."
    *_, result, anchor = await kit.tapes.read(waiting.tape, kinds=["result", "anchor"])
    assert (result.payload["output"], anchor.payload["summary"]) == (bulky(), "Half is done.")


async def test_a_denied_handoff_changes_nothing(build, model):
    model.play(Use("handoff", summary="Half is done."), "Done.")
    kit = build(hooks=TapeTools(), policy=tk.Policy(deny=["tool(handoff)"]))
    result = await kit.agent.run("Go.")
    assert result.denied
    assert await kit.tapes.read(result.tape, kinds=["anchor"]) == []
