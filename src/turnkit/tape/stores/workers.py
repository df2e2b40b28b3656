"""Threads that do a store's blocking work, each on a connection of its own.

They belong to no event loop, and never keep the process from exiting.
"""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from turnkit.core.errors import StoreError

TIMEOUT_SECONDS = 30.0
"""How long a store may take over one operation: waiting for a lock, a disk or a restart."""

BULK_TIMEOUT_SECONDS = 600.0
"""The same for work that grows with the tape, such as importing or deleting it."""


@dataclass(slots=True)
class Job:
    work: Callable[[Any], Any]
    """Takes the connection."""
    writes: bool = False
    durable: bool = False
    erases: bool = False
    """Whether old copies of the data must go too."""
    landed: Callable[[Any, Any], bool] | None = None
    """Given a connection and the result of a try whose commit went unanswered: did it commit?"""
    timeout: float = TIMEOUT_SECONDS
    result: Any = None
    error: BaseException | None = None


class Runner(Protocol):
    def run(self, jobs: list[Job]) -> None:
        """Give each job its result or its error. Raising fails them all."""

    def close(self) -> None: ...


@dataclass(slots=True)
class _Ticket:
    job: Job | None
    """None stops a thread."""
    future: asyncio.Future[Any]
    timer: asyncio.TimerHandle


class Workers:
    """Up to `threads` threads, each of which takes up to `batch` waiting jobs at a time."""

    def __init__(self, label: str, runner: Callable[[], Runner], threads: int, batch: int) -> None:
        self._label = label
        self._runner = runner
        self._limit = threads
        self._batch = batch
        self._lock = threading.Lock()
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._threads = 0
        self._open: list[asyncio.Future[Any]] = []
        """Unfinished jobs, counted for as long as another thread may be started."""
        self._queue: SimpleQueue[_Ticket | None] = SimpleQueue()

    def submit(self, job: Job) -> asyncio.Future[Any]:
        ticket = self._ticket(job, job.timeout)
        with self._lock:
            if self._pid != os.getpid():  # Threads do not survive a fork.
                self._reset()
            if self._threads < self._limit:
                self._open = [future for future in self._open if not future.done()]
                self._open.append(ticket.future)
                if len(self._open) > self._threads:
                    self._spawn()
            self._queue.put(ticket)
        return ticket.future

    def _spawn(self) -> None:
        arguments = self._runner(), self._queue, self._batch
        threading.Thread(None, _serve, "turnkit-store", arguments, daemon=True).start()
        weakref.finalize(self, self._queue.put, None)
        self._threads += 1

    async def close(self) -> None:
        """Finish the waiting jobs and stop. A later job starts anew."""
        with self._lock:
            stops = [self._ticket(None, TIMEOUT_SECONDS) for _ in range(self._threads)]
            for stop in stops:
                self._queue.put(stop)
            self._reset()
        await asyncio.gather(*(stop.future for stop in stops))

    def _ticket(self, job: Job | None, timeout: float) -> _Ticket:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        return _Ticket(job, future, loop.call_later(timeout, _expire, future, self._label, timeout))


def _expire(future: asyncio.Future[Any], label: str, timeout: float) -> None:
    if not future.done():
        future.set_exception(StoreError(f"{label} did not answer in {timeout:g} s", retryable=True))


def _serve(runner: Runner, queue: SimpleQueue[_Ticket | None], batch: int) -> None:
    while _serve_batch(runner, queue, batch):
        pass


def _serve_batch(runner: Runner, queue: SimpleQueue[_Ticket | None], batch: int) -> bool:
    """Its own function, so that an idle thread holds on to no job."""
    taken = [queue.get()]
    with suppress(Empty):
        while (last := taken[-1]) and last.job and len(taken) < batch:
            taken.append(queue.get_nowait())
    tickets = [ticket for ticket in taken if ticket]
    if jobs := [ticket.job for ticket in tickets if ticket.job and not ticket.future.done()]:
        try:
            runner.run(jobs)
        except Exception as error:
            for job in jobs:
                job.error = error
    goes_on = bool((last := taken[-1]) and last.job)
    if not goes_on:
        runner.close()
    for loop in {ticket.future.get_loop() for ticket in tickets}:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_resolve, [t for t in tickets if t.future.get_loop() is loop])
    return goes_on


def _resolve(tickets: list[_Ticket]) -> None:
    for ticket in tickets:
        ticket.timer.cancel()
        if ticket.future.done():
            continue
        if ticket.job and ticket.job.error:
            ticket.future.set_exception(ticket.job.error)
        else:
            ticket.future.set_result(ticket.job and ticket.job.result)
