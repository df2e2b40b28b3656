"""The user's processes, as a folder for each.

A folder is named for its holder: the warden of a managed process, or a kept process itself. The
name alone says whether the holder lives, and is never used again, so anyone may delete a stale one.
"""

import fcntl
import json
import logging
import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec

from turnkit.core.errors import TurnkitError
from turnkit.core.results import KeptProcess
from turnkit.core.value import Value
from turnkit.process.table import Process, system_table

LOCK_TIMEOUT = 10.0
"""Seconds to wait for another process that is taking a name."""

POLL_INTERVAL = 0.02
"""Seconds between looks at a record, a log or a tree that is being waited for."""

State = Literal["starting", "running", "restarting", "exited", "failed", "kept"]


class ProcessError(TurnkitError):
    """A managed process did not start. The message ends with the last lines of its log."""


class ManagedProcess(Value, frozen=True, omit_defaults=False):
    _sensitive = ("command",)

    id: str
    """Stands for the name, and is unique across folders."""
    name: str
    command: str
    """As a shell line."""
    cwd: str
    state: State
    since: float
    """When it entered `state`, in seconds since the epoch."""
    pid: int | None = None
    port: int | None = None
    """The port of its readiness check."""
    detached: bool = False
    tape: str | None = None
    """The tape of the turn that started it."""
    restarts: int = 0
    returncode: int | None = None
    reason: str | None = None
    """Why its last run ended."""
    sandbox: dict[str, object] | None = None

    @property
    def ended(self) -> bool:
        return self.state in ("exited", "failed")


class Record(Value, frozen=True):
    process: ManagedProcess
    grace: float = 0.0
    orders: int = 1
    """How many runs were asked for, so that whoever asks can tell theirs from an earlier one."""


class Slot:
    """One folder of the registry."""

    def __init__(self, path: Path) -> None:
        """Raises `ValueError` if the folder is no slot."""
        pid, started, self._boot = path.name.split("_")
        self.path = path
        self.holder = KeptProcess(int(pid), "", float(started))
        self.id = _digest(path.name)

    def living(self) -> Process | None:
        """The holder, unless it has ended. Start times count from the boot on Linux."""
        found = system_table().find(self.holder.pid) if self._boot == _boot() else None
        return found if found and not found.zombie and found.identity == self._identity else None

    @property
    def _identity(self) -> tuple[int, float]:
        return self.holder.pid, self.holder.started

    def signal(self, number: int) -> None:
        if holder := self.living():
            system_table().signal(holder, number)

    def read(self) -> Record | None:
        try:
            return msgspec.convert(json.loads((self.path / "record").read_bytes()), Record)
        except (FileNotFoundError, ValueError):
            return None

    def current(self) -> Record | None:
        """The record, unless its holder has ended."""
        return self.read() if self.living() else None

    def write(self, record: Record) -> None:
        # `json`, unlike msgspec, round-trips the lone surrogates of a path that is not UTF-8.
        draft = self.path / "draft"
        draft.write_text(json.dumps(msgspec.to_builtins(record)))
        draft.replace(self.path / "record")

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


class Registry:
    """Its methods block."""

    def __init__(self) -> None:
        import platformdirs

        self.path = platformdirs.user_state_path("turnkit") / "processes" / _machine()

    def scan(self) -> list[tuple[Slot, Record]]:
        """The living records, oldest first. It deletes the others."""
        found = []
        for path in self.path.glob("*_*_*"):
            with suppress(ValueError):
                if not (slot := Slot(path)).living():
                    slot.remove()
                elif record := slot.read():
                    found.append((slot, record))
        return sorted(found, key=lambda each: (each[0].holder.started, each[0].holder.pid))

    def add(self, pid: int, started: float) -> Slot:
        """Call it while `locked`."""
        slot = Slot(self.path / f"{pid}_{started}_{_boot()}")
        slot.path.mkdir(0o700, exist_ok=True)
        return slot

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if self.path.stat().st_uid != os.geteuid():
            raise PermissionError(f"{self.path} belongs to another user: set XDG_STATE_HOME")
        self.path.chmod(0o700)
        with open(self.path / "lock", "w") as lock:
            deadline = time.monotonic() + LOCK_TIMEOUT
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another process has locked {self.path} for too long")
                time.sleep(POLL_INTERVAL)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # Closing would leave it to a fork of the host.


def note_kept(processes: Sequence[KeptProcess], *, cwd: str, tape: str | None) -> None:
    """List the processes that a turn kept. It blocks, and only warns if it cannot write."""
    registry, cwd = Registry(), os.path.realpath(cwd)
    try:
        with registry.locked():
            for kept in processes:
                slot = registry.add(kept.pid, kept.started)
                if slot.read():  # A delegate's turn noted it, with the folder that it runs in.
                    continue
                listed = ManagedProcess(
                    slot.id,
                    f"kept-{kept.pid}",
                    kept.command,
                    cwd,
                    "kept",
                    time.time(),
                    pid=kept.pid,
                    detached=True,
                    tape=tape,
                )
                with suppress(FileNotFoundError):  # It has ended, and a scan came by.
                    slot.write(Record(listed))
            registry.scan()
    except OSError as error:
        logging.getLogger("turnkit").warning("a turn's kept processes are not listed: %s", error)


@cache
def _boot() -> str:
    return _digest(_contents("/proc/sys/kernel/random/boot_id"))


def _machine() -> str:
    """Machines and containers may share a home folder, but not their pids."""
    namespace = os.readlink("/proc/self/ns/pid") if sys.platform == "linux" else ""
    return _digest(_contents("/etc/machine-id") + namespace)


def _contents(path: str) -> str:
    return Path(path).read_text() if os.path.exists(path) else ""


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:10]
