"""A batch for a person: a line for each job that ends, a table of those at work, and a summary."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import turnkit as tk
from turnkit.app.display.lines import call_line, usage_text
from turnkit.app.display.screen import Screen
from turnkit.app.display.text import bold, counted, cyan, dim, green, one_line, red, yellow
from turnkit.fleet.batch import BatchReport, JobReport

MAX_LIVE_ROWS = 12
"""Jobs at work that the table shows. It counts the rest."""
MAX_REPORT_ROWS = 100
"""Jobs in the closing report at a terminal. Past this, it leaves out those that completed."""
MAX_FILES_SHOWN = 3
"""Changed files that a row names."""
MAX_ANSWER_SHOWN = 100
"""Characters of the answer in the row of a job that changed nothing."""
REDRAW_INTERVAL = 0.25
"""Seconds between updates of the table."""

_NAME_WIDTH = 36
_BAR_WIDTH = 20
_AT_WORK = ("running", "paused", "blocked")
_STYLES: dict[str, Callable[[str], str]] = {
    "completed": green,
    "running": cyan,
    "failed": red,
    "timed_out": red,
    "queued": dim,
}


class Board:
    """The progress callback of a batch of `total` jobs. An update costs the same at any size."""

    def __init__(self, screen: Screen, base: str, total: int, *, live: bool) -> None:
        self.jobs: dict[str, JobReport[Any]] = {}
        self._screen, self._base, self._total, self._live = screen, base, total, live
        self._counts: Counter[str] = Counter()
        self._cost, self._tokens = 0.0, 0
        self._began: dict[str, float] = {}
        """For each job at work."""
        self._in_folder: Counter[str] = Counter()
        self._width = 0

    async def __call__(self, job: JobReport[Any]) -> None:
        old, self.jobs[job.tape] = self.jobs.get(job.tape), job
        self._count(job, 1)
        if old is None:
            self._in_folder[job.cwd] += 1
            if len(self.jobs) == self._total:
                self._width = max(map(len, ["JOB", *map(self.name, self.jobs.values())]))
            return
        self._count(old, -1)
        if job.status in _AT_WORK:
            self._began.setdefault(job.tape, time.monotonic())
        else:
            self._began.pop(job.tape, None)
        if job.status not in (old.status, "queued") and not (self._live and job.status in _AT_WORK):
            tally = f"[{self._ended:{len(str(self._total))}}/{self._total}]"
            async with self._screen.lock:
                await self._screen.print(f"{dim(tally)} {self._row(job, len(tally) + 1)}")

    def _count(self, job: JobReport[Any], sign: int) -> None:
        self._counts[job.status] += sign
        self._cost += sign * (job.usage.cost or 0.0)
        self._tokens += sign * job.usage.total_tokens

    @property
    def _ended(self) -> int:
        return len(self.jobs) - len(self._began) - self._counts["queued"]

    def name(self, job: JobReport[Any]) -> str:
        """Its folder and, where that does not tell it apart, its prompt."""
        name = one_line(job.cwd.removeprefix(os.path.join(self._base, "")))
        shared = self._in_folder[job.cwd] > 1
        if job.cwd == self._base:
            return one_line(job.prompt, _NAME_WIDTH)
        room = _NAME_WIDTH // 2 if shared else _NAME_WIDTH
        name = name if len(name) <= room else f"…{name[1 - room :]}"
        return f"{name}: {one_line(job.prompt, _NAME_WIDTH - len(name) - 2)}" if shared else name

    def _row(self, job: JobReport[Any], indent: int = 0, *, live: bool | None = None) -> str:
        status = _STYLES.get(job.status, yellow)(f"{_words(job.status):11}")
        used = _used(job.usage.cost, job.usage.total_tokens)
        room = max(self._screen.width - indent - self._width - 26, 20)
        if job.call:
            detail = call_line(job.call, job.cwd, room)
        else:
            detail = one_line(
                _detail(job), room if (self._live if live is None else live) else None
            )
        return f"{status} {self.name(job):{self._width}} {used:>10}  {detail}".rstrip()

    async def animate(self) -> None:
        """Keep the screen's footer current, until cancelled."""
        while self._live:
            now, rows = time.monotonic(), [""]
            for tape, began in list(self._began.items())[:MAX_LIVE_ROWS]:
                clock = "{:2}:{:02}".format(*divmod(int(now - began), 60))
                indent = 2 * len(str(self._total)) + 3
                rows.append(f"{dim(f'{clock:>{indent}}')} {self._row(self.jobs[tape], indent + 1)}")
            if (more := len(self._began) - MAX_LIVE_ROWS) > 0:
                rows.append(dim(f"… and {more:,} more"))
            self._screen.running = {str(number): row for number, row in enumerate(rows)}
            filled = _BAR_WIDTH * self._ended // self._total
            parts = [f"{'█' * filled:░<{_BAR_WIDTH}} {self._ended:,}/{self._total:,}"]
            if failed := self._counts["failed"] + self._counts["timed_out"]:
                parts.append(f"{failed:,} failed")
            parts.append(_used(self._cost, self._tokens))
            self._screen.activity = " · ".join(filter(None, parts))
            await asyncio.sleep(REDRAW_INTERVAL)

    def table(self, report: BatchReport[Any], *, at_terminal: bool) -> list[str]:
        jobs = report.jobs
        if at_terminal and len(jobs) > MAX_REPORT_ROWS:
            jobs = tuple(job for job in jobs if job.status not in ("completed", "queued"))
            jobs = jobs[:MAX_REPORT_ROWS]
        lines = [bold(f"{'TAPE':8} {'STATUS':11} {'JOB':{self._width}} {'USED':>10}  CHANGES")]
        for job in jobs:
            tape = "" if job.status == "queued" else job.tape[-8:]
            lines.append(f"{dim(f'{tape:8}')} {self._row(job, 9, live=at_terminal)}")
        if more := len(report.jobs) - len(jobs):
            lines.append(dim(f"… and {more:,} more: a pipe or --json gets them all"))
        counts = Counter(job.status for job in report.jobs).most_common()
        statuses = ", ".join(f"{count:,} {_words(status)}" for status, count in counts)
        summary = f"{counted(len(report.jobs), 'job')}: {statuses} · {usage_text(report.usage)}"
        return [*(lines if jobs else ()), summary]


def _words(status: str) -> str:
    return status.replace("_", " ")


def _used(cost: float | None, tokens: int) -> str:
    if cost:
        return f"${cost:,.{2 if cost >= 1 else 4}f}"
    return f"{tokens:,} tok" if tokens else ""


def _detail(job: JobReport[Any]) -> str:
    if job.status == "blocked":
        return "another process is at work in this folder"
    parts = []
    if job.changed:
        names = ", ".join(job.changed[:MAX_FILES_SHOWN])
        more = ", …" if len(job.changed) > MAX_FILES_SHOWN else ""
        parts.append(f"{counted(len(job.changed), 'file')}: {names}{more}")
    elif job.status == "completed":
        parts.append("no changes" if job.by_git else "no edits")
    if job.denied:
        parts.append(f"{counted(job.denied, 'call')} denied")
    for request in job.pending:
        kind = "question" if isinstance(request, tk.QuestionRequest) else "approval"
        parts.append(f"{kind} {request.id[-8:]}")
    if job.status == "completed" and job.text.strip() and not job.changed:
        parts.append(one_line(job.text, MAX_ANSWER_SHOWN))
    return " · ".join([job.error.message, *parts] if job.error else parts)
