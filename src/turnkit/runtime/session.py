"""One CLI process with its driver, from its start to the end of its tree."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from turnkit.core.errors import Crashed, NotInstalled, TurnError
from turnkit.core.events import Notice, ReasoningDelta, Retrying, TextDelta
from turnkit.core.messages import Message
from turnkit.core.results import KeptProcess
from turnkit.process import Child, spawn
from turnkit.runtime.driver import Actions, Ask, Driver, Gate, Invoke, Link, Lost, Ready
from turnkit.runtime.reach import sandbox_needs
from turnkit.tape.records import Handle

if TYPE_CHECKING:
    from turnkit.process.sandboxes import Confinement

START_TIMEOUT = 120.0
"""Seconds for a CLI to start and open its conversation."""
EXIT_TIMEOUT = 2.0
"""Seconds for a CLI to exit, once its output has ended."""
STDERR_SHOWN = 2_000
"""The characters of stderr in the message of a crash."""

_WORK = (TextDelta, ReasoningDelta, Message, Gate, Invoke, Ask, Retrying)
_CREDENTIAL = re.compile(
    r"""(?ix) ( (?:bearer|basic)\s+ | (?:key|token|secret|password)\w*["']?\s*[:=]\s*["']? | \bsk- )
    [^\s"']{8,}"""
)
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Session:
    child: Child
    link: Link

    def __init__(self, name: str, driver: Driver) -> None:
        self.name = name
        self.driver = driver
        self.handle: Handle | None = None
        self.place: tuple[object, str] | None = None
        """The uid of the tape and the id of the turn that it last served."""
        self.unread: list[bytes] = []
        self.notices: list[Notice] = []
        """What it said while it was prewarmed, for its first turn."""
        self.confinement: Confinement | None = None
        self._owned = AsyncExitStack()

    async def start(self) -> None:
        from tempfile import TemporaryDirectory

        scratch = TemporaryDirectory(prefix="turnkit-", ignore_cleanup_errors=True)
        command = self.driver.command(self._owned.enter_context(scratch))
        launch = self.driver.launch
        if launch.sandbox:
            from turnkit.process.sandboxes import confine

            needs = sandbox_needs(type(self.driver), launch)
            needs = replace(needs, write=(*needs.write, scratch.name), control_ports=command.ports)
            self.confinement = await confine(launch.sandbox, launch.cwd, launch.env, needs)
            self._owned.push_async_callback(self.confinement.aclose)
        start = self.confinement.spawn if self.confinement else spawn
        try:
            self.child = await start(command.argv, cwd=command.cwd, env=command.env)
        except OSError as error:
            install = self.driver.provider.install
            raise NotInstalled(f'{self.name} cannot be run ({error}): run "{install}"') from error
        self._owned.push_async_callback(self.driver.unlink)
        self._owned.push_async_callback(self.child.kill)
        self.link = await self.driver.link(self.child)

    async def read(self) -> Iterator[bytes] | None:
        """The next lines, or None if the process has gone."""
        lines, self.unread = self.unread or await self.link.read_lines(), []
        return iter(lines) if lines else None

    async def unattended(self, actions: Actions = ()) -> bool:
        """Serve the process outside any turn. True at `Ready`; False if it exits or sets to work.

        A request for a tool gets no reply here: the caller ends the process instead.
        """
        ready = False
        lines: Iterator[bytes] | None = iter(())
        while True:
            for action in actions:
                if isinstance(action, bytes):
                    self.link.write(action)
                elif isinstance(action, Ready):
                    self.handle, ready = action.handle, True
                elif isinstance(action, Notice) and self.handle is None:
                    self.notices.append(action)
                elif isinstance(action, _WORK):
                    return False
            if ready:
                self.unread = list(lines or ())
                return True
            while (line := next(lines or iter(()), None)) is None:
                if (lines := await self.read()) is None:
                    return False
            actions = self.driver.receive(line)

    async def obituary(self) -> TurnError | Lost:
        """Why the process went before its time."""
        try:
            ending = f"exited with status {await asyncio.wait_for(self.child.wait(), EXIT_TIMEOUT)}"
        except TimeoutError:
            ending = "stopped answering"
        stderr = _CREDENTIAL.sub(r"\1[redacted]", _CONTROL.sub("", self.child.stderr_tail)).strip()
        said = f": {stderr[-STDERR_SHOWN:]}" if stderr else ""
        crash = Crashed(f"{self.name} {ending} before it finished the turn{said}")
        return self.driver.explain(stderr) or crash

    async def finish(self, *, keep: bool) -> tuple[KeptProcess, ...]:
        """Let the CLI save its state and exit. With `keep`, what its tools detached lives on."""
        try:
            return await self.child.finish(keep=keep, grace=self.driver.provider.exit_timeout)
        finally:
            await self.kill()

    async def kill(self) -> None:
        await self._owned.aclose()
