"""The `turnkit` command, each job at its usual size and at ten times that.

`command` is the group. The async functions run in the lab, and start the command from there.
"""

import asyncio
import json
import os
import pty
import resource
import subprocess
import sys
import termios
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import job
from benchmarks.job import STEPS, expect
from benchmarks.lab import ROUNDS, Figures, best, open_lab
from benchmarks.loops.base import CONVERSATION, MODEL
from benchmarks.loops.measures import opened, work
from benchmarks.table import LINEAR, TIMES, Row, compare, grown, show

SECTIONS, JOBS, TURNS = 20, 40, 100
"""The usual size of a long answer, of a batch and of a tape."""

_PROGRAMS = ("turnkit", "pai")
_JOBS = {
    "jsonl": "`run` on JSONL, 10 steps",
    "sqlite": "`run` on SQLite, 10 steps",
    "postgresql": "`run` on PostgreSQL, 10 steps",
    "pipe": "`run`, 10 kB of Markdown to a pipe",
    "json": "The same with `--json`",
    "terminal": "The same at a terminal",
    "batch": "`batch`, 40 jobs of two steps",
    "usage": "`usage` over that batch",
    "show": "`tape show`, 100 turns",
    "search": "`tape search`, the first time",
    "export": "`tape export`",
    "import": "`tape import`",
}


class Ran(NamedTuple):
    cpu: float
    wall: float
    printed: str


def _execute(program: str, *words: object, terminal: bool = False) -> Ran:
    """The seconds of an installed program's process, and what it printed."""
    argv = [f"{os.path.dirname(sys.executable)}/{program}", *map(str, words)]
    ours, theirs = pty.openpty() if terminal else os.pipe()
    if terminal:
        termios.tcsetwinsize(theirs, (40, 100))
    before, began, printed = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), []
    with subprocess.Popen(argv, stdout=theirs, stderr=theirs if terminal else None) as process:
        os.close(theirs)
        with suppress(OSError):  # A terminal's end is an error, not an empty read.
            while chunk := os.read(ours, 1 << 16):
                printed.append(chunk)
    wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    os.close(ours)
    expect(f"the exit status of {argv[1]}", process.returncode, 0)
    return Ran(sum(after[:2]) - sum(before[:2]), wall, b"".join(printed).decode())


turnkit = partial(_execute, "turnkit")


def _rendered(ran: Ran, sections: int) -> Ran:
    expect("headings", [n for n in range(sections) if f"Finding {n}." not in ran.printed], [])
    expect(
        "Markdown was rendered",
        ("| Blank |" in ran.printed.rpartition("Finding")[2], "•" in ran.printed),
        (False, True),
    )
    return ran


def _model() -> list[str]:
    return ["-m", MODEL, "--base-url", job.endpoint()["base_url"]]


def _run(scale: int, path: str, postgresql: str) -> dict[str, Ran]:
    ran, steps = {}, STEPS * scale
    for store in (f"jsonl:///{path}", f"sqlite:///{path}.db", postgresql):
        ran[store.partition(":")[0]] = one = turnkit(
            "run", *_model(), "--store", store, f"read {steps}"
        )
        expect("the answer", one.printed.strip(), job.answer(2 * steps - 1))
    words, text = ["run", *_model(), f"report {SECTIONS * scale}"], job.report(SECTIONS * scale)
    ran |= {"pipe": turnkit(*words), "json": turnkit(*words, "--json")}
    ran["terminal"] = _rendered(turnkit(*words, terminal=True), SECTIONS * scale)
    expect("the answer", ran["pipe"].printed.strip(), text.strip())
    events = map(json.loads, ran["json"].printed.splitlines())
    job.Text(event["text"] for event in events if event["type"] == "text_delta").check(text)
    return ran


def _batch(scale: int, path: str) -> dict[str, Ran]:
    jobs, store = JOBS * scale, f"--store=sqlite:///{path}-batch.db"
    Path(f"{path}.jsonl").write_text('{"prompt": "read 2"}\n' * jobs)
    batch = turnkit("batch", *_model(), store, "--share-folders", "--json", f"{path}.jsonl")
    ended = json.loads(batch.printed.splitlines()[-1])["jobs"]
    expect("the jobs", [each["status"] for each in ended], ["completed"] * jobs)
    usage = turnkit("usage", store, "--by", "tape", "--json")
    used = [json.loads(line)["output_tokens"] > 0 for line in usage.printed.splitlines()]
    expect("tapes with usage", used, [True] * jobs)
    return {"batch": batch, "usage": usage}


async def _tape(scale: int, path: str) -> dict[str, Ran]:
    """Each entry of a real turn is repeated."""
    turns, url = TURNS * scale, f"sqlite:///{path}-tape.db"
    async with opened("turnkit", store=url) as loop:
        await work(loop)
        turn = [(each.record(), each.turn_id) for each in await loop.kit.tapes.read(CONVERSATION)]
        writer = await loop.kit.tapes.hold("long")
        for record, turn_id in turn * turns:
            writer.add(record, turn_id)
        await writer.release()
    ran = {
        "show": turnkit("tape", "show", "long", "--store", url),
        "search": turnkit("tape", "search", "parser skips", "--tape", "long", "--store", url),
        "export": turnkit("tape", "export", "long", "--store", url),
    }
    expect("answers shown", ran["show"].printed.count(job.answer(2 * STEPS - 1)), turns)
    expect("hits", ran["search"].printed.count("parser skips"), 20)
    expect("exported entries", ran["export"].printed.count("\n"), len(turn) * turns)
    await asyncio.to_thread(Path(f"{path}.export").write_text, ran["export"].printed)
    ran["import"] = turnkit("tape", "import", f"{path}.export", "--to", "copy", "--store", url)
    last = turnkit("tape", "export", "copy", "--store", url).printed.splitlines()[-2]
    expect("the copy's last entry", json.loads(last)["id"], len(turn) * turns)
    return ran


async def jobs(scale: str, postgresql: str) -> Figures:
    path = f"{os.environ['TMPDIR']}/{os.getpid()}"
    ran = _run(int(scale), path, postgresql) | _batch(int(scale), path)
    return {key: one.cpu for key, one in (ran | await _tape(int(scale), path)).items()}


async def usage_text(program: str) -> Figures:
    ran = _execute(program, "--help")
    expect("options are listed", "--version" in ran.printed, True)
    return {"help": ran.wall}


async def answers(program: str) -> Figures:
    words = ["run", *_model()] if program == "turnkit" else ["-m", f"openai-chat:{MODEL}"]
    return {
        str(size): _rendered(_execute(program, *words, f"report {size}", terminal=True), size).cpu
        for size in (SECTIONS // 10, SECTIONS)
    }


def command() -> None:
    from tests.postgres import PostgresServer

    with open_lab() as lab, PostgresServer() as server:

        def run(scale: str) -> Figures:
            return lab.measure("commands", "jobs", scale, server.url(server.new_database()))

        usual, large = best(("1", "10"), run, max(1, ROUNDS - 1)).values()
        found = best(_PROGRAMS, partial(lab.measure, "commands", "usage_text"))
        for program, figures in found.items():
            figures |= lab.measure("commands", "answers", program)
    rows = [[title, *grown(usual[key], large[key], LINEAR)] for key, title in _JOBS.items()]
    show(["CPU of the process, for", "That size", "Ten times that", "Ratio", "Target"], rows)
    rows = [
        Row("Time for `--help`", "help", "ms", under=100),
        Row("CPU for 1 kB of Markdown at a terminal", str(SECTIONS // 10), "ms", times=TIMES),
        Row("10 kB", str(SECTIONS), "ms", times=TIMES),
    ]
    compare("Beside Pydantic AI's command", found, rows)
