"""What a case is, and what the jobs of several topics share."""

import os
from collections.abc import Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import turnkit as tk
from turnkit.testing import ScriptedModel

KIB, MIB = 1024, 1024**2


class Case(NamedTuple):
    """A job of some size, and what it must say. The sizes are the docs' figures and not the
    source's constants, so that the two must agree."""

    job: Callable[[int], Any]
    size: int
    under: str
    over: str | None = None
    """None where there is no limit, and only the cost is of interest."""
    heavy: bool = False
    margin: int = 1
    """How much more is past the limit, where the job cannot hit it exactly."""
    memory: int | None = None
    """The MiB that the job may add, where the cap alone would miss a known waste."""


def written(name, text, size=0):
    """A file that holds `text`, and then zeros up to `size`."""
    (path := Path(name).absolute()).write_bytes(text.encode("latin-1"))
    os.truncate(path, max(size, len(text)))
    return path


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def numbered(count, form):
    return [form.format(number) for number in range(count)]


@asynccontextmanager
async def agent_of(*steps, **options):
    options = {"policy": tk.Policy("full"), "store": "sqlite:///tapes.db", **options}
    async with (
        ScriptedModel(*steps, otherwise="Done.") as model,
        tk.build("m", base_url=model.base_url, **options) as kit,
    ):
        yield kit.agent, model


async def echo(a: Any = None) -> str:
    """Take anything."""
    return "Taken."
