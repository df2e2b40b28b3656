"""Run blocking functions off the event loop.

asyncio's executor has a handful of threads, which a few slow tools would fill, and joins them at
exit, which one hung tool would block. These threads grow with demand and are daemons.
"""

import asyncio
import contextlib
import contextvars
import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar, cast

T = TypeVar("T")

MAX_THREADS = 4096
"""How many blocking calls run at once in a process. One more fails at once."""

IDLE_SECONDS = 10.0
"""How long a thread waits for more work before it ends."""


class _Job:
    __slots__ = ("context", "done", "error", "function", "value")

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.context = contextvars.copy_context()
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.value: Any = None
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            self.value = self.context.run(self.function)
        except BaseException as error:
            self.error = error

    def report(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self.done.get_loop().call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        if not self.done.done():
            self.done.set_result(None)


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


async def in_thread(function: Callable[[], T]) -> T:
    """Call `function` on a thread, with the caller's context variables.

    If the caller is cancelled, the function runs on and its result is dropped.
    """
    job = _Job(function)
    _pool.submit(job)
    await job.done
    if job.error is not None:
        raise job.error
    return cast(T, job.value)
