"""One job's turns on its tape. Every step can be taken again, by any process, to no new effect.

Around each turn are two notes: the folder as it was before, and what had changed after.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

from msgspec.structs import replace

from turnkit.core.errors import StoreError, TurnError
from turnkit.core.events import ToolCall, UsageUpdated
from turnkit.core.results import TurnResult, Usage
from turnkit.fleet.batch.changes import changed_since, snapshot
from turnkit.fleet.batch.jobs import Job
from turnkit.fleet.batch.report import JobReport, JobStatus, Progress
from turnkit.tape import Marked, MarkTaken
from turnkit.tape import records as r
from turnkit.turn.agent import Agent
from turnkit.turn.board import board_of
from turnkit.turn.following import follow_turn
from turnkit.turn.handle import TurnHandle
from turnkit.turn.output import Expected
from turnkit.turn.results import final_result, outcome

FIRST_PAUSE = 5.0
"""Seconds of pause after a rate limit that names none. It doubles with each in a row."""
MAX_PAUSE = 60 * 60.0
"""Seconds of pause after one rate limit, whatever the provider asks for."""
RESUBMIT_INTERVAL = 30.0
"""Seconds between submissions of a turn that runs elsewhere, in case its host has died."""
START_GRACE = 5.0
"""Seconds that a turn gets to become durable, and so resumable, once its batch is cancelled."""

_GO_ON = "An earlier attempt at this task was cut off. Keep what is already done, and finish it:"

Start = Callable[..., Awaitable[TurnHandle]]


class Attempts:
    def __init__(
        self, agent: Agent, tape: str, job: Job, expected: Expected | None, alone: bool
    ) -> None:
        self.prompt, self.cwd = job.prompt, os.fspath(job.cwd)
        self.tape = tape
        self.alone = alone
        """Whether it has its folder to itself. If not, git cannot tell whose a change is."""
        self.results: list[TurnResult[Any]] = []
        """Of the turns that have ended and have their closing note."""
        self.closings: list[r.JobAfter] = []
        self.open = False
        """Whether a turn after those has begun."""
        self.inherited = 0
        """How many turns had ended before this run."""
        self._tapes, self._expected = agent.tapes, expected

    @property
    def _id(self) -> str:
        return f"{self.tape}.{len(self.results) + 1}"

    @property
    def rate_limits(self) -> int:
        """How many of this run's latest turns met one, each after the other."""
        count = 0
        for result in self.results[self.inherited :]:
            count = count + 1 if is_rate_limited(result) else 0
        return count

    async def load(self) -> None:
        notes = {each.mark: each for each in await self._tapes.marks(f"batch/{self.tape}.")}
        while closing := notes.get(self._mark("after")):
            result = await final_result(self._tapes, self._id)
            assert result is not None
            self._add(result, closing)
        self.inherited = len(self.results)
        if self._mark("before") in notes:
            self.open = True
            self.inherited += await final_result(self._tapes, self._id) is not None

    def report(self, status: JobStatus, unended: TurnResult[Any] | None = None) -> JobReport[Any]:
        results = [*self.results, unended] if unended else self.results
        report: JobReport[Any] = JobReport(
            self.prompt,
            self.cwd,
            self.tape,
            status,
            turns=len(self.results),
            usage=sum((result.usage for result in results), Usage()),
            changed=tuple(sorted({path for each in self.closings for path in each.changed})),
            by_git=bool(self.closings) and all(each.by_git for each in self.closings),
            denied=sum(len(result.denied) for result in results),
        )
        if not results or status == "running":
            return report
        last = results[-1]
        output = outcome(last, self._expected).output if status == "completed" else None
        return replace(
            report, text=last.text, output=output, pending=last.pending, error=last.error
        )

    async def take(self, start: Start, progress: Progress | None) -> TurnResult[Any]:
        """Begin or continue the next turn. If that ends for good, it is added to `results`."""
        before = await self._note("before", self._opening)
        self.open = True
        try:
            result = await self._play(start, progress)
        except TurnError as error:
            if error.result is None:
                raise
            result = error.result
        if (final := await final_result(self._tapes, self._id)) is None:
            return result
        self._add(final, await self._note("after", lambda: self._closing(before, final)))
        return final

    def _add(self, result: TurnResult[Any], closing: Marked) -> None:
        self.results.append(result)
        self.closings.append(cast(r.JobAfter, closing.entry.record()))
        self.open = False

    def _mark(self, when: str) -> str:
        return f"batch/{self._id}/{when}"

    async def _note(self, when: str, make: Callable[[], Awaitable[r.Record]]) -> Marked:
        """The first one to be written stands."""
        mark = self._mark(when)
        while (marked := await self._tapes.marked(mark)) is None:
            with suppress(MarkTaken):
                await self._tapes.append(self.tape, await make(), marks=[mark])
        return marked

    async def _play(self, start: Start, progress: Progress | None) -> TurnResult[Any]:
        id, live = self._id, board_of(self._tapes).live
        heard = any(not each.error or each.error.delivered for each in self.results)
        prompt = f"{_GO_ON}\n\n{self.prompt}" if heard else self.prompt
        while True:
            starting = asyncio.ensure_future(start(prompt, id=id, tape=self.tape, cwd=self.cwd))
            try:
                handle = await asyncio.shield(starting)  # Cancelling it would end the turn.
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if id in live else RESUBMIT_INTERVAL):
                        return await self._watch(handle, progress)
            except BaseException:
                await self._suspend(starting)
                raise

    async def _suspend(self, starting: asyncio.Future[TurnHandle]) -> None:
        """Leave the turn to the next run. One that a worker has goes on."""
        if not starting.done():
            with suppress(Exception):
                await asyncio.wait_for(starting, START_GRACE)
        if turn := board_of(self._tapes).live.get(self._id):
            turn.stop("suspended")
            await turn.agent.turns[turn].wait()

    async def _watch(self, handle: TurnHandle, progress: Progress | None) -> TurnResult[Any]:
        if progress is None:
            return await handle.result()
        ending = asyncio.ensure_future(handle.result())
        telling = asyncio.ensure_future(self._tell(progress))
        try:
            await asyncio.wait([ending, telling], return_when=asyncio.FIRST_COMPLETED)
            if not ending.done():
                telling.result()  # Raises if the callback did.
            return await ending
        finally:
            ending.cancel()
            telling.cancel()
            await asyncio.gather(ending, telling, return_exceptions=True)

    async def _tell(self, progress: Progress) -> None:
        report = so_far = self.report("running")
        with suppress(StoreError):  # The turn meets that too, and says so.
            async for _, event in follow_turn(self._tapes, self.tape, self._id, 0):
                if isinstance(event, ToolCall):
                    await progress(report := replace(report, call=event))
                elif isinstance(event, UsageUpdated):
                    await progress(report := replace(report, usage=so_far.usage + event.usage))

    async def _opening(self) -> r.JobBefore:
        found = await asyncio.to_thread(snapshot, self.cwd) if self.alone else None
        return found or r.JobBefore()

    async def _closing(self, before: Marked, result: TurnResult[Any]) -> r.JobAfter:
        earlier = cast(r.JobBefore, before.entry.record())
        found = await asyncio.to_thread(changed_since, earlier, self.cwd)
        changed = await self._edited(before.entry.id) | (found or set())
        asked = result.error.retry_after if result.error else None
        pause = min(FIRST_PAUSE * 2**self.rate_limits if asked is None else asked, MAX_PAUSE)
        not_before = time.time() + pause if is_rate_limited(result) else 0.0
        return r.JobAfter(tuple(sorted(changed)), found is not None, not_before)

    async def _edited(self, after: int) -> set[str]:
        """The files of the edits that completed."""
        edited: set[str] = set()
        async for _, event in follow_turn(self._tapes, self.tape, self._id, after):
            if isinstance(event, ToolCall) and (event.kind, event.status) == ("edit", "completed"):
                paths = (os.path.realpath(os.path.join(self.cwd, path)) for path in event.paths)
                edited.update(path.removeprefix(os.path.join(self.cwd, "")) for path in paths)
        return edited


def is_rate_limited(result: TurnResult[Any]) -> bool:
    return result.error is not None and result.error.code == "rate_limited"
