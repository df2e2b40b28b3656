"""`turnkit tape`."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, BinaryIO

import click

import turnkit as tk
from turnkit.app.completion import tape_names
from turnkit.app.config import store_option
from turnkit.app.display.entries import describe, entry_lines
from turnkit.app.display.screen import write
from turnkit.app.display.text import (
    echo,
    echo_json,
    echo_table,
    inert_json,
    json_line,
    json_option,
    local_time,
    one_line,
    safe,
)
from turnkit.app.loop import asynchronous
from turnkit.app.store import (
    PAGE,
    existing_tapes,
    find_tape,
    last_result,
    last_turn,
    latest_tapes,
    with_delegates,
)
from turnkit.tape import TapeInfo
from turnkit.tape.records import KINDS, TURN

MAX_EXCERPT = 200
"""The characters of a prompt in a list of tapes, and of an entry in a search's results."""

_WRITTEN_AT_ONCE = 64 * 1024

_ROLES = ("user", "assistant", "tool")
"""What `show` prints in place of a message's kind."""

_tape = click.argument("tape", shell_complete=tape_names)
_limit = click.option(
    "-n", "--limit", type=click.IntRange(1), default=20, metavar="N", help="At most N (20)."
)
_after = click.option(
    "--after", type=click.IntRange(0), default=0, metavar="ID", help="Start past this entry."
)
_full = click.option("--full", is_flag=True, help="Do not cut long tool results.")
_to = click.option("--to", metavar="NAME", help="The new tape's name. By default, a generated one.")


@click.group("tape")
def command() -> None:
    """List, read, search, fork, move and delete tapes.

    For a tape with a generated name, the end of the name is enough.
    """


@command.command("list")
@_limit
@json_option
@store_option
@asynchronous
async def list_(limit: int, as_json: bool, store: str) -> None:
    """List tapes, the one last used first."""
    async with existing_tapes(store) as tapes:
        rows = [await _summary(tapes, tape) async for tape in latest_tapes(tapes, limit + 1)]
    rows, more = rows[:limit], len(rows) > limit
    if as_json:
        echo_json(rows)
    elif rows:
        for row in rows:
            row["date"] = local_time(row["date"])
        fields = ("name", "date", "agent", "status", "prompt")
        table = ([row[field] or "-" for field in fields] for row in rows)
        echo_table(("TAPE", "USED", "AGENT", "STATUS", "LAST PROMPT"), table)
    else:
        echo("There are no tapes yet.", err=True)
    if more:
        echo(f"These are the latest {limit}: raise --limit for more.", err=True)


async def _summary(tapes: tk.Tapes, tape: TapeInfo) -> dict[str, Any]:
    started, result = await last_turn(tapes, tape.name), await last_result(tapes, tape.name)
    prompt = None
    status: str | None = result.status if result else None
    if started and (first := await tapes.marked(TURN + started.turn_id)):
        if first.tape == tape.name:
            status = status or "unfinished"
        kinds = [KINDS[tk.Message]]
        for entry in await tapes.read(tape.name, after=first.entry.id, kinds=kinds, limit=1):
            prompt = describe(entry)[1][:MAX_EXCERPT]
    return {
        "name": tape.name,
        "date": tape.date,
        "entries": tape.head,
        "agent": started and started.agent,
        "cwd": started and started.settings.get("cwd"),
        "status": status,
        "prompt": prompt,
    }


@command.command()
@_tape
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND",
    type=click.Choice([*KINDS.values(), *_ROLES], case_sensitive=False),
    help="Only entries of this kind, such as user, message or call.",
)
@_after
@_full
@json_option
@store_option
@asynchronous
async def show(
    tape: str, kinds: Sequence[str], after: int, full: bool, as_json: bool, store: str
) -> None:
    """Print a tape's entries."""
    async with existing_tapes(store) as tapes:
        name = await find_tape(tapes, tape)
        stored = {KINDS[tk.Message] if kind in _ROLES else kind for kind in kinds}
        while page := await tapes.read(name, after=after, kinds=[*stored] or None, limit=PAGE):
            after = page[-1].id
            if kinds:
                page = [each for each in page if each.kind in kinds or describe(each)[0] in kinds]
            await _print(page, full, as_json)


@command.command()
@_tape
@_after
@_full
@json_option
@store_option
@asynchronous
async def follow(tape: str, after: int, full: bool, as_json: bool, store: str) -> None:
    """Print a tape's entries, and new ones as they come, until Ctrl-C."""
    async with existing_tapes(store) as tapes:
        async for entry in tapes.follow(await find_tape(tapes, tape), after):
            await _print([entry], full, as_json)


async def _print(entries: Sequence[tk.Entry], full: bool, as_json: bool) -> None:
    if as_json:
        await write(sys.stdout, b"".join(json_line(_fields(entry)) for entry in entries))
    else:
        lines = (line for entry in entries for line in entry_lines(entry, full=full))
        await write(sys.stdout, "".join(f"{line}\n" for line in lines))


def _fields(entry: tk.Entry) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in ("id", "kind", "payload", "meta", "date")}


@command.command()
@click.argument("words", nargs=-1, required=True)
@click.option("--tape", metavar="TAPE", shell_complete=tape_names, help="Only in this tape.")
@_limit
@json_option
@store_option
@asynchronous
async def search(
    words: Sequence[str], tape: str | None, limit: int, as_json: bool, store: str
) -> None:
    """Find the entries that have all the WORDS, newest first."""
    async with existing_tapes(store) as tapes:
        name = None if tape is None else await find_tape(tapes, tape)
        hits = await tapes.search(" ".join(words), tape=name, limit=limit)
    if as_json:
        echo_json({"tape": hit.tape, **_fields(hit.entry)} for hit in hits)
    elif hits:
        rows = ((hit.tape, str(hit.entry.id), *_excerpt(hit.entry, words[0])) for hit in hits)
        echo_table(("TAPE", "ENTRY", "KIND", "TEXT"), rows)
    else:
        echo("Nothing was found.", err=True)


def _excerpt(entry: tk.Entry, word: str) -> tuple[str, str]:
    label, text = describe(entry)
    start = max(text.lower().find(word.lower()) - 15, 0)
    return label, ("…" if start else "") + text[start : start + MAX_EXCERPT]


@command.command()
@_tape
@click.option("--at", type=click.IntRange(0), metavar="ID", help="The last entry to inherit.")
@_to
@store_option
@asynchronous
async def fork(tape: str, at: int | None, to: str | None, store: str) -> None:
    """Make a tape that shares this one's history, and print its name."""
    async with existing_tapes(store) as tapes:
        echo(safe(await tapes.fork(await find_tape(tapes, tape), at, to)))


@command.command()
@_tape
@click.option("-o", "--output", metavar="FILE", help="A new file, readable by you alone.")
@store_option
@asynchronous
async def export(tape: str, output: str | None, store: str) -> None:
    """Write a tape as lines of JSON."""
    async with existing_tapes(store) as tapes:
        lines = tapes.export(await find_tape(tapes, tape))
        if output is None or output == "-":
            held = bytearray()
            async for line in lines:
                held += line
                if len(held) >= _WRITTEN_AT_ONCE:
                    await write(sys.stdout, inert_json(held.decode()))
                    held.clear()
            await write(sys.stdout, inert_json(held.decode()))
            return
        with _create(output) as file:
            async for line in lines:
                file.write(line)


def _create(path: str) -> BinaryIO:
    try:
        return open(path, "xb", opener=partial(os.open, mode=0o600))
    except OSError as error:
        raise tk.UsageError(f"cannot make {path}: {error.strerror}") from None


@command.command("import")
@click.argument("file", type=click.File("rb"), metavar="FILE|-")
@_to
@store_option
def import_(file: BinaryIO, to: str | None, store: str) -> None:
    """Make a tape from an export, and print its name."""
    _import(file.readlines(), to, store)  # Read first, so that Ctrl-C acts while stdin is silent.


@asynchronous
async def _import(lines: list[bytes], to: str | None, store: str) -> None:
    async with tk.Tapes(store) as tapes:
        echo(safe(await tapes.import_(lines, to)))


@command.command()
@click.argument("names", metavar="TAPE...", shell_complete=tape_names, nargs=-1, required=True)
@store_option
@asynchronous
async def delete(names: Sequence[str], store: str) -> None:
    """Erase tapes for good, with those of their delegates. Their forks keep what they inherited."""
    async with existing_tapes(store) as tapes:
        families = [await with_delegates(tapes, await find_tape(tapes, name)) for name in names]
        for name in dict.fromkeys(name for family in families for name in family):
            await tapes.delete(name)
            echo(f"Deleted {one_line(name)}.")
