"""The command's store, and finding tapes, turns and requests in it."""

import os
import re
import shlex
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

import turnkit as tk
from turnkit.app.config.files import store_path
from turnkit.core.interactions import Request
from turnkit.tape import TapeInfo
from turnkit.tape.records import KINDS, REQUEST, TURN, Asked, Ended, Forked, Started

PAGE = 500
"""Tapes or entries that are read at a time."""
MAX_TAPES_SEARCHED = 5_000
"""The latest tapes among which `--continue` looks for the folder's."""

_ENDING = re.compile("[0-9a-f]{4,}")
_GENERATED = re.compile("[0-9a-f]{25}$")


def is_missing(url: str) -> bool:
    return (path := store_path(url)) is not None and not os.path.lexists(path)


def existing_tapes(url: str) -> tk.Tapes:
    """For a command that begins no tape: a store that is not there is not made."""
    if not is_missing(url):
        return tk.Tapes(url)
    if click.get_current_context().params["store"]:  # A flag or a variable, so perhaps a slip.
        raise tk.NotFound(f"there is no store at {store_path(url)}")
    return tk.Tapes("memory://")


def shown_url(url: str) -> str:
    """A server's URL may hold a password."""
    return url if url.startswith(("sqlite:", "jsonl:")) else f"{url.partition(':')[0]}://..."


def command_line(*words: str) -> str:
    """A command to suggest, for the store and the config that this one uses."""
    ctx = click.get_current_context()
    if ctx.get_parameter_source("store") is ParameterSource.COMMANDLINE:
        words += ("--store", shown_url(ctx.params["store"]))
    if ctx.get_parameter_source("config") is ParameterSource.COMMANDLINE:
        words += ("--config", ctx.params["config"])
    return shlex.join(("turnkit", *words))


async def latest_tapes(tapes: tk.Tapes, limit: int | None = None) -> AsyncIterator[TapeInfo]:
    after, count = None, 0
    while page := await tapes.list(after=after, limit=PAGE):
        after = page[-1].cursor
        for tape in page:
            if count == limit:
                return
            count += 1
            yield tape


async def find_tape(tapes: tk.Tapes, given: str) -> str:
    """The tape of this name, or the one whose generated name ends so."""
    with suppress(tk.NotFound):
        return (await tapes.info(given)).name
    names = [tape.name async for tape in latest_tapes(tapes)] if _ENDING.fullmatch(given) else []
    if name := _completed(given, names):
        return name
    raise tk.NotFound(f"there is no tape named {given!r}: see {command_line('tape', 'list')}")


async def find_request(tapes: tk.Tapes, given: str) -> Request:
    """The request with this id, or the pending one whose id ends so."""
    marked = await tapes.marked(REQUEST + given)
    if marked and isinstance(asked := marked.entry.record(), Asked):
        return asked.request
    pending = {request.id: request for request in await tapes.pending()}
    if id := _completed(given, list(pending)):
        return pending[id]
    raise tk.NotFound(f"no request {given!r} waits: see {command_line('approvals')}")


async def find_turn(tapes: tk.Tapes, given: str) -> tuple[str, Started]:
    """The root of the tape that `given` names, and how its last turn began."""
    name = await root_tape(tapes, await find_tape(tapes, given))
    started = await last_turn(tapes, name)
    first = started and await tapes.marked(TURN + started.turn_id)
    if not (started and first and first.tape == name):  # A fork inherits history, not turns.
        raise tk.NotFound(f"tape {name!r} has no turn of its own")
    return name, started


def _completed(ending: str, names: list[str]) -> str | None:
    """Generated names begin with the time, so it is their ends that tell them apart."""
    if not _ENDING.fullmatch(ending):
        return None
    found = [name for name in names if name.endswith(ending) and _GENERATED.search(name)]
    if len(found) > 1:
        raise tk.UsageError(f"{len(found)} ids end with {ending!r}: give more of it")
    return found[0] if found else None


async def last_turn(tapes: tk.Tapes, name: str) -> Started | None:
    """How the tape's last turn began.

    An imported turn does not count: a file must not choose where prompts and keys are sent.
    """
    before, kinds = None, [KINDS[Started], KINDS[Forked]]
    with suppress(tk.NotFound):
        while found := await tapes.read(
            name, kinds=kinds, before=before, limit=1, newest_first=True
        ):
            before = found[0].id
            match found[0].record():
                case Started(resumed=False) as started:
                    return started
                case Forked(source=None):
                    break
    return None


async def last_result(tapes: tk.Tapes, name: str) -> tk.TurnResult[Any] | None:
    """The result of the tape's own last turn, if that has ended or waits."""
    kinds = [KINDS[Started], KINDS[Ended], KINDS[Forked]]
    for entry in await tapes.read(name, kinds=kinds, limit=1, newest_first=True):
        if isinstance(ended := entry.record(), Ended):
            return ended.result
    return None


async def last_settings(tapes: tk.Tapes, name: str) -> dict[str, Any]:
    return started.settings if (started := await last_turn(tapes, name)) else {}


async def root_tape(tapes: tk.Tapes, name: str) -> str:
    """The tape to resume: a delegate's turn goes on when the turn that it works for does."""
    seen = {name}
    while (parent := (await last_settings(tapes, name)).get("parent", name)) not in seen:
        seen.add(name := parent)
    return name


async def with_delegates(tapes: tk.Tapes, name: str) -> list[str]:
    """The tape, then those of its delegates at any depth. Their turns' ids extend its own."""
    names = {name: None}
    for own in await tapes.marks(TURN, tape=name):
        for marked in await tapes.marks(f"{own.mark}/"):
            started = marked.entry.record()
            if isinstance(started, Started) and started.settings.get("parent") in names:
                names[marked.tape] = None
    return list(names)


async def latest_tape_in(tapes: tk.Tapes, folder: str) -> str:
    async for tape in latest_tapes(tapes, MAX_TAPES_SEARCHED):
        settings = await last_settings(tapes, tape.name)
        if settings.get("cwd") == folder and "parent" not in settings:
            return tape.name
    raise tk.NotFound(f"no turn has run in {folder}, so there is nothing to continue")
