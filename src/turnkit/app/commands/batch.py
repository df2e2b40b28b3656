"""`turnkit batch`."""

import asyncio
import os
import sys
from collections import Counter
from contextlib import suppress
from typing import Any

import click
from msgspec.structs import replace

import turnkit as tk
from turnkit.app.agents import AgentFlags, agent_options, choose
from turnkit.app.config import Config
from turnkit.app.display.jobs import Board
from turnkit.app.display.prompts import Prompts
from turnkit.app.display.screen import Screen, write
from turnkit.app.display.text import counted, dim, is_terminal, json_line, one_line, safe, yellow
from turnkit.app.display.transcript import open_screen
from turnkit.app.loop import asynchronous
from turnkit.app.store import command_line
from turnkit.app.turns import LAST_WORDS_TIMEOUT, Manner, turn_options
from turnkit.core.interactions import Request
from turnkit.fleet.batch import (
    CONCURRENCY,
    BatchReport,
    Job,
    JobReport,
    Progress,
    only_reads,
    read_jobs,
    run_batch,
)

_FAILED = ("failed", "timed_out", "cancelled", "interrupted")
_TAKING_TURNS = "Jobs in one folder run one at a time, unless with --mode plan or --share-folders."
_ON_WORKERS = (
    "Jobs wait for `turnkit worker -a {}`. Its policy binds them too, and they go on if you leave."
)


def _jobs(
    ctx: click.Context, parameter: click.Parameter, paths: tuple[str, ...]
) -> tuple[str, list[Job]]:
    """With the default name. Read before the event loop starts, so that Ctrl-C acts on stdin."""
    if ctx.resilient_parsing:
        return "", []
    if (prompt := ctx.params["prompt"]) is not None:
        # A glob can give a folder and a link to it.
        return prompt, [Job(prompt, cwd) for cwd in dict.fromkeys(map(os.path.realpath, paths))]
    if len(paths) > 1 or os.path.isdir(paths[0]):
        raise click.UsageError("Give one jobs file, or --prompt and folders.")
    jobs = read_jobs(sys.stdin.buffer if paths[0] == "-" else paths[0])
    # A pipe's path differs from run to run.
    return os.path.realpath(paths[0] if os.path.isfile(paths[0]) else os.curdir), jobs


@click.command("batch")
@click.argument(
    "source",
    nargs=-1,
    required=True,
    metavar="JOBS.jsonl|-|DIR...",
    type=click.Path(),
    callback=_jobs,
)
@click.option("-p", "--prompt", is_eager=True, help="Run this prompt in each DIR.")
@click.option(
    "-j",
    "--concurrency",
    type=click.IntRange(1),
    default=CONCURRENCY,
    metavar="N",
    help=f"Jobs at a time. By default, {CONCURRENCY}.",
)
@click.option("--share-folders", is_flag=True, help="Let jobs in one folder run at the same time.")
@click.option(
    "--name",
    metavar="NAME",
    help="A new one runs every job afresh. By default, the file's path or the prompt.",
)
@click.option("--retry", is_flag=True, help="Go on with the jobs that failed before.")
@agent_options
@turn_options
@asynchronous
async def command(
    source: tuple[str, list[Job]],
    prompt: str | None,
    concurrency: int,
    share_folders: bool,
    name: str | None,
    retry: bool,
    flags: AgentFlags,
    config: Config,
    **how: Any,
) -> int:
    """Run a turn for each line of {"prompt": ..., "cwd": ...}, or one prompt in each folder.

    Run it again to continue: no job is repeated.

    Exit status: 0 all completed, 1 some failed, 2 wrong usage, 3 some wait, 124 some timed out,
    130 interrupted.
    """
    default_name, jobs = source
    name, manner = default_name if name is None else name, Manner(**how)
    choice = await choose(config, flags)
    options = manner.options(choice)
    async with (
        tk.Tapes(config.store) as tapes,
        choice.open(tapes, concurrency_limit=concurrency) as agent,
        (Screen if manner.as_json else open_screen)(sys.stderr) as screen,
    ):
        live = is_terminal(sys.stderr) and not manner.as_json
        board = Board(screen, choice.cwd, len(jobs), live=live)
        if manner.attended and manner.interaction_timeout and not agent.dispatcher:
            options["interactions"] = _Asking(screen, board)
        options["progress"] = _json_progress(board) if manner.as_json else board
        options["share_folders"] = share = share_folders or only_reads(agent)
        if agent.dispatcher:
            await screen.print(dim(_ON_WORKERS.format(agent.name)))
        if not share and len({job.cwd for job in jobs}) < min(concurrency, len(jobs)):
            await screen.print(dim(_TAKING_TURNS))
        animation = asyncio.create_task(board.animate())
        try:
            report = await run_batch(
                agent, jobs, name=name, concurrency=concurrency, retry=retry, **options
            )
        except asyncio.CancelledError:
            report = BatchReport.of(name, map(_left, board.jobs.values()), None)
            with suppress(OSError):  # A timeout too.
                async with asyncio.timeout(LAST_WORDS_TIMEOUT):
                    if len(report.jobs) == len(jobs):
                        await _close(report, board, screen, manner)
            raise
        finally:
            animation.cancel()
        await _close(report, board, screen, manner)
    return _exit_status(report)


def _json_progress(board: Board) -> Progress:
    async def progress(job: JobReport[Any]) -> None:
        old, board.jobs[job.tape] = board.jobs.get(job.tape), job
        if old and old.status != job.status:
            await write(sys.stdout, json_line(job))

    return progress


def _left(job: JobReport[Any]) -> JobReport[Any]:
    """A job as a signal leaves it."""
    if job.status in ("running", "paused"):
        return replace(job, status="stopped", call=None)
    return replace(job, status="queued") if job.status == "blocked" else job


class _Asking:
    """Says which job asks, before each prompt."""

    def __init__(self, screen: Screen, board: Board) -> None:
        self._screen, self._board, self._one = screen, board, asyncio.Lock()

    async def approve(self, request: tk.ApprovalRequest) -> tk.Decision:
        async with self._one:
            return await (await self._prompts(request)).approve(request)

    async def answer(self, request: tk.QuestionRequest) -> tk.Answer | None:
        async with self._one:
            return await (await self._prompts(request)).answer(request)

    async def _prompts(self, request: Request) -> Prompts:
        job = self._board.jobs.get(request.tape)
        async with self._screen.lock:
            await self._screen.print("", f"In {self._board.name(job) if job else 'a delegate'}:")
        return Prompts(self._screen, job.cwd if job else "")


async def _close(report: BatchReport[Any], board: Board, screen: Screen, manner: Manner) -> None:
    if manner.as_json:
        await write(sys.stdout, json_line(report))
        return
    await screen.gap()
    await screen.rest()
    table = board.table(report, at_terminal=is_terminal(sys.stdout))
    await write(sys.stdout, "".join(f"{line}\n" for line in table))
    await screen.print(*_advice(report))


def _advice(report: BatchReport[Any]) -> list[str]:
    counts, lines = Counter(job.status for job in report.jobs), []
    if report.halted:
        lines.append(yellow(f"Halted: {one_line(report.halted.message)}"))
    if earlier := sum(job.earlier for job in report.jobs):
        lines.append(
            dim(f"{counted(earlier, 'job')} had ended before. A new --name starts afresh.")
        )
    if denied := sum(job.denied for job in report.jobs):
        lines.append(yellow(f"{counted(denied, 'call')} denied: see --allow, --mode and --defer."))
        if any(job.denied and job.status == "completed" for job in report.jobs):
            lines.append("A job that completed runs again only under a new --name.")
    if counts["waiting"]:
        lines.append(f"Decide what waits: {safe(command_line('approvals'))}")
    if report.halted and report.halted.code == "budget_exceeded":
        lines.append("To go on, raise --max-cost or --max-tokens. What was used still counts.")
    elif counts["waiting"] or counts["stopped"] or counts["queued"]:
        lines.append("Run the same command again to go on.")
    if failed := sum(job.status in _FAILED for job in report.jobs):
        lines.append(f"Add --retry to go on with the {counted(failed, 'job')} that did not finish.")
    return lines


def _exit_status(report: BatchReport[Any]) -> int:
    statuses = {job.status for job in report.jobs} - {"completed"}
    if statuses and (report.halted or statuses - {"waiting", "queued", "timed_out"}):
        return 1
    return 124 if "timed_out" in statuses else 3 if statuses else 0
