import pytest

import turnkit as tk
from turnkit.testing import Fail, Use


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
    assert (result.text, events.of(tk.Notice)[0].code) == ("Done.", "compacted")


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
