import asyncio

import pytest

import turnkit as tk
from tests.contract.rig import Handler
from turnkit.testing import Use


@pytest.fixture
def shop(build, sqlite_url):
    def make(**options):
        @tk.tool(approval=lambda cents, **_: cents > 5000)
        async def refund(ctx: tk.Context, cents: int, note: str = "") -> str:
            make.paid.append(cents)
            return f"paid for {ctx.caller}"

        return build(**{"tools": [refund], "store": sqlite_url} | options).agent

    make.paid = []
    return make


async def test_several_requests_wait_and_each_decision_binds_one_call(shop, model):
    model.play([Use("refund", cents=cents) for cents in (1, 6000, 6000, 7000)], "Done.")
    agent = shop()
    waiting = await agent.run("Go.", interactions=tk.Defer(), caller="acme")
    first, second, third = waiting.pending
    await agent.tapes.decide(first.id, tk.Deny(), by="a")
    await agent.tapes.decide(second.id, tk.Allow(), by="a")
    with pytest.raises(tk.AlreadyDecided):
        await agent.tapes.decide(first.id, tk.Allow(), by="b")
    assert (await shop().resume(waiting.tape)).pending == (third,)

    await agent.tapes.decide(third.id, tk.Allow(), by="a")
    results = await asyncio.gather(shop().resume(waiting.tape), shop().resume(waiting.tape))
    assert [result.text for result in results] == ["Done.", "Done."]
    assert shop.paid == [1, 6000, 7000]
    assert "paid for acme" in model.requests[-1].results[-1]


async def test_an_expired_request_is_denied(shop, model):
    model.play(Use("refund", cents=6000), "Done.")
    waiting = await shop().run("Go.", interactions=tk.Defer(expires_in=0))
    result = await shop().resume(waiting.tape)
    assert (len(result.denied), shop.paid) == (1, [])
    assert "expired" in model.requests[-1].results[0]


async def test_a_live_request_can_be_decided_from_elsewhere(shop, model):
    async def asleep(request):
        await shop().tapes.decide(request.id, tk.Allow(), by="console")
        await asyncio.Event().wait()

    model.play(Use("refund", cents=6000), "Done.")
    await shop().run("Go.", interactions=asleep, timeout=30)
    assert shop.paid == [6000]


async def test_whoever_resumes_can_narrow_the_policy_but_not_widen_it(shop, model):
    model.play(Use("refund", cents=6000), Use("refund", cents=7000))
    waiting = await shop().run("Go.", interactions=tk.Defer())
    lax = shop(policy=tk.Policy(allow=["tool(refund)"]))
    await lax.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")
    waiting = await lax.resume(waiting.tape)
    assert (waiting.status, shop.paid) == ("waiting", [6000])

    model.play("Done.")
    strict = shop(policy=tk.Policy(deny=["tool(refund)"]))
    result = await strict.resume(waiting.tape, interactions=Handler())
    assert (len(result.denied), result.unused_grants, shop.paid) == (1, (), [6000])


async def test_a_turn_is_not_resumed_without_the_hooks_that_guard_it(shop, model):
    model.play(Use("refund", cents=6000))
    waiting = await shop(hooks=tk.Redact("hunter2")).run("Go.", interactions=tk.Defer())
    with pytest.raises(tk.UsageError, match="hooks guard"):
        await shop().resume(waiting.tape, interactions=Handler())


async def test_a_fork_inherits_no_request_grant_or_rule(shop, model):
    model.play(otherwise=lambda request: "Done." if request.step else Use("refund", cents=6000))
    agent = shop()
    await agent.run("Go.", tape="ruled", interactions=Handler(tk.Allow(rule="tool(refund)")))
    waiting = await agent.run("Go.", tape="granted", interactions=tk.Defer())
    await agent.tapes.decide(waiting.pending[0].id, tk.Allow(), by="ops")

    for tape in ("ruled", "granted"):
        fork = await agent.tapes.fork(tape)
        with pytest.raises(tk.NotFound):
            await agent.resume(fork)
        assert len((await agent.run("Again.", tape=fork)).denied) == 1
    assert (await shop().run("Again.", tape="ruled")).denied == ()
    assert shop.paid == [6000, 6000]


@pytest.mark.parametrize(
    ("options", "cause"), [({"store": None}, "store"), ({"hooks": tk.Redact("hunter2")}, "secret")]
)
async def test_what_cannot_be_stored_for_later_is_denied(shop, model, options, cause):
    model.play(Use("refund", cents=6000, note="hunter2"), "Done.")
    result = await shop(**options).run("Go.", interactions=Handler(tk.Defer()))
    assert (result.status, shop.paid) == ("completed", [])
    assert cause in model.requests[-1].results[0]


@pytest.mark.parametrize("reply", [tk.Allow(rule="Bash(x"), tk.Answer("yes"), tk.Allow({"x": 1})])
async def test_a_reply_that_does_not_fit_denies(shop, model, reply):
    model.play(Use("refund", cents=6000), "Done.")
    result = await shop().run("Go.", interactions=Handler(reply))
    assert (len(result.denied), shop.paid) == (1, [])


async def test_a_call_and_a_request_are_on_the_tape_before_anything_acts(build, model, sqlite_url):
    async def last_kind(tape):
        async with tk.Tapes(sqlite_url) as other:
            return (await other.read(tape))[-1].kind

    @tk.tool(approval=True)
    async def act(ctx: tk.Context) -> str:
        return await last_kind(ctx.tape)

    async def approve(request):
        return tk.Allow() if await last_kind(request.tape) == "request" else tk.Deny()

    model.play(Use("act"), "Done.")
    result = await build(tools=[act], store=sqlite_url).agent.run("Go.", interactions=approve)
    assert (model.requests[-1].results, await last_kind(result.tape)) == (["call"], "turn_ended")
