from __future__ import annotations

import asyncio
import contextvars
import functools
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import jsonschema
import pydantic
import pytest

from turnkit.core.errors import LeaseLost, RateLimited, UsageError
from turnkit.core.messages import Image, ToolSpec
from turnkit.core.schema import ShapeError
from turnkit.turn import threads
from turnkit.turn.context import Context, Parked
from turnkit.turn.tools import Tool, ToolError, ToolOutput, tool, toolset

if TYPE_CHECKING:
    from shop import Shop


def one(function):
    [made] = toolset([function]).values()
    return made


async def call(function, **input):
    return await one(function).invoke(input, Context(deps="deps"))


def add(a: int, b: int = 2) -> int:
    """Add two integers.

    Both may be negative.

    Args:
        a: The first.
        b: The second.
    """
    return a + b


@dataclass
class Address:
    city: str


class Customer(pydantic.BaseModel):
    home: Address


def test_the_schema_comes_from_the_signature_and_docstring():
    properties = {
        "a": {"type": "integer", "description": "The first."},
        "b": {"type": "integer", "default": 2, "description": "The second."},
    }
    schema = {"properties": properties, "required": ["a"], "additionalProperties": False}
    description = "Add two integers.\n\nBoth may be negative."
    assert one(add).spec == ToolSpec("add", description, {"type": "object", **schema})


async def test_arguments_arrive_as_their_types():
    def ship(
        who: Customer,
        to: list[Address],
        speed: Annotated[Literal["slow", "fast"], "How soon."],
        label: Path,
        boxes: int = pydantic.Field(1, ge=1),
        note: str = None,  # noqa: RUF013
    ):
        return [who.home.city, to[0].city, speed, label.name, boxes, note]

    input = {"who": {"home": {"city": "A"}}, "to": [{"city": "B"}], "speed": "fast", "label": "x/y"}
    schema = one(ship).spec.schema
    jsonschema.validate(input, schema)
    assert schema["properties"]["speed"]["description"] == "How soon."
    assert (await call(ship, **input, note=None)).text == '["A","B","fast","y",1,null]'
    assert (await call(ship, **input, boxes=0)).failed


def test_every_mistake_is_reported_at_once():
    with pytest.raises(ShapeError) as caught:
        one(add).describe("1", {"b": "two", "c": 3}, ".")
    assert str(caught.value) == (
        "Argument `a` is missing. Argument `b`: Expected `int`, got `str`. "
        "Unknown: `c`. The tool takes `a`, `b`."
    )


async def test_the_context_is_passed_and_hidden_from_the_model():
    async def who(ctx: Context[Shop], again: Context | None = None) -> Shop:
        return [ctx.deps, again is ctx]

    assert one(who).spec.schema["properties"] == {}
    assert (await call(who)).text == '["deps",true]'
    assert (await call(who, ctx={})).failed


async def test_a_model_cannot_override_what_a_partial_fixes():
    fixed = functools.partial(tool(add, name="plus"), b=10)
    assert (one(fixed).spec.name, list(one(fixed).spec.schema["properties"])) == ("plus", ["a"])
    assert (await call(fixed, a=1)).text == "11"
    assert (await call(fixed, a=1, b=0)).failed


async def test_decorated_functions_and_methods_stay_callable():
    class Till:
        total = 5

        @tool(idempotent=True, kind="edit")
        async def take(self, cents: int):
            return self.total + cents

        @tool(name="twice")
        @staticmethod
        def double(n: int):
            return 2 * n

        async def __call__(self, n: int):
            return -n

    assert (await Till().take(1), tool(add)(1), Till.double(2)) == (6, 3, 4)
    assert one(Till().take).idempotent
    assert one(Till().take).kind == "edit"
    assert (await call(Till().take, cents=2)).text == "7"
    assert (await call(Till(), n=2)).text == "-2"
    assert list(toolset([add, tool(add, name="sum"), Till().double])) == ["add", "sum", "twice"]


async def test_a_plain_decorator_around_an_async_function_is_awaited():
    async def inner(n: int):
        return n

    assert (await call(functools.wraps(inner)(lambda **given: inner(**given)), n=4)).text == "4"


def starred(*numbers: int): ...
def keywords(**rest: int): ...
def positional(n: int, /): ...
def bare(n): ...
def opaque(lock: threading.Event): ...
def unresolved(shop: Shop): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("items", "said"),
    [
        ([starred], "tool starred, parameter numbers"),
        ([keywords], "tool keywords, parameter rest"),
        ([positional], "tool positional, parameter n"),
        ([bare], "tool bare, parameter n: it has no type annotation"),
        ([opaque], "tool opaque, parameter lock: the type Event is not supported"),
        ([unresolved], "tool unresolved, parameter shop: .*Shop"),
        ([generator], "is a generator"),
        ([add, add], "two tools are named add"),
        ([lambda: 1], "not a valid tool name"),
        ([tool(add, kind="write")], "kind is one of"),
        ([tool(add, timeout=0)], "positive"),
        ([tool(add, approval="always")], "approval is"),
        (["add"], "not a str"),
        (add, "a list of functions"),
    ],
)
def test_an_unusable_tool_is_refused_by_name(items, said):
    with pytest.raises(UsageError, match=said):
        toolset(items)


def test_a_misspelt_option_is_refused():
    with pytest.raises(UsageError, match="no option aproval"):
        tool(aproval=True)


@pytest.mark.parametrize(
    ("approval", "standing"),
    [
        (False, "trusted"),
        (True, "approval"),
        (lambda a, b: (a, b) == (7, 2), "approval"),
        (lambda a, **_: a > 7, "trusted"),
        (lambda: False, "approval"),
    ],
)
def test_approval_sees_validated_arguments_and_fails_closed(approval, standing):
    assert one(tool(add, approval=approval)).describe("1", {"a": "7"}, ".").standing == standing


def test_a_kind_exposes_the_usual_arguments_to_rules():
    def act(command: list[str], path: Path, url: str = "https://example.org"): ...

    def described(kind):
        input = {"command": ["rm", "a b"], "path": "x"}
        return one(tool(act, kind=kind)).describe("1", input, ".")

    assert described("shell").command == "rm 'a b'"
    assert described("edit").paths == ("x",)
    assert described("fetch").url == "https://example.org"
    assert described("other").paths == ()


@pytest.mark.parametrize(
    ("result", "output"),
    [
        ("text", ToolOutput("text")),
        (None, ToolOutput("null")),
        ({"at": Address("A")}, ToolOutput('{"at":{"city":"A"}}')),
        (Image(b"1"), ToolOutput("", (Image(b"1"),))),
        (["See:", Image(b"1")], ToolOutput("See:", (Image(b"1"),))),
    ],
)
async def test_results_become_text_and_attachments(result, output):
    assert await call(tool(lambda: result, name="give")) == output


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ToolError("No such order."), "No such order."),
        (KeyError("x"), "KeyError: 'x'"),
        (TimeoutError(), "TimeoutError"),
        (RateLimited("slow down"), "RateLimited: slow down"),
        (StopIteration(), "RuntimeError: coroutine raised StopIteration"),
    ],
)
async def test_an_exception_is_a_failed_output(error, text):
    assert await call(tool(raising(error), timeout=60)) == ToolOutput(text, failed=True)


@pytest.mark.parametrize("error", [Parked(), LeaseLost("taken over")])
async def test_what_ends_the_turn_propagates(error):
    with pytest.raises(type(error)):
        await call(raising(error))


async def test_a_timeout_fails_the_call():
    async def hang():
        await asyncio.Future()

    release = threading.Event()
    for function in (hang, lambda: release.wait()):
        output = await call(tool(function, name="hang", timeout=0.01))
        assert output.failed
        assert output.text.startswith("Timed out after 0.01 s")
    release.set()


async def test_a_thousand_blocking_calls_run_at_once_with_their_context_variables():
    barrier, number = threading.Barrier(1000), contextvars.ContextVar("number")

    def meet():
        barrier.wait(60)
        return number.get()

    async def run(n):
        number.set(n)
        return (await made.invoke({}, Context())).text

    made = one(meet)
    assert await asyncio.gather(*map(run, range(1000))) == [str(n) for n in range(1000)]


async def test_no_result_is_lost_as_calls_turn_quick_and_slow():
    def nap(n: int):
        time.sleep(n % 8 * threads.QUICK_SECONDS / 4)
        return n

    made = one(nap)
    for n in range(400):
        assert (await made.invoke({"n": n}, Context())).text == str(n)


async def test_threads_are_bounded_and_idle_ones_make_room(monkeypatch):
    monkeypatch.setattr(threads, "MAX_THREADS", 1)
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.01)
    monkeypatch.setattr(threads, "_pool", threads._Pool())
    release = threading.Event()
    busy = asyncio.create_task(
        threads.in_thread(lambda: release.wait() and threading.current_thread())
    )
    await asyncio.sleep(0)
    assert "running already" in (await call(add, a=1)).text
    release.set()
    (await busy).join()
    assert (await call(add, a=1)).text == "3"


def test_a_hung_tool_does_not_block_exit():
    code = """
import asyncio, threading
from turnkit.turn.tools import tool, toolset
hang = toolset([tool(lambda: threading.Event().wait(), name="hang", timeout=0.01)])["hang"]
print(asyncio.run(hang.invoke({}, None)).failed)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "True\n"


async def test_a_subclass_gives_its_own_schema():
    class Keys(Tool):
        async def run(self, input, context):
            return sorted(input)

    keys = Keys(ToolSpec("keys", "", {"type": "object"}))
    assert one(keys).describe("1", {"a": 1}, ".").standing == "judged"
    assert (await call(keys, b=1, a=2)).text == '["a","b"]'


async def test_cancelling_the_caller_cancels_the_tool():
    async def wait() -> None:
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(toolset([wait])["wait"].invoke({}, Context()))
