"""Ending processes that have no supervisor."""

import asyncio
import signal
import time
from collections.abc import Iterable

from turnkit.core.results import KeptProcess
from turnkit.process.table import system_table
from turnkit.process.tree import ScannedTree

STOP_GRACE = 2.0
"""Seconds that a kept process has between SIGTERM and SIGKILL."""

_POLL_INTERVAL = 0.02


async def stop_kept(process: KeptProcess) -> None:
    """End a kept process and its descendants. Nothing happens if it has ended already."""
    await asyncio.to_thread(_stop, process)


def kill_unsupervised(processes: Iterable[KeptProcess], session: int | None = None) -> None:
    """Kill `processes`, the members of `session`, and the descendants of both. It blocks."""
    tree = _tree_of(processes)
    if session:
        tree.known.sessions.add(session)
    tree.kill()


def _stop(process: KeptProcess) -> None:
    tree = _tree_of([process])
    for member in tree.members():
        tree.table.signal(member, signal.SIGTERM)
    deadline = time.monotonic() + STOP_GRACE
    while tree.members() and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL)
    tree.kill()


def _tree_of(processes: Iterable[KeptProcess]) -> ScannedTree:
    tree = ScannedTree(system_table())
    tree.known.identities.update((process.pid, process.started) for process in processes)
    return tree
