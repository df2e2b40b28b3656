"""Runs a batch: which job goes next, and what each kind of ending means for the rest."""

import asyncio
import inspect
import os
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypedDict, Unpack, cast, overload

from msgspec.structs import replace

from turnkit.core.errors import TurnError, UsageError
from turnkit.core.interactions import Interactions
from turnkit.core.results import Failure, Output, TurnResult
from turnkit.fleet.batch.attempts import Attempts, Start, is_rate_limited
from turnkit.fleet.batch.jobs import Job, by_tape, checked, name_for, outermost
from turnkit.fleet.batch.pace import Pace
from turnkit.fleet.batch.report import BatchReport, JobReport, Progress
from turnkit.turn.agent import Agent
from turnkit.turn.board import board_of, may_defer
from turnkit.turn.budget import Budget
from turnkit.turn.dispatch import check_portable
from turnkit.turn.options import Demand, TurnOptions, check_names, check_turn_options
from turnkit.turn.output import Expected

CONCURRENCY = 4
"""Jobs at a time, unless set."""
MAX_RATE_LIMITS = 10
"""Rate limits that one job meets in a row before the batch halts."""
MAX_FAILURES = 10
"""Jobs that fail in a row before the batch halts, since the cause is then hardly their own."""

_SHARED_CAUSES = {
    "rate_limited",
    "not_installed",
    "not_logged_in",
    "quota_exceeded",
    "budget_exceeded",
    "store_error",
}
"""Failures that any other job would have met as well."""


class BatchOptions(TypedDict, total=False):
    """What `run_batch` takes, besides `name` and `output`."""

    concurrency: int
    budget: Budget | None
    share_folders: bool
    retry: bool
    progress: Progress | None
    interactions: Interactions | None
    deps: Any
    caller: str | None
    timeout: float
    interaction_timeout: float


@overload
async def run_batch(
    agent: Agent,
    jobs: Iterable[Job],
    *,
    name: str,
    output: type[Output],
    **options: Unpack[BatchOptions],
) -> BatchReport[Output]: ...
@overload
async def run_batch(
    agent: Agent,
    jobs: Iterable[Job],
    *,
    name: str,
    output: Any = None,
    **options: Unpack[BatchOptions],
) -> BatchReport[Any]: ...
async def run_batch(
    agent: Agent,
    jobs: Iterable[Job],
    *,
    name: str,
    output: Any = None,
    **options: Unpack[BatchOptions],
) -> BatchReport[Any]:
    """Run those of the jobs that have not yet run under this `name`, and report on them all.

    A job's failure is in the report, not raised. If cancelled, it leaves running jobs resumable.
    """
    check_names(options, BatchOptions.__optional_keys__)
    if not (isinstance(name, str) and name):
        raise UsageError("a batch's name must be a string that is not empty")
    concurrency = options.pop("concurrency", CONCURRENCY)
    if not isinstance(concurrency, int) or concurrency < 1:
        raise UsageError(f"concurrency must be 1 or more, not {concurrency!r}")
    retry, progress = options.pop("retry", False), options.pop("progress", None)
    share = options.pop("share_folders", only_reads(agent))
    of_turn = cast(TurnOptions, options)
    check_turn_options(of_turn, may_defer(agent.tapes))
    if agent.dispatcher:
        check_portable(of_turn)
    budget = of_turn.get("budget") or Budget()  # So that a later cap counts this run too.
    budget = of_turn["budget"] = replace(budget, name=budget.name or name_for("batch", name))
    expected = None if output is None else Expected(output)
    shape, caps_cost = expected.shape if expected else None, budget.cost is not None

    jobs = checked(jobs, agent.setup.cwd, lambda cwd: agent.check(Demand(cwd, shape, caps_cost)))
    start = partial(agent.start, output=output, **of_turn | {"recoverable": False})
    run = _Run(agent, start, budget, concurrency, retry, progress)
    tops = outermost(os.fspath(job.cwd) for job in jobs)
    crowds = Counter(tops[os.fspath(job.cwd)] for job in jobs)
    each = [
        Attempts(agent, tape, job, expected, not share or crowds[tops[os.fspath(job.cwd)]] == 1)
        for tape, job in by_tape(name, jobs).items()
    ]
    await run.all(each, tops)
    return BatchReport.of(name, run.reports.values(), run.worded(run.pace.halted))


def only_reads(agent: Agent) -> bool:
    """Whether its policy lets it change nothing, so that its jobs share folders unless told."""
    return agent.setup.policy.mode == "plan" and not agent.setup.policy.allow


class _Run:
    def __init__(
        self,
        agent: Agent,
        start: Start,
        budget: Budget,
        concurrency: int,
        retry: bool,
        progress: Progress | None,
    ) -> None:
        self.reports: dict[str, JobReport[Any]] = {}
        self.pace = Pace(concurrency)
        self._tapes, self._start, self._budget = agent.tapes, start, budget
        self._concurrency, self._retry, self._progress = concurrency, retry, progress
        self._failures = 0

    async def all(self, jobs: list[Attempts], tops: dict[str, str]) -> None:
        due = [job for job in jobs if await self._review(job)]
        lanes: dict[str, list[Attempts]] = {}
        # What was cut off has its folder half changed, so it goes before all else there.
        for job in sorted(due, key=lambda job: (not job.open, not job.results)):
            lanes.setdefault(tops[job.cwd] if job.alone else job.tape, []).append(job)
        queue = iter(lanes.items())
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(self._concurrency, len(lanes))):
                    workers.create_task(self._work(queue))
        except ExceptionGroup as group:
            raise group.exceptions[0] from group.exceptions[0].__cause__

    async def _review(self, job: Attempts) -> bool:
        """Report where earlier runs left the job. True if it has more to do."""
        await job.load()
        last = job.results[-1] if job.results else None
        if last is None or job.open or self._deserves_another(last):
            if last:
                self.pace.slow_down(job.closings[-1].not_before)
            await self._tell(job.report("queued"))
            return True
        await self._tell(replace(job.report(last.status), earlier=True))
        return False

    def _deserves_another(self, result: TurnResult[Any]) -> bool:
        return result.status != "completed" and (self._retry or _is_shared(result.error))

    async def _tell(self, report: JobReport[Any]) -> None:
        self.reports[report.tape] = report = replace(report, error=self.worded(report.error))
        if self._progress:
            if not inspect.isawaitable(telling := self._progress(report)):
                raise UsageError("progress is not an async function")
            await telling

    def worded(self, failure: Failure | None) -> Failure | None:
        """A budget's name may be a digest, which tells a person nothing."""
        named = f"the budget {self._budget.name!r}"
        return failure and replace(
            failure, message=failure.message.replace(named, "the batch's budget")
        )

    async def _work(self, lanes: Iterator[tuple[str, list[Attempts]]]) -> None:
        for folder, jobs in lanes:
            if self.pace.halted:
                return
            async with self._alone_in(folder, jobs[0]) if jobs[0].alone else nullcontext():
                for job in jobs:
                    await self._see_through(job)
                    if self.pace.halted or self.reports[job.tape].status in ("waiting", "stopped"):
                        break

    @asynccontextmanager
    async def _alone_in(self, folder: str, job: Attempts) -> AsyncIterator[None]:
        """An empty tape's lease is the lock, as it reaches every process and outlives none."""
        name = name_for("folder", folder)
        if (lease := await self._tapes.hold(name, wait=False)) is None:
            await self._tell(job.report("blocked"))
            lease = await self._tapes.hold(name)
        try:
            yield
        finally:
            with suppress(UsageError, TurnError):  # Another process has taken it, or will.
                await lease.release()
                await self._tapes.delete(name)

    async def _see_through(self, job: Attempts) -> None:
        report: JobReport[Any] | None = None
        while report is None:
            async with self.pace.slot():
                try:
                    report = await self._step(job)
                except UsageError as error:  # Such as a folder that has gone since the check.
                    report = replace(job.report("failed"), error=Failure("usage_error", str(error)))
                except TurnError as error:
                    status = job.report("stopped" if _is_shared(error.failure) else "failed")
                    report = replace(status, error=error.failure)
                if report:
                    self._learn(report)
        await self._tell(report)

    async def _step(self, job: Attempts) -> JobReport[Any] | None:
        """Take one turn. None if the job needs another."""
        if not job.open:
            await self._check_budget()
        if self.pace.halted:
            return job.report("stopped" if job.results or job.open else "queued")
        await self._tell(job.report("running"))
        result = await job.take(self._start, self._progress and self._tell)
        if job.open:
            return job.report("waiting" if result.status == "waiting" else "stopped", result)
        if is_rate_limited(result) and job.rate_limits < MAX_RATE_LIMITS:
            self.pace.slow_down(job.closings[-1].not_before)
            await self._tell(job.report("paused"))
            return None
        if len(job.results) <= job.inherited and self._deserves_another(result):
            return None
        return job.report("stopped" if _is_shared(result.error) else result.status)

    async def _check_budget(self) -> None:
        tally = board_of(self._tapes).tally(self._budget.name or "")
        await tally.refresh(self._tapes)
        try:
            self._budget.check(tally.usage, tally.calls, more=True)
        except TurnError as error:
            self.pace.halt(error.failure)

    def _learn(self, report: JobReport[Any]) -> None:
        if report.status == "completed":
            self._failures = 0
            self.pace.speed_up()
        elif report.error and _is_shared(report.error):
            self.pace.halt(report.error)
        elif report.error and report.status in ("failed", "timed_out"):
            self._failures += 1
            if self._failures >= MAX_FAILURES:
                message = f"{MAX_FAILURES} jobs failed in a row: {report.error.message}"
                self.pace.halt(replace(report.error, message=message))


def _is_shared(failure: Failure | None) -> bool:
    return failure is not None and failure.code in _SHARED_CAUSES
