"""What a shell offers for a flag or an argument. A fault here offers nothing and says nothing."""

import asyncio
import io
import re
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, suppress

import click

import turnkit as tk
from turnkit.app.config import Config, load
from turnkit.app.config.root import providers
from turnkit.app.store import is_missing

MAX_OFFERED = 200
"""The latest tapes, and the oldest requests, that are offered."""

_PLAIN = re.compile(r"[\w.:/@+-]+")
"""A shell splits and expands what it is offered."""

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _completer(names: Callable[[Config], Iterable[str]]) -> Completer:
    def complete(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        with suppress(tk.TurnkitError, OSError), redirect_stderr(io.StringIO()):
            found = names(load(ctx.params.get("config"), ctx.params.get("store")))
            return [n for n in dict.fromkeys(found) if n.startswith(typed) and _PLAIN.fullmatch(n)]
        return []

    return complete


@_completer
def agent_names(config: Config) -> Iterable[str]:
    return [*config.agents, *providers()]


@_completer
def model_names(config: Config) -> Iterable[str]:
    return [model.name for model in config.models]


@_completer
def schedule_names(config: Config) -> Iterable[str]:
    return [job.name for job in config.cron]


@_completer
def sandbox_names(config: Config) -> Iterable[str]:
    from turnkit.process.sandboxes import PROFILES

    return PROFILES


@_completer
def tape_names(config: Config) -> Iterable[str]:
    async def names() -> list[str]:
        async with tk.Tapes(config.store) as tapes:
            return [tape.name for tape in await tapes.list(limit=MAX_OFFERED)]

    return [] if is_missing(config.store) else asyncio.run(names())


@_completer
def request_ids(config: Config) -> Iterable[str]:
    async def ids() -> list[str]:
        async with tk.Tapes(config.store) as tapes:
            return [request.id for request in await tapes.pending(limit=MAX_OFFERED)]

    return [] if is_missing(config.store) else asyncio.run(ids())
