"""Prompts, calls and results."""

import asyncio

import turnkit as tk
from tests.chat.frames import delta, piece, sse
from tests.limits.case import MIB, Case, agent_of, echo, nested
from turnkit.testing import Hang, Raw, Say, Use
from turnkit.turn.tools import toolset


async def prompt(size):
    async with agent_of() as (agent, _):
        return (await agent.run("x" * size)).text


async def turn_id(size):
    async with agent_of() as (agent, _):
        return (await agent.run("Go.", id="x" * size)).text


async def arguments(depth):
    """Whatever becomes of the call, its tape must serve the next turn and be exported."""
    call = Raw(sse(piece(0, "c", "echo", nested(depth)), delta("tool_calls")))
    async with agent_of(call, tools=[echo]) as (agent, model):
        tape = (await agent.run("Go.")).tape
        copy = await agent.tapes.import_([line async for line in agent.tapes.export(tape)])
        await agent.run("Go on.", tape=copy)
        return model.requests[-1].results[0]


async def calls(count):
    async with agent_of([Use("echo", a=a) for a in range(count)], tools=[echo]) as (agent, _):
        return (await agent.run("Go.")).text


async def result(size):
    async def large() -> str:
        """Say much."""
        return "x" * size

    async with agent_of(Use("large"), tools=[large]) as (agent, model):
        await agent.run("Go.")
        return f"{model.requests[-1].results[0].count('x') == size=}"


async def call_id(size):
    call = Raw(sse(piece(0, "c" * size, "echo", "{}"), delta("tool_calls")))
    async with agent_of(call, tools=[tk.tool(echo, approval=True)]) as (agent, _):
        waiting = await agent.run("Go.", interactions=tk.Defer())
        await agent.tapes.decide(waiting.pending[0].id, tk.Allow(), by="me")
        return (await agent.resume(waiting.tape)).text


async def cut_off(size):
    """What the tape keeps of a message that was interrupted once it had this size."""
    seen, streamed = 0, asyncio.Event()

    async def sink(event):
        nonlocal seen
        if isinstance(event, tk.TextDelta) and (seen := seen + len(event.text)) == size:
            streamed.set()

    async with agent_of([Say("x" * size, chunk=1024), Hang()]) as (agent, _):
        turn = await agent.start("Go.", sink=sink)
        await streamed.wait()
        await turn.interrupt()
        return f"{len((await turn.result()).text) == size=}"


CASES = {
    "turn: prompt": Case(prompt, 32 * MIB, "Done", "UsageError", True),
    "turn: id": Case(turn_id, 480, "Done", "UsageError", margin=21),
    "turn: nested arguments": Case(arguments, 100, "Taken", "nested more|recursion depth"),
    "turn: calls in a step": Case(calls, 2000, "Done", heavy=True),
    "turn: result": Case(result, 40_000, "True", "False"),
    "turn: huge result": Case(result, 64 * MIB, "False", heavy=True),
    "turn: tool name": Case(
        lambda n: str(*toolset([tk.tool(echo, name="a" * n)])), 64, "^a+$", "UsageError"
    ),
    "turn: call id": Case(call_id, 10_000, "Done"),
    "turn: cut-off message": Case(cut_off, 512 * 1024, "True", "False", True),
}
