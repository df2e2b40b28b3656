"""MCP tools, delegation, typed output and the policy, at their usual size and at ten times that.

A figure is CPU seconds, under the key `"<case> <scale>"`.
"""

import os
from collections.abc import Awaitable, Callable

import pydantic

from benchmarks import job
from benchmarks.job import STEPS, Clock, expect
from benchmarks.loops import tools
from benchmarks.loops.measures import opened, turn

TURNS = {1: 5, 10: 1}
"""For each scale, the turns that a mean is taken over."""
FINDINGS, DELEGATES, LINES = 20, 3, 200


class Finding(pydantic.BaseModel):
    line: int
    text: str
    labels: list[str]


class Report(pydantic.BaseModel):
    findings: list[Finding]


async def _means(case: str, run: Callable[[int], Awaitable[Clock]]) -> dict[str, float]:
    await run(1)  # It loads the code.
    return {
        f"{case} {scale}": sum([(await run(scale)).cpu for _ in range(turns)]) / turns
        for scale, turns in TURNS.items()
    }


async def turns(name: str) -> dict[str, float]:
    async def call(scale: int) -> Clock:
        return await turn(loop, f"call {STEPS * scale}", job.answer(2 * STEPS * scale - 1))

    async def delegate(scale: int) -> Clock:
        tools.ran.clear()
        count = DELEGATES * scale
        with Clock() as clock:
            final = await loop.run(f"delegate {count}", id)
        expect(
            "the answer and the calls", (final, len(tools.ran)), (job.answer(2 * count + 1), count)
        )
        return clock

    async def fill(scale: int) -> Clock:
        with Clock() as clock:
            report = await loop.run(f"fill {FINDINGS * scale}", id)
        expect("the report", report, Report(**job.findings(FINDINGS * scale)))
        return clock

    async with opened(name, [tools.dump], mcp=True) as loop:
        figures = await _means("mcp", call)
    async with opened(name) as helper, opened(name, [helper.as_tool()]) as loop:
        figures |= await _means("delegate", delegate)
    async with opened(name, output=Report) as loop:
        return figures | await _means("output", fill)


async def policy() -> dict[str, float]:
    """No two lines are the same, so that none is judged from memory."""
    import turnkit as tk

    def judge(commands: int, rules: int) -> float:
        allow = [*(f"shell(task{n} *)" for n in range(rules - 2)), "shell(pytest *)"]
        policy = tk.Policy("edit", allow=allow, deny=["shell(git push *)"])
        calls = []
        for n in range(LINES):
            steps = [f"pytest -q tests/test_{n}_{m}.py > {rules}.log" for m in range(commands - 1)]
            last = f"git push origin fix-{n}" if n % 2 else f"grep -c 'case {n}' notes.txt"
            calls.append(tk.Call("", "shell", "shell", command=" && ".join([*steps, last])))
        with Clock() as clock:
            verdicts = [policy.judge(call, os.getcwd()).action for call in calls]
        expect("verdicts", verdicts, ["allow", "deny"] * (LINES // 2))
        return clock.cpu / LINES

    judge(2, 2)
    return {"usual": judge(3, 20), "commands": judge(30, 20), "rules": judge(3, 200)}
