import asyncio
import json

import pytest

import turnkit as tk
from turnkit.tape.view import MAX_SHOWN_RESULT
from turnkit.testing import Fail, Raw, Say, Use


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def raw_call(arguments, finish="tool_calls"):
    call = {"index": 0, "id": "c", "function": {"name": "add", "arguments": arguments}}
    chunk = {"choices": [{"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": finish}]}
    body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return Raw(body.encode(), headers={"content-type": "text/event-stream"})


@pytest.mark.parametrize("name", ["m", "openai:gpt-5", "anthropic:claude-sonnet-4-5"])
async def test_a_tool_is_used_with_a_system_prompt_that_never_changes(build, model, name):
    class Counting(tk.Hooks):
        asked = 0

        async def instructions(self, ctx):
            self.asked += 1
            return f"Fragment {self.asked}."

    model.play(Use("add", a=2, b=3), Use("add", a=5, b=5), "Ten.")
    kit = build(name, tools=[add], instructions="Be brief.", hooks=Counting())
    assert (await kit.agent.run("Sum.")).text == "Ten."
    assert model.requests[-1].results == ["5", "10"]
    assert all("Be brief.\n\nFragment 1." in request.text for request in model.requests)


async def test_each_kind_of_mistake_goes_back_to_the_model(build, model, events):
    def broken() -> str:
        raise ValueError("no stock")

    cut = raw_call('{"a": 1, "b', "length")
    model.play(cut, raw_call("[1]"), Use("add", a=1), Use("sub", a=1), Use("broken"), "Sorry.")
    await build("m", tools=[add, broken]).agent.run("Sum.", sink=events)

    expected = ["cut off", "not a JSON object", "`b`", "add, broken", "ValueError: no stock"]
    for word, result in zip(expected, model.requests[-1].results, strict=True):
        assert word in result
    assert [c.status for c in events.of(tk.ToolCall) if c.status != "running"] == ["failed"] * 5


async def test_calls_overlap_but_edits_keep_their_order(build, model):
    barrier, order = asyncio.Barrier(2), []

    async def meet() -> str:
        await barrier.wait()
        return "met"

    @tk.tool(kind="edit")
    async def change(path: str, turns: int) -> None:
        for _ in range(turns):
            await asyncio.sleep(0)
        order.append(path)

    edits = [Use("change", path="slow", turns=200), Use("change", path="quick", turns=0)]
    model.play([Use("meet"), *edits, Use("meet")], "Done.")
    await build(tools=[meet, change]).agent.run("Go.", timeout=30)
    assert order == ["slow", "quick"]


async def test_a_huge_result_is_stored_whole_and_read_in_pieces(build, model):
    text = "".join(f"line {n}\n" for n in range(30_000))

    def dump() -> str:
        return text

    def read_on(request):
        call_id = request.results[0].split("call_id='")[1].split("'")[0]
        return Use("read_result", call_id=call_id, offset=100_000)

    model.play(Use("dump"), read_on, "Read.")
    kit = build(tools=[dump])
    result = await kit.agent.run("Go.")

    shown, piece = model.requests[-1].results
    assert len(shown) < MAX_SHOWN_RESULT + 200
    assert piece.startswith(text[100_000:120_000])
    assert (await kit.tapes.read(result.tape, kinds=["result"]))[0].payload["output"] == text


async def test_the_loop_stops_at_its_step_limit(build, model):
    model.play(otherwise=Use("add", a=1, b=1))
    with pytest.raises(tk.StepLimit, match="max_steps"):
        await build(tools=[add], max_steps=3).agent.run("Go.")
    assert len(model.requests) == 3


@pytest.mark.parametrize("stop", ["length", "filter"])
async def test_a_cut_answer_is_never_complete(build, model, stop):
    model.play(Say("Half", stop=stop))
    with pytest.raises(tk.IncompleteAnswer) as raised:
        await build().agent.run("Go.")
    assert raised.value.result.text == "Half"


async def test_a_retried_stream_tells_the_sink_what_to_drop(build, model, events):
    model.play([Say("Wrong"), Fail(500, "Oops.")], "Right.")
    result = await build().agent.run("Go.", sink=events)
    assert (result.text, [retry.discard for retry in events.of(tk.Retrying)]) == ("Right.", [5])


async def test_unnamed_tapes_never_mix_and_turns_on_one_tape_queue(build, model):
    model.play(otherwise=lambda request: f"Re {request.prompt}.")
    kit = build()
    await kit.agent.run("secret")
    await asyncio.gather(*(kit.agent.run(word, tape=tk.DEFAULT_TAPE) for word in "abc"))
    texts = [entry.payload["text"] for entry in await kit.tapes.read("default", kinds=["message"])]
    assert texts == ["a", "Re a.", "b", "Re b.", "c", "Re c."]
    assert "secret" not in model.requests[-1].text


async def test_a_thousand_turns_run_at_once(build, model):
    everyone = asyncio.Barrier(1000)

    async def meet() -> int:
        return await everyone.wait()

    model.play(otherwise=lambda request: request.prompt if request.step else Use("meet"))
    agent = build(tools=[meet]).agent
    results = await asyncio.gather(*(agent.run(str(n)) for n in range(1000)))
    assert [result.text for result in results] == [str(n) for n in range(1000)]


def test_run_sync_continues_a_tape_across_event_loops(model, sqlite_url):
    model.play("One.", "Two.")
    kit = tk.build("m", base_url=model.base_url, store=sqlite_url)
    first = kit.agent.run_sync("First.")
    assert kit.agent.run_sync("Second.", tape=first.tape).text == "Two."
    assert "One." in model.requests[-1].text
    asyncio.run(kit.close())


async def test_closing_runs_on_close_once_and_spares_what_it_was_handed(build, model, sqlite_url):
    closed = []
    async with tk.Tapes(sqlite_url) as tapes:
        kit = build(store=tapes.store, on_close=lambda: closed.append(True))
        model.play("Hi.")
        result = await kit.agent.run("Hello.")
        await kit.close()
        await kit.close()
        assert closed == [True]
        assert await tapes.read(result.tape)


async def test_a_store_that_cannot_be_written_stops_the_turn_before_any_tool(
    build, model, tmp_path
):
    ran = []

    def act() -> None:
        ran.append(True)

    (tmp_path / "file").touch()
    model.play(Use("act"), "Done.")
    with pytest.raises(tk.StoreError):
        await build(tools=[act], store=f"sqlite:///{tmp_path}/file/tapes.db").agent.run("Go.")
    assert ran == []


async def test_a_tool_cannot_cancel_the_caller_or_end_the_program(build, model):
    async def waits() -> str:
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        return await future

    def exits() -> str:
        raise SystemExit(2)

    model.play(Use("waits"), Use("exits"), "Sorry.")
    assert (await build(tools=[waits, exits]).agent.run("Go.")).text == "Sorry."
    cancelled, exited = model.requests[-1].results
    assert "was cancelled" in cancelled
    assert "sys.exit(2)" in exited


def test_a_class_of_hooks_is_not_taken_for_an_instance():
    with pytest.raises(tk.UsageError, match="instance"):
        tk.PluginManager(tk.Hooks)


async def test_nan_does_not_slip_past_a_threshold_for_approval(build, model):
    @tk.tool(approval=lambda amount: amount > 50)
    def pay(amount: float) -> str:
        return "Paid."

    model.play(Use("pay", amount="nan"), Use("pay", amount="5"), "Done.")
    await build(tools=[pay]).agent.run("Pay.")
    assert model.requests[-1].results == ["Argument `amount`: Expected a number.", "Paid."]
