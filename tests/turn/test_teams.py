"""Budgets, delegates and fallbacks."""

import asyncio

import pytest

import turnkit as tk
from turnkit.testing import USAGE, Hang, Say, Use
from turnkit.turn.delegate import MAX_DEPTH


def ping() -> str:
    return "pong"


async def test_a_named_budget_is_shared_and_rebuilt_after_a_restart(build, model, sqlite_url):
    model.play(otherwise="Hi.")
    budget = tk.Budget(tokens=2 * USAGE.total_tokens, name="team/a")
    for _ in range(2):
        await build(store=sqlite_url).agent.run("Go.", budget=budget)
    agent = build(store=sqlite_url).agent
    with pytest.raises(tk.BudgetExceeded, match="team/a") as raised:
        await agent.run("Go.", budget=budget)
    assert (raised.value.delivered, len(model.requests)) == (False, 2)
    await agent.run("Go.", budget=tk.Budget(tokens=USAGE.total_tokens, name="team"))


async def test_cost_comes_from_published_prices(build, model):
    model.play(otherwise=Use("ping"), usage=tk.Usage(10_000, 1_000))
    with pytest.raises(tk.BudgetExceeded, match="dollars") as raised:
        await build("openai:gpt-4o", tools=[ping]).agent.run("Go.", budget=tk.Budget(cost=0.05))
    assert raised.value.result.usage.cost == pytest.approx(2 * (0.025 + 0.01))


@pytest.mark.parametrize("budget", [tk.Budget(tokens=500), tk.Budget(tool_calls=3)])
async def test_a_budget_covers_what_is_delegated(build, model, budget):
    model.play(Use("helper", prompt="Spin."), otherwise=Use("ping"))
    helper = build(tools=[ping]).agent.as_tool("helper", "Helps.")
    with pytest.raises(tk.BudgetExceeded) as raised:
        await build(tools=[helper]).agent.run("Go.", budget=budget)
    assert raised.value.result.usage.total_tokens == len(model.requests) * USAGE.total_tokens
    assert len(model.requests) <= 5


async def test_a_delegate_keeps_its_callers_secrets_and_resumes_only_under_it(
    build, model, sqlite_url
):
    model.play(Use("helper", prompt="Go."), [Say("It is hunter2."), Use("ping")])
    helper = build(tools=[tk.tool(ping, approval=True)], store=sqlite_url).agent
    lead = build(
        tools=[helper.as_tool("helper", "Helps.")], hooks=tk.Redact("hunter2"), store=sqlite_url
    )
    [request] = (await lead.agent.run("Go.", interactions=tk.Defer())).pending
    assert await lead.tapes.search("hunter2") == []
    await lead.tapes.decide(request.id, tk.Allow(), by="ops")
    with pytest.raises(tk.UsageError, match="delegate's turn"):
        await helper.resume(request.tape)


async def test_delegation_is_bounded_in_depth(build, model):
    model.play(otherwise=lambda r: r.results[0] if r.step else Use("helper", prompt="Deeper."))
    agent = build().agent
    for _ in range(MAX_DEPTH + 2):
        agent = build(tools=[agent.as_tool("helper", "Helps.")]).agent
    assert "deep" in (await agent.run("Go.")).text
    assert len(await agent.tapes.list()) == MAX_DEPTH + 1


async def test_cancelling_reaches_a_running_or_waiting_delegate(build, model, sqlite_url):
    helper = build(tools=[tk.tool(ping, approval=True)]).agent.as_tool("helper", "Helps.")
    lead = build(tools=[helper], store=sqlite_url).agent
    model.play(Use("helper", prompt="Wait."), Hang(), Use("helper", prompt="Ask."), Use("ping"))
    running = asyncio.create_task(lead.run("Go."))
    await model.requested(2)
    running.cancel()
    await asyncio.wait([running])
    waiting = await lead.run("Go.", interactions=tk.Defer())
    await (await lead.attach(waiting.turn_id)).cancel()

    tapes = await lead.tapes.list()
    endings = [(await lead.tapes.read(tape.name))[-1].payload["result"] for tape in tapes]
    assert [ending["status"] for ending in endings] == ["cancelled"] * 4
    assert await lead.tapes.pending() == []


async def test_the_agents_of_a_fallback_must_share_a_store(build, sqlite_url):
    with pytest.raises(tk.UsageError, match="same store"):
        tk.Fallback(build().agent, build(store=sqlite_url).agent)
