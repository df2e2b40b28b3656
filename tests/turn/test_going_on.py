import pytest

import turnkit as tk
from turnkit.testing import Hang, Say, Use


async def test_a_cursor_within_a_message_repeats_no_text(build, model):
    model.play([Say("Half a thought"), Hang()])
    turn = await build().agent.start("Think.")
    async for event in turn.events():
        if isinstance(event, tk.TextDelta):
            break
    text, cursor = event.text, turn.cursor
    await turn.interrupt()
    async for event in turn.events(after=cursor):
        text += event.text if isinstance(event, tk.TextDelta) else ""
    assert text == (await turn.result()).text


async def test_a_repeat_of_a_failed_call_has_its_key_and_that_of_a_completed_one_does_not(
    build, model
):
    keys = []

    async def pay(ctx: tk.Context) -> str:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise TimeoutError
        return "Paid."

    model.play(Use("pay"), Use("pay"), Use("pay"), "Done.")
    await build(tools=[pay]).agent.run("Pay.")
    assert keys[0] == keys[1] != keys[2]


async def test_a_steward_leaves_a_turn_that_began_at_another_address(build, model, sqlite_url):
    @tk.tool(approval=True)
    def pay() -> str:
        return "Paid."

    def agent(base_url):
        return build(tools=[pay], store=sqlite_url, base_url=base_url).agent

    model.play(Use("pay"), Use("pay"), "Done.")
    here = agent(model.base_url)
    elsewhere = agent(model.base_url.replace("127.0.0.1", "localhost"))
    for each in (elsewhere, here):
        waiting = await each.run("Pay.", interactions=tk.Defer())
        await each.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    async with tk.Steward(here):
        async for entry in here.tapes.follow(waiting.tape):
            if entry.kind == "turn_ended" and entry.payload["result"]["status"] == "completed":
                break
    assert len(model.requests) == 3


async def test_a_steward_lets_a_turn_in_memory_wait(build, model):
    @tk.tool(approval=True)
    def pay() -> str:
        return "Paid."

    model.play(Use("pay"))
    agent = build(tools=[pay]).agent
    with pytest.raises(tk.UsageError, match="deferring needs a store"):
        await agent.run("Pay.", interactions=tk.Defer())
    async with tk.Steward(agent):
        assert (await agent.run("Pay.", interactions=tk.Defer())).status == "waiting"
