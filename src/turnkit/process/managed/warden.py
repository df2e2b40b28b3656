"""The process that looks after one managed command: its log, its readiness and its restarts.

It is the host of the command's supervisor, so the tree ends even if the warden is killed. SIGTERM
asks it to stop, and SIGUSR1 for a new run. It answers through its record.
"""

import asyncio
import os
import pickle
import re
import signal
import sys
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from turnkit.core.errors import UsageError
from turnkit.process.child import Child, despite_cancellation, spawn
from turnkit.process.managed.log import LogWriter, Secrets, plain
from turnkit.process.managed.plan import Plan
from turnkit.process.managed.ready import Port, Url
from turnkit.process.managed.registry import POLL_INTERVAL, Record, Slot, State
from turnkit.process.sandboxes.confinement import confine_program
from turnkit.process.supervisor import WATCH_INTERVAL
from turnkit.process.table import Process, family, system_table

MAX_BACKOFF = 30.0
"""The most seconds that doubling makes a restart wait."""

STABLE_AFTER = 60.0
"""Seconds that a run must stay ready for the count of restarts in a row to start over."""

SETTLE = 0.25
"""Seconds to watch for an early failure, where there is neither a check nor a restart policy."""

LINGER = 24 * 60 * 60.0
"""Seconds that a process stays listed, with its log, after it has ended by itself."""

PROBE_INTERVAL = 0.05
"""Seconds between probes of a port or a URL."""

MAX_READY_LINE = 8 * 1024
"""Bytes of an unfinished line in which the ready text is still looked for."""


class _NotReady(Exception):
    pass


class Warden:
    def __init__(self, slot: Slot, record: Record, plan: Plan) -> None:
        self.slot, self.record, self.plan = slot, record, plan
        self.log = LogWriter(slot.path, plan.max_log)
        self.ordered = asyncio.Event()
        self.stopping = False
        self.ready_at: float | None = None

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGUSR1, self.ordered.set)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, self.stop)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self.watch()
        while True:
            work = asyncio.create_task(self.keep_running())
            work.add_done_callback(lambda task: None if task.cancelled() else self.stop())
            await self.ordered.wait()
            work.cancel()
            with suppress(asyncio.CancelledError):
                await work
            if self.stopping:
                return
            self.ordered.clear()
            self.record = replace(self.record, orders=self.record.orders + 1)
            self.enter("starting", pid=None, restarts=self.record.process.restarts + 1)

    def stop(self) -> None:
        self.stopping = True
        self.ordered.set()

    def watch(self) -> None:
        """Stop with the owner, and when the record is deleted, as then nobody else could."""
        if self.plan.owner not in (None, os.getppid()) or not self.slot.path.exists():
            self.stop()
        asyncio.get_running_loop().call_later(WATCH_INTERVAL, self.watch)

    def enter(self, state: State, **changes: Any) -> None:
        process = replace(self.record.process, state=state, since=time.time(), **changes)
        self.record = replace(self.record, process=process)
        with suppress(OSError):  # A full disk must not end the program.
            self.slot.write(self.record)

    async def keep_running(self) -> None:
        plan, in_a_row, delay = self.plan, 0, self.plan.backoff
        while True:
            returncode, reason = await self.run()
            failed = returncode != 0 or (self.ready_at is None and plan.check is not None)
            if self.ready_at and time.monotonic() - self.ready_at > STABLE_AFTER:
                in_a_row, delay = 0, plan.backoff
            # Somebody waits to hear of a run that fails while starting, so it is not tried again.
            wanted = plan.restart == "always" or (plan.restart == "on-failure" and failed)
            if not wanted or self.record.process.state == "starting":
                break
            if in_a_row >= plan.max_restarts:
                reason += f", after {in_a_row} restarts in a row"
                break
            self.enter("restarting", pid=None, returncode=returncode, reason=reason)
            await asyncio.sleep(delay)
            in_a_row, delay = in_a_row + 1, max(delay, min(2 * delay, MAX_BACKOFF))
            self.enter("restarting", restarts=self.record.process.restarts + 1)
        self.enter("failed" if failed else "exited", pid=None, returncode=returncode, reason=reason)
        await asyncio.sleep(LINGER)

    async def run(self) -> tuple[int | None, str]:
        """Run the program once, until its whole tree has ended. Returns its status and why."""
        async with AsyncExitStack() as owned:
            return await self.run_within(owned)

    async def run_within(self, owned: AsyncExitStack) -> tuple[int | None, str]:
        plan, self.ready_at = self.plan, None
        if isinstance(plan.check, Port | Url) and await asyncio.to_thread(plan.check.answers):
            return None, f"something else already answers on {plan.check}"
        try:
            inside = None
            if plan.confined:
                inside = await confine_program(*plan.confined, plan.argv[0], plan.cwd, plan.env)
                owned.push_async_callback(inside.aclose)
            start = inside.spawn if inside else spawn
            child = await start(plan.argv, cwd=plan.cwd, env=plan.env, merge_stderr=True)
        except (OSError, UsageError) as error:
            return None, f"it cannot be run: {error}"
        said = asyncio.Event()
        copying = asyncio.create_task(self.copy(child, said))
        try:
            self.enter(self.record.process.state, pid=child.pid)
            if await self.becomes_ready(child, said):
                self.ready_at = time.monotonic()
                self.enter("running", returncode=None, reason=None)
            status = await child.wait()
        except _NotReady as error:
            return None, str(error)
        finally:
            # An order that comes meanwhile waits for the tree too.
            await despite_cancellation(self.end(child, copying))
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        early = plan.check is not None and self.ready_at is None
        return status, f"it {how}" + (" before it was ready" if early else "")

    async def copy(self, child: Child, said: asyncio.Event) -> None:
        """Log the output, and look for the ready text in it, so that no earlier run's counts."""
        check, secrets, line = self.plan.check, Secrets(self.plan.secrets), b""
        while chunk := await child.read():
            self.log.write(secrets.feed(chunk))
            if isinstance(check, re.Pattern) and not said.is_set():
                text = plain((line + chunk).decode(errors="replace"))
                if any(map(check.search, text.split("\n"))):
                    said.set()
                line = (line + chunk).rpartition(b"\n")[2][-MAX_READY_LINE:]
        self.log.write(secrets.feed(b""))

    async def becomes_ready(self, child: Child, said: asyncio.Event) -> bool:
        """False if the program exits first."""
        plan = self.plan
        if plan.check is None and plan.restart != "never":
            return True
        passing, exiting = asyncio.create_task(self.passes(said)), asyncio.create_task(child.wait())
        timeout = None if plan.check is None else plan.ready_timeout
        try:
            done, _ = await asyncio.wait(
                (passing, exiting), timeout=timeout, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            passing.cancel()
            exiting.cancel()
        if not done:
            awaited = "the ready text" if isinstance(plan.check, re.Pattern) else plan.check
            raise _NotReady(f"it was not ready after {timeout:g} s of waiting for {awaited}")
        return exiting not in done or said.is_set()

    async def passes(self, said: asyncio.Event) -> None:
        match self.plan.check:
            case None:
                await asyncio.sleep(SETTLE)
            case Port() | Url() as check:
                while not await asyncio.to_thread(check.answers):  # noqa: ASYNC110
                    await asyncio.sleep(PROBE_INTERVAL)
            case _:
                await said.wait()

    async def end(self, child: Child, copying: asyncio.Task[None]) -> None:
        # All get SIGTERM, because a shell or `npm run` would not pass it on.
        for member in _tree():
            system_table().signal(member, signal.SIGTERM)
        deadline = time.monotonic() + self.plan.grace
        while _tree() and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(POLL_INTERVAL)
        await child.kill()
        await copying


def _tree() -> list[Process]:
    """What runs below the supervisor."""
    me, rows = os.getpid(), system_table().scan()
    below = family([row for row in rows if row.parent == me], rows)
    return [row for row in below if row.parent != me and not row.zombie]


def main() -> None:
    if not (orders := sys.stdin.buffer.read()):
        return  # The host died before it gave any.
    path, record, plan = pickle.loads(orders)
    slot = Slot(Path(path))
    with asyncio.Runner() as runner:
        try:
            runner.run(Warden(slot, record, pickle.loads(plan)).serve())
        finally:
            slot.remove()
        os._exit(0)  # Without waiting for a probe that is still in its thread.
