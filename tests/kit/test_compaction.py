import json

import pytest

import turnkit as tk
from turnkit.testing import Fail, Raw, Use


def page(n: int) -> str:
    return f"page-{n} " + "word " * 400


def summarizing(request):
    return "Summarize it" in request.text


async def test_a_crowded_context_restarts_from_a_summary_and_nothing_is_deleted(build, model):
    class Watch(tk.Hooks):
        async def after_compaction(self, ctx, summary):
            summaries.append(summary)

    def reply(request):
        if summarizing(request):
            return "Pages were read."
        n = next(numbers)
        return [Use("page", n=n), Use("page", n=-n)] if n < 12 else "Done."

    summaries, numbers = [], iter(range(1, 99))
    model.play(otherwise=reply, usage=tk.Usage())  # The server refuses a call with no result.
    kit = build(tools=[page], context_window=6_000, hooks=Watch())
    result = await kit.agent.run("Read the marmot book.")

    last = model.requests[-1].text
    assert result.text == "Done."
    assert ("Pages were read." in last, "Read the marmot book." in last) == (True, True)
    assert ("page-1 " in last, "page-11 " in last) == (False, True)
    assert max(len(request.text) for request in model.requests) < 6_000 * 4
    assert len(await kit.tapes.read(result.tape, kinds=["anchor"])) == len(summaries) > 0
    assert len(await kit.tapes.read(result.tape, kinds=["result"])) == 22

    model.play("Again.")
    await build(store=kit.store, tools=[page]).agent.run("More.", tape=result.tape)
    assert model.requests[-1].text.startswith(last)


async def test_an_overflow_compacts_even_when_the_summary_overflows_too(build, model, events):
    def reply(request):
        too_large = summarizing(request) or "page-1 " in "".join(request.results)
        return Fail.context_overflow() if too_large else "Done."

    model.play(Use("page", n=1), otherwise=reply)
    result = await build(tools=[page]).agent.run("Read.", sink=events)
    assert (result.text, events.of(tk.Notice)[0].code) == ("Done.", "compaction")


async def test_a_prompt_that_cannot_fit_is_an_error_and_is_not_cut(build, model):
    model.play(otherwise=Fail.context_overflow())
    with pytest.raises(tk.ContextOverflow):
        await build().agent.run("A very long prompt.")
    assert len(model.requests) == 1


async def test_a_hand_off_restarts_the_context(build, model):
    model.play(otherwise="Fine.")
    kit = build()
    await kit.agent.run("The word is walrus.", tape="t")
    await kit.tapes.handoff("t", "We spoke of animals.")
    await kit.agent.run("Go on.", tape="t")
    assert "walrus" not in model.requests[-1].text
    assert "We spoke of animals." in model.requests[-1].text


@pytest.mark.parametrize("room", [10**6, 9_000])
async def test_what_was_said_first_survives_many_compactions(build, model, room):
    def reply(request):
        if not summarizing(request):
            return "fine " * 100
        if len(request.text) > room:
            return Fail.context_overflow()
        asked.append(request.text)
        return "The word is walrus." if "walrus" in request.text else "Small talk."

    asked = []
    model.play(otherwise=reply, usage=tk.Usage())
    agent = build(context_window=4_000).agent
    for prompt in ["The word is walrus.", *(f"{n} " + "word " * 100 for n in range(35))]:
        await agent.run(prompt, tape="t")
    assert len(asked) > 2
    assert "walrus" in model.requests[-1].text
    assert any("left out" in text for text in asked) == (room == 9_000)


async def test_a_call_id_is_not_used_again_after_a_compaction(build, model):
    call = {"id": "call_0", "function": {"name": "page", "arguments": '{"n": 1}'}}
    step = Raw(json.dumps({"choices": [{"message": {"tool_calls": [call]}}]}))
    steps = iter([step, step, step, "Done."])
    model.play(otherwise=lambda r: "Read." if summarizing(r) else next(steps), usage=tk.Usage())
    kit = build("m", tools=[page], context_window=500)
    tape = (await kit.agent.run("Read.")).tape
    assert await kit.tapes.read(tape, kinds=["anchor"])
    assert len({e.payload["call_id"] for e in await kit.tapes.read(tape, kinds=["result"])}) == 3


async def test_a_cut_result_that_a_compaction_kept_can_be_read_on_later(build, model):
    def book() -> str:
        return "word " * 10_000 + "The end."

    model.play("word " * 90_000)
    kit = build(tools=[book], context_window=150_000)
    await kit.agent.run("Talk.", tape="t")
    model.play(Use("book"), "A talk.", "Done.", usage=tk.Usage(115_000))
    await kit.agent.run("Read.", tape="t")
    assert await kit.tapes.read("t", kinds=["anchor"])

    [result] = await kit.tapes.read("t", kinds=["result"])
    model.play(Use("read_result", call_id=result.payload["call_id"], offset=50_000), "Done.")
    await build(store=kit.store, context_window=150_000).agent.run("More.", tape="t")
    assert model.requests[-1].results[-1] == "The end."
