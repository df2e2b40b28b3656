from contextlib import contextmanager

import pytest

import turnkit as tk
from turnkit.testing import Use


@tk.tool(kind="shell", approval=True)
def run(command: str) -> str:
    return f"ran {command}"


def before(function):
    class Plugin(tk.Hooks):
        async def before_call(self, ctx, call):
            return function(call)

    return Plugin()


REWRITE = before(lambda call: {"command": "rm x"})
ALLOW = before(lambda call: tk.Allow())


@pytest.mark.parametrize(
    ("hooks", "policy", "told"),
    [
        ([], None, "needs approval"),
        ([ALLOW], None, "ran ls"),
        ([ALLOW], tk.Policy(deny=["tool(run)"]), "tool(run)"),
        ([REWRITE, ALLOW], None, "ran rm x"),
        ([ALLOW, REWRITE], None, "needs approval"),
        ([REWRITE, ALLOW], tk.Policy(deny=["shell(rm *)"]), "shell(rm *)"),
        ([REWRITE, before(lambda call: tk.Deny(f"Saw {call.command}."))], None, "Saw rm x."),
        ([ALLOW, before(lambda call: 1 / 0)], None, "ZeroDivisionError"),
        ([ALLOW, before(lambda call: True)], None, "no decision"),
        ([before(lambda call: tk.Allow({"nonsense": 1}))], None, "hook raised"),
    ],
)
async def test_hooks_allow_deny_and_rewrite_under_the_policy(build, model, hooks, policy, told):
    model.play(Use("run", command="ls"), "Done.")
    await build(tools=[run], hooks=hooks, policy=policy).agent.run("Go.")
    assert told in model.requests[-1].results[0]


async def test_input_is_rewritten_or_answered_without_the_model(build, model, events):
    class Front(tk.Hooks):
        async def on_input(self, ctx, text):
            return tk.Answer("pong") if text == "ping" else text.upper()

    model.play("Heard.")
    agent = build(hooks=Front()).agent
    assert (await agent.run("ping", sink=events)).text == events.text == "pong"
    await agent.run("hello")
    assert [request.prompt for request in model.requests] == ["HELLO"]


async def test_plugins_add_tools_see_each_stage_and_close_in_reverse(build, model):
    log = []

    class Plugin(tk.Hooks):
        def __init__(self, name):
            self.name = name

        def tools(self):
            return [tk.tool(lambda: self.name, name=self.name)]

        async def after_call(self, ctx, call):
            log.append(f"{self.name} call")

        async def after_step(self, ctx, message):
            log.append(f"{self.name} step")

        async def after_turn(self, ctx, result):
            log.append(f"{self.name} {result.status}")

        async def close(self):
            log.append(f"{self.name} closed")

    model.play(Use("b"), "Done.")
    plugins = tk.PluginManager([Plugin("a"), Plugin("b")])
    async with build(hooks=plugins, on_close=plugins.close) as kit:
        await kit.agent.run("Go.")
    stages = [f"{name} {stage}" for stage in ("step", "call", "step", "completed") for name in "ab"]
    assert log == [*stages, "b closed", "a closed"]


async def test_a_hook_that_raises_after_a_step_fails_the_turn(build, model):
    class Broken(tk.Hooks):
        async def after_step(self, ctx, message):
            raise KeyError("x")

    model.play("Hi.")
    with pytest.raises(tk.HookError) as raised:
        await build(hooks=Broken()).agent.run("Go.")
    assert isinstance(raised.value.__cause__, KeyError)


@pytest.mark.parametrize(
    ("name", "entered", "results"),
    [
        ("around_turn", False, []),
        ("around_turn", True, ["completed"]),
        ("around_call", False, ["interrupted"]),
        ("around_call", True, ["completed"]),
    ],
)
async def test_a_scope_that_raises_loses_no_result(build, model, name, entered, results):
    @contextmanager
    def broken(self, ctx):
        if entered:
            yield
        raise KeyError("x")

    model.play(Use("run", command="ls"), "Done.")
    hooks = type("Broken", (tk.Hooks,), {name: broken})()
    kit = build(tools=[run], hooks=hooks, policy=tk.Policy("full"))

    async def allow(request):
        return tk.Allow()

    with pytest.raises(tk.HookError) as raised:
        await kit.agent.run("Go.", tape="t", interactions=allow)
    assert isinstance(raised.value.__cause__, KeyError)
    entries = await kit.tapes.read("t", kinds=["result"])
    assert [entry.payload["status"] for entry in entries] == results
