"""Steering, typed output, tools, hooks and delegation work the same on every agent."""

import asyncio
import io
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image

import turnkit as tk
from tests.contract.rig import FULL, Handler, processes_with, until
from turnkit.testing import USAGE, Fail, Hang, Output, Say, Shell, Use


@dataclass
class Report:
    title: str
    count: int


async def test_a_stream_is_steered_and_interrupted_and_its_conversation_goes_on(rig):
    agent = rig.agent(policy=FULL)
    rig.model.play(Say("A long answer.", chunk=2, pace=0.05), Shell("touch up; sleep 900"))
    async with agent.stream("The word is walrus.") as turn:
        async for event in turn:
            if isinstance(event, tk.TextDelta) and not rig.seen(tk.TextDelta):
                await turn.steer("Mind the marmot.")
            rig.events.append(event)
            if isinstance(event, tk.ToolCall) and event.status == "running":
                await until(lambda: (rig.repo / "up").exists())
                await turn.interrupt()
        result = await turn.result()

    assert result.status == "interrupted"
    assert "Mind the marmot." in rig.model.requests[-1].text
    assert [call.status for call in rig.finals()] == ["interrupted"]
    assert rig.processes() == []

    rig.model.play("Still here.", [Say("Half"), Hang()])
    assert (await agent.run("And?", tape=result.tape, sink=rig.sink)).text == "Still here."
    assert "walrus" in rig.model.requests[-1].text
    assert "briefing" not in rig.notices()

    async with agent.stream("More.", tape=result.tape) as turn:
        async for event in turn:
            if isinstance(event, tk.TextDelta):
                break
    assert rig.processes() == []
    with pytest.raises(tk.TurnCancelled):
        await turn.result()


async def test_output_is_validated_asked_for_again_and_then_given_up_on(rig):
    agent = rig.agent(policy=FULL)
    interim = [Say('{"title": "interim", "count": 0}'), Shell("true")]
    rig.model.play(
        interim, Output({"title": "t"}), Output({"title": "t", "count": 3}), otherwise="."
    )
    result = await agent.run("Report.", output=Report)
    assert result.output == Report("t", 3)
    assert (await agent.resume(result.tape, output=Report)).output == Report("t", 3)

    rig.model.play(otherwise="I would rather not.")
    with pytest.raises(tk.InvalidOutput):
        await agent.run("Again.", tape=result.tape, output=Report)


async def test_tools_servers_instructions_hooks_and_images_reach_the_model(rig):
    def add(ctx: tk.Context[int], a: int, b: int) -> int:
        """Add two integers."""
        return a + b + ctx.deps

    class Watch(tk.Hooks):
        async def instructions(self, ctx):
            return "Hum quietly."

        async def before_call(self, ctx, call):
            return tk.Deny("No shells.") if call.kind == "shell" else None

        async def after_call(self, ctx, call):
            after.append((call.name, call.status))

    after, picture = [], io.BytesIO()
    Image.new("RGB", (8, 8), "teal").save(picture, "PNG")
    server = {"command": sys.executable, "args": [Path(__file__).parents[1] / "mcp_server.py"]}
    agent = rig.agent(
        tools=[add], mcp_servers={"box": server}, instructions="Speak softly.", hooks=[Watch()]
    )
    calls = [Use("add", a=2, b="x"), Use("add", a=2, b=3), Use("echo", text="ping"), Shell("ls")]
    rig.model.play(*calls, "Done.")
    handler = Handler()
    await agent.run(["Go.", tk.Image(picture.getvalue())], deps=7000, interactions=handler)

    first, last = rig.model.requests[0], rig.model.requests[-1]
    assert ("Speak softly." in first.text, "Hum quietly." in first.text) == (True, True)
    assert first.images == 1
    assert ("7005" in last.results[-3], "ping" in last.results[-2]) == (True, True)
    assert [request.tool_name for request in handler.requests] == ["mcp__box__echo"]
    assert after[-3:-1] == [("add", "completed"), ("mcp__box__echo", "completed")]
    assert after[-1][1] == "denied"


async def test_secrets_stay_off_the_tape_and_out_of_events(rig):
    secret, key = "swordfish-1234", rig.env["OPENAI_API_KEY"]
    (rig.repo / "vault").write_text(f"{secret} {key}")
    rig.model.play(Shell("cat vault"), Say(f"It is {secret}, so {key}. sword", chunk=3))
    agent = rig.agent(hooks=[tk.Redact(secret)])
    result = await agent.run(f"Is it {secret}?", sink=rig.sink)

    assert result.text == "It is [redacted], so [redacted]. sword"
    assert "".join(delta.text for delta in rig.seen(tk.TextDelta)) == result.text
    stored = b"".join([line async for line in agent.tapes.export(result.tape)]).decode()
    for text in (stored, tk.to_json(rig.events)):
        assert secret not in text
        assert key not in text


async def test_a_budget_stops_the_calls_past_it(rig):
    rig.model.play(otherwise=Shell("echo x >> log"))
    with pytest.raises(tk.BudgetExceeded) as raised:
        await rig.agent(policy=FULL).run("Go.", budget=tk.Budget(tool_calls=2))
    assert (rig.lines("log"), raised.value.result.status) == (["x", "x"], "failed")
    assert rig.processes() == []


async def test_a_delegate_borrows_the_slot_obeys_its_parent_and_can_wait(rig):
    def team():
        runtime = rig.runtime(concurrency_limit=1)
        helper = rig.agent("claude", runtime=runtime).as_tool("helper", "Does the work.")
        return rig.agent(runtime=runtime, tools=[helper], policy=tk.Policy(deny=["shell(rm *)"]))

    rig.model.play(Use("helper", prompt="Tidy."), Shell("rm app.py"), Shell("echo x >> log"))
    lead = team()
    waiting = await lead.run("Go.", interactions=tk.Defer(), sink=rig.sink)
    [request] = waiting.pending
    assert (request.call.command, rig.processes()) == ("echo x >> log", [])
    assert request.tape.startswith(waiting.tape)

    await lead.tapes.decide(request.id, tk.Allow(), by="ops")
    rig.model.play("Tidied up.", "All done.")
    result = await team().resume(waiting.tape, sink=rig.sink)

    assert (result.text, rig.lines("log"), rig.lines("app.py")) == (
        "All done.",
        ["x"],
        ["ANSWER = 41"],
    )
    assert "Tidied up." in rig.model.requests[-1].text
    [delegate], shells = rig.finals("delegate"), rig.finals("shell")
    assert [(s.status, s.parent) for s in shells] == [
        ("denied", delegate.id),
        ("completed", delegate.id),
    ]
    assert result.usage.total_tokens >= 4 * USAGE.total_tokens


async def test_the_next_agent_takes_over_when_one_is_out_of_quota(rig):
    def reply(_):
        return "Finished." if rig.notices().count("fallback") == 2 else Fail.quota()

    first = "codex" if rig.provider == "claude" else "claude"
    runtime = rig.runtime()
    missing = rig.agent("codex", runtime=runtime, executable="no-such-cli", policy=FULL)
    agents = [rig.agent(name, runtime=runtime, policy=FULL) for name in (first, rig.provider)]
    rig.model.play(Shell("echo built-it >> log"), otherwise=reply)
    result = await tk.Fallback(missing, *agents).run("Build.", sink=rig.sink)

    assert (result.text, rig.lines("log")) == ("Finished.", ["built-it"])
    assert "built-it" in rig.model.requests[-1].text


async def test_a_process_is_prewarmed_kept_for_its_tape_and_gives_way(cli):
    def pids():
        return set(processes_with(f"HOME={cli.home}"))

    agent = cli.agent(runtime=cli.runtime(concurrency_limit=1))
    await agent.prewarm()
    warm = min(pids())
    assert cli.model.requests == []

    cli.model.play(otherwise=lambda request: request.prompt.strip().upper())
    first = await agent.run("one")
    second = await agent.run("two", tape=first.tape, sink=cli.sink)
    assert warm in pids()
    assert (first.text, second.text, second.handle) == ("ONE", "TWO", first.handle)
    assert "".join(delta.text for delta in cli.seen(tk.TextDelta)) == "TWO"

    other = await asyncio.wait_for(agent.run("three"), 60)
    assert other.text == "THREE"
    assert warm not in pids()
    assert "TWO" not in cli.model.requests[-1].text
