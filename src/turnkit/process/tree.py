"""Finding and killing a tree. The supervisor loads this, so it imports only built-in modules."""

import posix
import time
from _signal import SIGKILL, SIGSTOP  # type: ignore[import-not-found]

from turnkit.process.table import Children, LinuxTable, Process, Table, family, send

KILL_TIMEOUT = 5.0
"""Seconds to go on killing a tree. Only a process that is stuck in the kernel lasts so long."""

_PAUSE = 0.0005
_PR_SET_CHILD_SUBREAPER = 36


class Selection:
    """Some processes of a tree, and the sessions in which any newcomer is theirs too."""

    def __init__(self, members: list[Process], others: list[Process]) -> None:
        self.identities = {member.identity for member in members}
        self.sessions = {member.session for member in members}
        self.sessions -= {other.session for other in others}

    def __contains__(self, process: Process) -> bool:
        return process.identity in self.identities or process.session in self.sessions


NOTHING = Selection([], [])


class ScannedTree:
    """A tree that is followed by scanning the table, through parents and sessions.

    It misses a process that leaves both its session and its parent between two scans.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.known = Selection([], [])

    def follow(self) -> None:
        self.members()

    def members(self) -> list[Process]:
        rows = [row for row in self.table.scan() if not row.zombie]
        members = family([row for row in rows if row in self.known], rows)
        pids = {member.pid for member in members}
        self.known = Selection(members, [row for row in rows if row.pid not in pids])
        return members

    def roots(self) -> list[Process]:
        """The living members whose parent is not one: the program, and the orphans."""
        members = self.members()
        pids = {member.pid for member in members}
        return [member for member in members if member.parent not in pids]

    def kill(self, spared: Selection = NOTHING) -> None:
        deadline = time.monotonic() + KILL_TIMEOUT
        stopped: set[tuple[int, float]] = set()
        while doomed := self._doomed(spared):
            # All are stopped before any dies, so that no child is orphaned unseen.
            running = [process for process in doomed if process.identity not in stopped]
            late = time.monotonic() > deadline
            targets, number = (running, SIGSTOP) if running and not late else (doomed, SIGKILL)
            for process in targets:
                self.table.signal(process, number)
                stopped.add(process.identity)
            if late:
                return
            time.sleep(_PAUSE)

    def _doomed(self, spared: Selection) -> list[Process]:
        members = self.members()
        safe = set(family([member for member in members if member in spared], members))
        return [member for member in members if member not in safe and send(member.pid, 0)]


class AdoptedTree:
    """The descendants of this process, which adopts their orphans so that none can leave."""

    def __init__(self) -> None:
        # `ctypes` itself takes longer to import than all the rest of the supervisor.
        import _ctypes

        prctl = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")  # type: ignore[arg-type]
        if _ctypes.call_function(prctl, (_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)):
            raise OSError("the kernel refused PR_SET_CHILD_SUBREAPER")
        self.table = LinuxTable()
        self.pid = posix.getpid()

    def follow(self) -> None:
        """The kernel does it."""

    def members(self) -> list[Process]:
        return family(self.roots(), self.table.scan())

    def roots(self) -> list[Process]:
        """The living children: the program, and the orphans."""
        seen: dict[int, Process | None] = {}
        deadline = time.monotonic() + KILL_TIMEOUT
        while time.monotonic() < deadline:
            children = Children().of(self.pid)
            fresh = {pid: self.table.find(pid) for pid in children if pid not in seen}
            seen |= fresh
            # One that died while it was being listed may have left children that were not.
            if all(process and not process.zombie for process in fresh.values()):
                break
        return [process for process in seen.values() if process and not process.zombie]

    def kill(self, spared: Selection = NOTHING) -> None:
        deadline = time.monotonic() + KILL_TIMEOUT
        dead: set[int] = set()
        while self._sweep(spared, dead) and time.monotonic() < deadline:
            time.sleep(_PAUSE)

    def _sweep(self, spared: Selection, dead: set[int]) -> bool:
        """Kill from the top down. True if anything died, as its orphans may have been missed."""
        busy = False
        children = Children()
        # The newest comes first, since it is the one about to fork.
        stack = [(self.pid, pid) for pid in children.of(self.pid) if pid not in dead]
        while stack:
            parent, pid = stack.pop()
            process = self.table.find(pid)
            if process is None or process.parent not in (parent, self.pid) or process in spared:
                continue
            if process.zombie:
                if process.parent == self.pid:  # Not reaped meanwhile, so its pid is not reused.
                    dead.add(pid)
                    busy = True
            else:
                stack += [(pid, child) for child in children.of(pid)]
                busy |= send(pid, SIGKILL)
            # No fork outruns a signal to its group. Only a child of ours is sure to be there.
            if spared is NOTHING and process.parent == self.pid:
                send(-posix.getpgid(pid), SIGKILL)
        return busy
