"""Run blocking functions off the event loop.

asyncio's executor has a handful of threads, which a few slow tools would fill, and joins them at
exit, which one hung tool would block. These threads grow with demand and are daemons.
"""

import asyncio
import contextlib
import contextvars
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")

MAX_THREADS = 4096
"""How many blocking calls run at once in a process. One more fails at once."""

IDLE_SECONDS = 10.0
"""How long a thread waits for more work before it ends."""

QUICK_SECONDS = 0.0002
"""How long the event loop stands still for a function whose last call took less than this."""


class _Job:
    __slots__ = ("context", "error", "function", "running", "seconds", "value", "waiter")

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.context = contextvars.copy_context()
        self.value: Any = None
        self.error: BaseException | None = None
        self.seconds = 0.0
        self.waiter: asyncio.Future[None] | None = None
        self.running = threading.Lock()
        self.running.acquire()

    def run(self) -> None:
        start = time.perf_counter()
        try:
            self.value = self.context.run(self.function)
        except SystemExit as error:  # As in any thread, `sys.exit` does not end the program.
            self.error = RuntimeError(f"the function called sys.exit({error.code!r})")
        except BaseException as error:
            self.error = error
        self.seconds = time.perf_counter() - start

    def report(self) -> None:
        self.running.release()
        if self.waiter is not None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self.waiter.get_loop().call_soon_threadsafe(_wake, self.waiter)

    async def wait(self) -> None:
        # `report` does these two in the other order, so at least one side sees the other.
        self.waiter = asyncio.get_running_loop().create_future()
        if self.running.locked():
            await self.waiter


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle: list[SimpleQueue[_Job]] = []
        self._room = threading.Semaphore(MAX_THREADS)

    def submit(self, job: _Job) -> None:
        try:
            inbox = self._idle.pop()  # The latest, so that the others can time out.
        except IndexError:
            inbox = self._start()
        inbox.put(job)

    def _start(self) -> SimpleQueue[_Job]:
        if not self._room.acquire(blocking=False):
            raise RuntimeError(f"{MAX_THREADS} blocking calls are running already")
        inbox: SimpleQueue[_Job] = SimpleQueue()
        try:
            threading.Thread(target=self._work, args=[inbox], name="turnkit", daemon=True).start()
        except RuntimeError:
            self._room.release()
            raise
        return inbox

    def _work(self, inbox: SimpleQueue[_Job]) -> None:
        while True:
            try:
                job = inbox.get(timeout=IDLE_SECONDS)
            except Empty:
                try:
                    self._idle.remove(inbox)
                except ValueError:  # Taken just now, so a job is on its way.
                    continue
                self._room.release()
                return
            job.run()
            self._idle.append(inbox)
            job.report()
            del job


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.reset)


class Threaded(Generic[T]):
    """A blocking function as an async one, which runs with the caller's context variables.

    If the caller is cancelled, the function runs on and its result is dropped.
    """

    def __init__(self, function: Callable[..., T]) -> None:
        self._function = function
        self._quick = True

    async def __call__(self, /, **arguments: Any) -> T:
        job = _Job(partial(self._function, **arguments))
        _pool.submit(job)
        # Waiting on the spot costs far less than being woken through the loop's pipe.
        if not (self._quick and job.running.acquire(timeout=QUICK_SECONDS)):
            self._quick = False
            await job.wait()
            self._quick = job.seconds < QUICK_SECONDS
        if job.error is not None:
            raise job.error
        return cast(T, job.value)


async def in_thread(function: Callable[[], T]) -> T:
    """Call a blocking function once."""
    return await Threaded(function)()
