"""Fencing tokens. Each names its process, so that a dead holder need not be waited for."""

import itertools
import os
from functools import cache

_serial = itertools.count()
_live: set[str] = set()


def _started(pid: str) -> str | None:
    """When a process started, which tells a reused pid apart. None if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, *fields = file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state in b"ZX" else fields[18].decode()


@cache
def _process(pid: int) -> str:
    """`scope/pid/start`. Processes of one scope can see each other in /proc."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            boot = file.read().strip()
        # A /proc mounted from another pid namespace would describe other processes.
        if os.readlink("/proc/self") == str(pid):
            namespace = os.stat("/proc/self/ns/pid").st_ino
            return f"{boot}.{namespace}.{os.getuid()}/{pid}/{_started('self')}"
    except OSError:
        pass
    return f"{os.urandom(16).hex()}/{pid}/0"


def issue() -> str:
    token = f"{_process(os.getpid())}/{next(_serial)}"
    _live.add(token)
    return token


def retire(token: str) -> None:
    _live.discard(token)


def is_dead(token: str) -> bool:
    """Whether the holder is known to be gone. Of one on another machine, nothing is known."""
    process, ours = token.rpartition("/")[0], _process(os.getpid())
    if process == ours:
        return token not in _live
    match process.split("/"):
        case [scope, pid, started] if ours.startswith(f"{scope}/"):
            try:
                return _started(pid) != started
            except OSError:
                return False
    return False
