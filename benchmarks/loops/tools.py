"""Five typed tools, as plain functions and as coroutines."""

import functools
from collections.abc import Awaitable, Callable
from types import FunctionType
from typing import Any, Literal

Tool = Callable[..., Any]

CALLS: list[tuple[str, dict[str, Any], str]] = [
    ("add", {"a": 2, "b": 3}, "5"),
    ("weather", {"city": "Oslo", "unit": "celsius"}, "It is 4 degrees celsius in Oslo."),
    ("search", {"query": "blank lines", "limit": 3}, "3 pages mention blank lines."),
    ("label", {"ticket": 1042, "labels": ["bug", "parser"]}, "Ticket 1042 has bug, parser."),
    ("convert", {"amount": 12.5, "currency": "EUR", "rounded": True}, "25 EUR"),
]
"""What the model asks for, in order, and the result that it must be shown."""

ran: list[str] = []


def add(a: int, b: int) -> int:
    """Add two integers."""
    ran.append("add")
    return a + b


def weather(city: str, unit: Literal["celsius", "fahrenheit"]) -> str:
    """Look up the weather in a city."""
    ran.append("weather")
    return f"It is 4 degrees {unit} in {city}."


def search(query: str, limit: int = 10) -> str:
    """Search the manual."""
    ran.append("search")
    return f"{limit} pages mention {query}."


def label(ticket: int, labels: list[str]) -> str:
    """Put labels on a ticket."""
    ran.append("label")
    return f"Ticket {ticket} has {', '.join(labels)}."


def convert(amount: float, currency: str, rounded: bool = False) -> str:
    """Convert dollars to another currency."""
    ran.append("convert")
    return f"{round(amount * 2) if rounded else amount * 2} {currency}"


PLAIN: list[Tool] = [add, weather, search, label, convert]


def dump(size: int) -> str:
    """Fetch a log."""
    ran.append("dump")
    return log(size)


@functools.cache
def log(size: int) -> str:
    line = '12:00:07 INFO parser: skipped a blank line in "notes.txt"\n'
    return f"{line * (size // len(line))}The end."


def many(count: int) -> list[Tool]:
    """The five tools, and copies of them under other names."""
    functions = [*PLAIN]
    for n, tool in enumerate(PLAIN * (count // len(PLAIN) - 1)):
        copy = FunctionType(tool.__code__, globals(), f"{tool.__name__}_{n}", tool.__defaults__)
        copy.__annotations__ = tool.__annotations__
        functions.append(copy)
    return coroutines(functions=functions)


def coroutines(
    wait: Callable[[], Awaitable[object]] | None = None, functions: list[Tool] = PLAIN
) -> list[Tool]:
    """The tools as `async def`, each of which first awaits `wait`."""

    def wrap(tool: Tool) -> Tool:
        @functools.wraps(tool)
        async def coroutine(*args: object, **kwargs: object) -> object:
            if wait:
                await wait()
            return tool(*args, **kwargs)

        return coroutine

    return [wrap(tool) for tool in functions]
