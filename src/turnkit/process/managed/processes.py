"""Managed processes as a program uses them: started with their options, and found by name."""

import asyncio
import builtins
import codecs
import logging
import os
import pickle
import shlex
import signal
import threading
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import msgspec

from turnkit.core.errors import NotFound, UsageError
from turnkit.process.child import despite_cancellation, encoded
from turnkit.process.managed import control
from turnkit.process.managed import plan as defaults
from turnkit.process.managed.log import LogReader, Secrets
from turnkit.process.managed.plan import Plan, Restart, secrets_in
from turnkit.process.managed.ready import Ready, check_for, local_port
from turnkit.process.managed.registry import ManagedProcess, ProcessError, Record, Registry, Slot
from turnkit.process.table import system_table
from turnkit.process.variables import environment, shell_argv

if TYPE_CHECKING:
    from turnkit.process.sandboxes import Needs, Sandbox

MAX_PER_FOLDER = 64
"""Managed processes that one folder can have listed."""

FOLLOW_INTERVAL = 0.1
"""Seconds between looks at a quiet log that is being followed."""

Folder = str | os.PathLike[str]


class Processes:
    """Starts processes, and reaches all of this user's. `close` stops those that it owns.

    A `name` is a process's name or its id. `cwd` narrows the search to one folder.
    """

    def __init__(self) -> None:
        self._registry = Registry()
        self._owned: dict[str, Slot] = {}
        self._folders: dict[str, set[str]] = {}
        self._closed = False
        self._launching = threading.Lock()

    async def start(
        self,
        name: str,
        command: str | Sequence[str],
        *,
        cwd: Folder = ".",
        env: Mapping[str, str | None] | None = None,
        secrets: Iterable[str] = (),
        ready: Ready = None,
        ready_timeout: float = defaults.READY_TIMEOUT,
        restart: Restart = "never",
        max_restarts: int = defaults.MAX_RESTARTS,
        backoff: float = defaults.BACKOFF,
        grace: float = defaults.GRACE,
        max_log: int = defaults.MAX_LOG,
        detach: bool = False,
        tape: str | None = None,
        sandbox: "Sandbox | str | None" = None,
        needs: "Needs | None" = None,
    ) -> ManagedProcess:
        """Run a shell line or a list of words, and return once it is ready.

        A start that fails or is cancelled leaves nothing running and nothing listed.
        """
        if not isinstance(name, str) or not name:
            raise UsageError("a process's name must be a string that is not empty")
        if not os.path.isdir(folder := _resolved(cwd)):
            raise UsageError(f"the folder {os.fspath(cwd)!r} does not exist")
        if not all(isinstance(value, str | None) for value in (env or {}).values()):
            raise UsageError("each value in env must be a string, or None to leave it out")
        words = shell_argv(command) if isinstance(command, str) else [*map(os.fspath, command)]
        line = command if isinstance(command, str) else shlex.join(words)
        if not line.strip():
            raise UsageError("the command is empty")
        # Python holds back what it prints to a pipe, and with it the ready text.
        variables = environment(folder, extra={"PYTHONUNBUFFERED": "1", **(env or {})})
        encoded(words, folder, variables)
        check = check_for(ready)
        port = local_port(check)
        confined = None if sandbox is None else _confined(sandbox, needs, folder, port)
        plan = Plan(
            argv=[*words],
            cwd=folder,
            env=variables,
            secrets=[*secrets_in(variables), *filter(None, secrets)],
            check=check,
            ready_timeout=ready_timeout,
            restart=restart,
            max_restarts=max_restarts,
            backoff=backoff,
            grace=grace,
            max_log=max_log,
            owner=None if detach else os.getpid(),
            confined=confined,
        )
        line = os.fsdecode(Secrets(plan.secrets).hide(os.fsencode(line)))
        process = ManagedProcess(
            "",
            name,
            line,
            folder,
            "starting",
            time.time(),
            port=port,
            detached=detach,
            tape=tape,
            sandbox=confined[0].to_dict() if confined else None,
        )
        launch = asyncio.ensure_future(asyncio.to_thread(self._launch, process, plan))
        try:
            await despite_cancellation(launch)
            return await control.outcome(*launch.result(), after=0)
        except BaseException:
            if launch.done() and not launch.exception():
                await _stop(launch.result()[0])
            raise

    async def list(self, *, cwd: Folder | None = None) -> builtins.list[ManagedProcess]:
        return [record.process for _, record in await asyncio.to_thread(self._scan, cwd)]

    def get(self, name: str, *, cwd: Folder | None = None) -> ManagedProcess:
        """Raises `NotFound`. It blocks for as long as reading the records takes."""
        return self._find(name, cwd)[1].process

    async def logs(self, name: str, *, lines: int | None = None, cwd: Folder | None = None) -> str:
        """What is kept of stdout and stderr, over all runs, or its last `lines`."""
        slot = await self._logged(name, lines, cwd)
        return await asyncio.to_thread(control.log_text, slot, lines)

    async def follow(
        self, name: str, *, lines: int | None = None, cwd: Folder | None = None
    ) -> AsyncIterator[str]:
        """The same, and then each piece of new output, until the process ends or is stopped."""
        slot = await self._logged(name, lines, cwd)
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        with closing(LogReader(slot.path)) as reader:
            data, over = await asyncio.to_thread(reader.tail, lines), False
            while data or not over:
                if text := decode(data):
                    yield text
                await asyncio.sleep(0 if data else FOLLOW_INTERVAL)
                over = not (record := slot.current()) or record.process.ended
                data = reader.read()

    async def restart(self, name: str, *, cwd: Folder | None = None) -> ManagedProcess:
        """End the tree and run the command as it was first given. Returns once it is ready."""
        slot, record = await asyncio.to_thread(self._find, name, cwd)
        if record.process.state == "kept":
            raise UsageError(f"{name!r} was kept by a turn, so it can only be stopped")
        slot.signal(signal.SIGUSR1)
        return await control.outcome(slot, record, after=record.orders)

    async def stop(self, name: str, *, cwd: Folder | None = None) -> None:
        """End the whole tree, and drop the record and the log. A cancellation waits for that."""
        slot, _ = await asyncio.to_thread(self._find, name, cwd)
        await _stop(slot)

    async def close(self) -> None:
        """Stop all that this object started without `detach`."""
        self._closed = True
        await despite_cancellation(self._close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _close(self) -> None:
        def owned() -> builtins.list[Slot]:
            with self._launching:
                return [*self._owned.values()]

        await asyncio.gather(*map(_stop, await asyncio.to_thread(owned)))

    def _scan(self, cwd: Folder | None) -> builtins.list[tuple[Slot, Record]]:
        folder = None if cwd is None else _resolved(cwd)
        return [each for each in self._registry.scan() if folder in (None, each[1].process.cwd)]

    def _find(self, name: str, cwd: Folder | None) -> tuple[Slot, Record]:
        # A name that was started here never comes to mean another project's process.
        own = self._folders.get(name) if cwd is None else None
        found = [
            (slot, record)
            for slot, record in self._scan(cwd)
            if name in (slot.id, record.process.name) and (not own or record.process.cwd in own)
        ]
        if not found:
            raise NotFound(f"no process is named {name!r}")
        if len(found) > 1:
            choices = ", ".join(f"{slot.id} in {record.process.cwd!r}" for slot, record in found)
            raise UsageError(f"several processes are named {name!r}, so give an id: {choices}")
        return found[0]

    async def _logged(self, name: str, lines: int | None, cwd: Folder | None) -> Slot:
        if lines is not None and not (isinstance(lines, int) and lines >= 0):
            raise UsageError(f"lines must be a whole number from 0 up, not {lines!r}")
        slot, record = await asyncio.to_thread(self._find, name, cwd)
        if record.process.state == "kept":
            raise UsageError(f"{name!r} was kept by a turn, so turnkit has no log of it")
        return slot

    def _launch(self, process: ManagedProcess, plan: Plan) -> tuple[Slot, Record]:
        pickled = plan.pickled()
        with self._launching, self._registry.locked():
            if self._closed:
                raise UsageError("these Processes are closed")
            _make_room(process, self._registry.scan())
            warden = control.new_warden()
            try:
                row = system_table().find(warden.pid)
                assert row, "a child stays in the table until it is reaped"
                slot = self._registry.add(*row.identity)
                record = Record(msgspec.structs.replace(process, id=slot.id), plan.grace)
                slot.write(record)
            except BaseException:
                warden.kill()
                warden.communicate()
                raise
            self._folders.setdefault(process.name, set()).add(process.cwd)
            if plan.owner:
                self._owned[slot.id] = slot

        def attend() -> None:
            _, said = warden.communicate(pickle.dumps((str(slot.path), record, pickled)))
            self._owned.pop(slot.id, None)
            if warden.returncode > 0:
                trace = said.decode(errors="replace")
                logging.getLogger("turnkit").error("the warden of %s failed: %s", slot.id, trace)

        threading.Thread(target=attend, name="turnkit-warden", daemon=True).start()
        return slot, record


def _confined(
    sandbox: "Sandbox | str", needs: "Needs | None", folder: str, port: int | None
) -> "tuple[Sandbox, Needs]":
    from turnkit.process.sandboxes import Needs, Sandbox, places

    sandbox, needs = Sandbox.of(sandbox), needs or Needs()
    if port and port not in sandbox.ports:
        raise UsageError(f"port {port} cannot be reached unless it is in the sandbox's ports")
    # The warden lays the sandbox out, without the variable that says where the host's config is.
    return sandbox, replace(needs, private=(*needs.private, *places.own_data(folder)))


def _make_room(new: ManagedProcess, listed: Sequence[tuple[Slot, Record]]) -> None:
    """Refuse a start that clashes with another, and drop an ended process of the same name."""
    for _, record in listed:
        if (other := record.process).ended:
            continue
        if (other.name, other.cwd) == (new.name, new.cwd):
            raise UsageError(f"{new.name!r} is already running in this folder: stop or restart it")
        # Two that start together would both find the port free, and pass on the winner's answer.
        if new.port and other.port == new.port:
            raise ProcessError(f"{new.name!r} did not start: {other.id} has port {new.port}")
    here = [(s, r.process) for s, r in listed if r.process.cwd == new.cwd]
    if sum(p.name != new.name and p.state != "kept" for _, p in here) >= MAX_PER_FOLDER:
        raise UsageError(f"this folder has {MAX_PER_FOLDER} processes listed: stop one")
    for slot, other in here:
        if other.name == new.name:
            slot.signal(signal.SIGTERM)
            slot.remove()


async def _stop(slot: Slot) -> None:
    await despite_cancellation(control.end(slot))


def _resolved(cwd: Folder) -> str:
    return os.path.realpath(os.path.expanduser(cwd))
