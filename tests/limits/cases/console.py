"""The console's requests and pages."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

import turnkit as tk
from tests.console.rig import TOKEN, Rig
from tests.limits.case import MIB, Case
from turnkit.app.console.markdown import tree
from turnkit.testing import ScriptedModel


@asynccontextmanager
async def console():
    """The rig, and a function that calls its API as the signed-in page does."""
    Path("work").mkdir()
    async with (
        ScriptedModel(otherwise="Done.") as model,
        Rig(model, Path("work").absolute()) as rig,
        aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http,
    ):
        await rig.serve()
        signed = await http.post(f"{rig.url}/console/api/sign_in", data=TOKEN)
        headers = {"Turnkit-Key": (await signed.json())["key"]}

        async def call(method, **fields):
            url = f"{rig.url}/console/api/{method}"
            return await (await http.post(url, json=fields, headers=headers)).json()

        yield rig, call


async def prompt(size):
    room = size - len(json.dumps({"agent": "coder", "prompt": ""}))
    async with console() as (rig, call):
        await rig.add("coder")
        return str(await call("start", agent="coder", prompt="x" * room))


def text(whole):
    async def job(size):
        async with console() as (rig, call):
            await rig.tapes.append("a", tk.Message("user", "x" * size))
            if whole:
                row = await call("whole_entry", tape="a", id=1)
            else:
                [row] = (await call("tape", name="a"))["rows"]
            return f"{len(row['text']) == size} {'cut' if row['cut'] else 'whole'}"

    return job


async def entries(count):
    async with console() as (rig, call):
        for _ in range(count):
            await rig.tapes.append("a", tk.Message("user", "Go."))
        return f"{len((await call('tape', name='a'))['rows']) == count=}"


async def long_tape(steps):
    async with console() as (rig, call):
        await rig.fill("a", steps)
        page = await call("tape", name="a")
        return f"{page['last'] - page['after']} entries"


async def names(count):
    async with console() as (rig, call):
        await rig.tapes.append("oldest", tk.Message("user", "Go."))
        await rig.crowd(min(count - 1, 10_000))
        return f"{len((await call('tapes', query='oldest'))['tapes'])} found"


def listing(method, key):
    async def job(count):
        async with console() as (rig, call):
            await rig.crowd(count)
            return f"{len((await call(method))[key]) == count=}"

    return job


async def inbox_query(words):
    async with console() as (rig, call):
        await rig.crowd(500)
        return f"{(await call('inbox', query='deploy ' * words))['total']} found"


async def log(lines):
    async with console() as (rig, call):
        started = await rig.processes.start("a", f"seq -f %g. {lines}; sleep 60", ready=f"{lines}.")
        return f"first: {(await call('process_log', id=started.id)).split()[0]}"


def rendered(text):
    """The page is sent this, so it must be in proportion to the text."""
    return f"{len(tk.to_json(tree(text))) < 50 * len(text)=}"


def tables(size):
    """Markdown fills up short rows with empty cells."""
    table = "|a" * 250 + "\n" + "|-" * 250 + "\n" + "a\n" * 250 + "\n"
    return rendered(table * (size // len(table)))


CASES = {
    "console: request": Case(prompt, MIB, "'tape'", "at most 1,048,576 bytes"),
    "console: text": Case(text(False), 12_000, "True whole", "False cut"),
    "console: whole text": Case(text(True), 2_000_000, "True whole", "False cut", True),
    "console: entries": Case(entries, 200, "True", "False", True),
    "console: long tape": Case(long_tape, 10_000, "200 entries", heavy=True),
    "console: names": Case(names, 5000, "1 found", "0 found", True),
    "console: requests": Case(listing("inbox", "requests"), 20, "True", "False", True),
    "console: tapes": Case(listing("tapes", "tapes"), 50, "True", "False", True),
    "console: inbox query": Case(inbox_query, 140_000, "500 found"),
    "console: log": Case(log, 500, r"first: 1\.", r"first: (?!1\.)", True),
    "console: markdown": Case(lambda n: str(tree("*a*".ljust(n))), 50_000, "'em'", r"\*a\*"),
    "console: open markdown": Case(
        lambda n: rendered("*a [" * (n // 4)), 50_000, "True", heavy=True
    ),
    "console: tables": Case(tables, 50_000, "True"),
    "console: references": Case(
        lambda n: rendered(f"[a]: /{'x' * (n // 2 - 9)}\n\n" + "[a] " * (n // 8)), 50_000, "True"
    ),
}
