"""The system's process table. The supervisor loads this, so it imports only built-in modules."""

import posix
import sys

PS_TIMEOUT = 5.0
"""Seconds that `ps` may take to list the processes."""

_LISTS_CHILDREN = posix.access("/proc/thread-self/children", posix.R_OK)  # CONFIG_PROC_CHILDREN


class Process:
    """A row of the table. `identity` stays unique when the pid is reused."""

    def __init__(self, pid: int, parent: int, session: int, started: float, zombie: bool) -> None:
        self.pid = pid
        self.parent = parent
        self.session = session
        self.identity = (pid, started)
        self.zombie = zombie


class Table:
    """The table as `ps` shows it, on any Unix."""

    def scan(self) -> list[Process]:
        return self._rows("-A")

    def find(self, pid: int) -> Process | None:
        return next(iter(self._rows("-p", str(pid))), None)

    def command(self, pid: int) -> str:
        return self._ps("-ww", "-o", "command=", "-p", str(pid)).strip()

    def signal(self, process: Process, number: int) -> None:
        """Signal a process that was seen a moment ago, if it is there and ours to signal."""
        send(process.pid, number)

    def _rows(self, *selection: str) -> list[Process]:
        import calendar
        import time

        rows = []
        columns = ("-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "lstart=")
        for line in self._ps(*columns, *selection).splitlines():
            pid, parent, state, _, month, day, clock, year = line.split()
            try:
                session = posix.getsid(int(pid))  # The `sess` column is always 0 on macOS.
            except OSError:
                continue
            # By number, because `strptime` would expect month names in the host's language.
            number = "JanFebMarAprMayJunJulAugSepOctNovDec".index(month) // 3 + 1
            date = time.strptime(f"{year} {number} {day} {clock}", "%Y %m %d %H:%M:%S")
            started = float(calendar.timegm(date))
            rows.append(Process(int(pid), int(parent), session, started, state[0] == "Z"))
        return rows

    def _ps(self, *arguments: str) -> str:
        import subprocess

        return subprocess.run(
            ["ps", *arguments],
            env={"PATH": "/bin:/usr/bin", "LC_ALL": "C", "TZ": "UTC0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PS_TIMEOUT,
        ).stdout.decode(errors="replace")


class LinuxTable(Table):
    """The table as /proc shows it."""

    def scan(self) -> list[Process]:
        pids = (int(name) for name in posix.listdir("/proc") if name.isdigit())
        return [process for pid in pids if (process := self.find(pid))]

    def find(self, pid: int) -> Process | None:
        # The name before the fields is in parentheses, and may itself hold any character.
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        if not fields:
            return None
        # A process whose first thread has ended shows as a zombie while its others run.
        zombie = fields[0] in b"ZX" and int(fields[17]) <= 1
        return Process(pid, int(fields[1]), int(fields[3]), float(fields[19]), zombie)

    def command(self, pid: int) -> str:
        # The command line is empty for a moment during `exec`.
        line = _read(f"/proc/{pid}/cmdline") or _read(f"/proc/{pid}/comm")
        return line.replace(b"\0", b" ").decode(errors="replace").strip()

    def signal(self, process: Process, number: int) -> None:
        # A scan of a large table takes long enough for a pid to change hands.
        if (now := self.find(process.pid)) and now.identity == process.identity:
            send(process.pid, number)


class Children:
    """Looks up the children of a Linux process's first thread. Use one for one pass only."""

    def __init__(self) -> None:
        self._scanned: dict[int, list[int]] = {}
        if not _LISTS_CHILDREN:
            for process in LinuxTable().scan():
                self._scanned.setdefault(process.parent, []).append(process.pid)

    def of(self, pid: int) -> list[int]:
        if _LISTS_CHILDREN:
            return [int(child) for child in _read(f"/proc/{pid}/task/{pid}/children").split()]
        return self._scanned.get(pid, [])


def system_table() -> Table:
    return LinuxTable() if sys.platform == "linux" else Table()


def family(roots: list[Process], rows: list[Process]) -> list[Process]:
    """`roots` and their descendants among `rows`."""
    children: dict[int, list[Process]] = {}
    pids = {root.pid for root in roots}
    for row in rows:
        if row.pid not in pids:
            children.setdefault(row.parent, []).append(row)
    members = list(roots)
    for member in members:
        members += children.pop(member.pid, ())
    return members


def send(pid: int, number: int) -> bool:
    """Signal a process, or a group by its negative id. False if it is gone or another user's."""
    try:
        posix.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
