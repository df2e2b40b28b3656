"""Takes each task from its acceptance, through its place in line and its turn, to its closing."""

import asyncio
import logging
import time
from collections import defaultdict
from contextlib import suppress

from turnkit.a2a.errors import Refusal
from turnkit.a2a.parts import as_prompt
from turnkit.a2a.register import Contents, Register, Task, digest
from turnkit.a2a.retention import Retention
from turnkit.a2a.settings import Settings
from turnkit.a2a.status import CANCELED, REJECTED, SUBMITTED, Status, ending_of, status_of
from turnkit.a2a.worker import BEGIN_PATIENCE, Worker
from turnkit.core.errors import HookError, NotFound, TapeWaiting, TurnError, UsageError
from turnkit.tape import records as r
from turnkit.tape.entry import now
from turnkit.tape.stores.memory import MemoryStore
from turnkit.turn.agent import Agent
from turnkit.turn.board import board_of
from turnkit.turn.chores import Chores
from turnkit.turn.handle import TurnHandle
from turnkit.turn.steward import Steward

ADOPTION_AGE = 1.0
"""Seconds for which a new task is left to the process that accepted it."""
CLOSING_INTERVAL = 0.25
"""Tasks that end within this many seconds are closed in one transaction."""
CLOSING_TIMEOUT = 1.0
"""Seconds at shutdown for closing the tasks whose turns have just ended."""

log = logging.getLogger("turnkit")


class Dispatcher:
    def __init__(self, agent: Agent, settings: Settings) -> None:
        self.agent, self.settings, self.tapes = agent, settings, agent.tapes
        self.register = Register(agent.tapes, agent.name)
        self.steward = Steward(
            agent, output=settings.output, drain_timeout=settings.drain_timeout, **settings.turn
        )
        self.steward.also.append(self._sweep)
        self.draining = False
        self._chores = Chores()
        self._workers: dict[str, Worker] = {}
        self._closing: set[str] = set()
        self._accepting = 0
        self._open: defaultdict[str, set[str]] = defaultdict(set)
        """Each caller's open tasks: those that sweeps have found, and those accepted here."""
        forgets = isinstance(agent.tapes.store, MemoryStore) and not settings.tape_name
        self._retention = Retention() if forgets else None

    async def drain(self) -> None:
        self.draining = True
        for worker in self._workers.values():
            if worker.queued:
                worker.job.cancel()
        await self.steward.drain()
        await self._chores.finish(CLOSING_TIMEOUT)
        await self.agent.stop_turns(resumable=True)  # One that got its lease only just now.

    async def accept(
        self, opened: r.TaskOpened, message: r.TaskMessage, *, first: bool, waits: bool
    ) -> Task:
        """Queue a task, or find it if this is a retry. `first`: its context is new.

        `waits`: the caller hears nothing until the task is at rest.
        """
        if refusal := self._refusal(opened.caller):
            if earlier := await self.register.find(opened.id):
                return earlier
            raise refusal
        fixed = self.settings.tape_name
        line = digest(self.register.scope, fixed or (opened.caller, opened.context_id))
        first = first and not fixed
        durable = not (first and waits)  # Else its turn's own commit, on the same tape, will do.
        self._accepting += 1
        counted = opened.id in self._open[opened.caller]
        self._open[opened.caller].add(opened.id)
        try:
            task, new = await self.register.open(
                opened, message, line, first=first, durable=durable
            )
        finally:
            self._accepting -= 1
        if new:
            self._open[opened.caller].add(task.id)  # A sweep may have missed it meanwhile.
            # A queue must not hold its messages in memory: each may be many megabytes.
            self._employ(task, None if task.opened.after else message)
        elif not counted:
            self._open[opened.caller].discard(task.id)
        return task

    def _refusal(self, caller: str) -> Refusal | None:
        settings = self.settings
        if self.draining:
            return Refusal(503, "The server is shutting down.")
        if len(self._open.get(caller, ())) >= settings.max_tasks_per_caller:
            limit = settings.max_tasks_per_caller
            return Refusal(429, f"You have {limit:,} unfinished tasks: wait for one or cancel one.")
        if len(self._workers) + self._accepting >= settings.max_tasks:
            return Refusal(503, f"The server has {settings.max_tasks:,} tasks queued or running.")
        return None

    async def status(self, task: Task) -> Status:
        status = await status_of(self.register, task)
        if status.final:
            self._open[task.opened.caller].discard(task.id)
        return status

    async def begun(self, task: Task) -> None:
        """Wait for a task's turn to begin, unless it has to queue."""
        if task.opened.after is None and (worker := self._workers.get(task.id)):
            await worker.beginning()

    async def change(self, task: Task, status: Status) -> Status:
        """The task's next status that differs from this one."""
        if status.state == SUBMITTED:
            while (found := await self.status(task)) == status:
                if self.draining:
                    raise Refusal(503, "The server is shutting down. The task stays queued.")
                await (worker := self._employ(task)).dequeued.wait()
                await worker.beginning()
                if worker.job.done() and await self.status(task) == status:
                    raise Refusal(503, "The task cannot begin now. It stays queued.")
            return found
        while True:
            head = (await self.tapes.info(task.opened.tape)).head
            if (found := await self.status(task)) != status:
                return found
            await self.tapes.changed(task.opened.tape, head)

    async def rest(self, task: Task, *, for_good: bool = False) -> Status:
        """Wait until the task ends or, unless `for_good`, needs someone."""
        status = None
        if worker := self._workers.get(task.id):
            await asyncio.wait([worker.job])
            if not (worker.job.cancelled() or worker.job.exception()):
                status = worker.job.result()
        status = status or await self.status(task)
        while not (status.final if for_good else status.at_rest):
            if self.draining:
                raise Refusal(503, "The server is shutting down. The task goes on elsewhere.")
            status = await self.change(task, status)
        return status

    async def cancel(self, task: Task, status: Status) -> Status:
        if status.state == SUBMITTED:
            await self._close(task, Status(CANCELED, now()))
            if (worker := self._workers.get(task.id)) and worker.queued:
                worker.job.cancel()
            elif worker:
                await worker.beginning()
        await self._stop(task.id)
        if (status := await self.status(task)).final:
            await self._close(task, status)
        return status

    async def _stop(self, id: str) -> None:
        with suppress(NotFound):  # It never began.
            await (await self.agent.attach(id)).cancel()

    def _employ(self, task: Task, message: r.TaskMessage | None = None) -> Worker:
        if (worker := self._workers.get(task.id)) is None:
            worker = self._workers[task.id] = Worker(task)
            worker.job = self._chores.add(self._work(worker, message))
            worker.job.add_done_callback(lambda _: self._dismiss(task.id))
            if self._retention:
                self._retention.use(task)
        return worker

    def _dismiss(self, id: str) -> None:
        worker = self._workers.pop(id)
        worker.dequeued.set()
        worker.begun.set()

    async def _work(self, worker: Worker, message: r.TaskMessage | None) -> Status | None:
        """With `message`, the task has just been accepted here, and is the first in its line."""
        task = worker.task
        if message or (status := await self.status(task)).state == SUBMITTED:
            ending = None
            try:
                handle = await self._begin(worker, message)
            except Refusal:
                return None
            except (UsageError, HookError) as error:
                log.warning("A2A task %s was rejected: %s", task.id, error)
                reason = "The agent cannot take this task."
                await self._close(task, Status(REJECTED, now(), reason=reason))
            else:
                worker.begun.set()
                ending = await self._see_through(task, handle, message) if handle else None
            status = ending or await self.status(task)
        if status.final and isinstance(self.tapes.store, MemoryStore):
            await self._close(task, status)
        elif status.final:
            self._closing.add(task.id)
            self._chores.add(self._close_with_others(task, status))
        return status

    async def _see_through(
        self, task: Task, handle: TurnHandle, message: r.TaskMessage | None
    ) -> Status | None:
        """Wait for the turn. Gives its ending, with its contents, if all of it ran here."""
        turn, contents = board_of(self.tapes).live.get(task.id), None
        if message and turn and turn.scope is None and not turn.stopped and not turn.resumed:
            turn.watchers.append((contents := Contents([message])).take)
        with suppress(TurnError):  # The caller learns of it from the tape.
            await handle.result()
            if contents and turn and not turn.parked:
                self._open[task.opened.caller].discard(task.id)
                return await ending_of(self.register, task, contents)
        return None

    async def _begin(self, worker: Worker, message: r.TaskMessage | None) -> TurnHandle | None:
        task, opened, fresh = worker.task, worker.task.opened, message is not None
        source, head = await self._wait_in_line(task), 0
        while True:
            if self.settings.tape_name:  # Turns from elsewhere may use it. Wait while still queued.
                await (writer := await self.tapes.hold(opened.tape)).release()
                head, fresh = writer.head, False
            if self.draining or (not fresh and await self.register.closing(task)):
                return None
            worker.dequeued.set()
            if source and source != opened.tape:
                with suppress(UsageError):  # Another process has forked it, or the source is gone.
                    await self.tapes.fork(source, to=opened.tape)
            message = message or (await self.register.contents(task)).messages[0]
            try:
                handle = await self.agent.start(
                    as_prompt(message.parts),
                    output=self.settings.output,
                    **self.settings.turn_options(opened),
                )
                break
            except TapeWaiting:
                if not self.settings.tape_name:
                    raise
                worker.dequeued.clear()
                await self.tapes.changed(opened.tape, head)
        # A process that cancels a queued task closes it, and then looks for its turn.
        known = not fresh or _age(task) >= BEGIN_PATIENCE
        if known and await self.register.closing(task):
            await handle.cancel()
        return handle

    async def _wait_in_line(self, task: Task) -> str | None:
        """Wait for the tasks before this one. Gives the tape of the last that had a turn."""
        after = task.opened.after
        while after and (earlier := await self.register.find(after)):
            status = await self.rest(earlier, for_good=bool(self.settings.tape_name))
            if status.entry:
                return earlier.opened.tape
            after = earlier.opened.after
        return None

    async def _close_with_others(self, task: Task, status: Status) -> None:
        try:
            await asyncio.sleep(-time.monotonic() % CLOSING_INTERVAL)
            await self._close(task, status)
        finally:
            self._closing.discard(task.id)

    async def _close(self, task: Task, status: Status) -> None:
        opened = task.opened
        closed = r.TaskClosed(
            task.id, opened.context_id, status.state, status.micros, status.reason
        )
        # If a turn's ending says the same, a sweep can write this again.
        await self.register.close(task, closed, durable=not status.entry)
        if self._retention:
            for id in self._retention.close(task):
                names = [self.settings.task_tape(id), self.settings.push_tape(id)]
                for tape in await self.tapes.store.lookup(names):
                    with suppress(UsageError):  # Someone else is using it.
                        await self.tapes.delete(tape.name)

    async def _sweep(self, unfinished: set[str]) -> None:
        """Begin the open tasks that have no turn, and close those whose turn has ended."""
        workers, ours = dict(self._workers), self._workers.keys() | self._closing
        counted = [(caller, id) for caller, ids in self._open.items() for id in ids]
        tasks = {task.id: task for task in await self.register.open_tasks()}
        for id, worker in workers.items():
            if worker.queued and (id not in tasks or id in unfinished):
                worker.job.cancel()  # Another process has cancelled it, or begun it.
            elif id not in tasks and id in unfinished:  # It was cancelled just as it began.
                self._chores.add(self._stop(id))
        for caller, id in counted:
            if id not in tasks and id not in self._workers:
                self._open[caller].discard(id)
        self._open = defaultdict(set, {caller: ids for caller, ids in self._open.items() if ids})
        for id in tasks.keys() - ours - self._closing:
            self._open[tasks[id].opened.caller].add(id)
            if id not in unfinished and _age(tasks[id]) > ADOPTION_AGE and not self.draining:
                self._employ(tasks[id])


def _age(task: Task) -> float:
    return abs(now() - task.micros) / 1e6  # Another machine's clock may be ahead.
