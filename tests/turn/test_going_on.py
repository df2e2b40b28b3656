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
