"""The host's dealings with one warden: starting it, and waiting for a run or for its end."""

import asyncio
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from turnkit.process.child import SUPERVISOR_TIMEOUT
from turnkit.process.kept import kill_unsupervised, stop_kept
from turnkit.process.managed.log import LogReader, plain
from turnkit.process.managed.registry import (
    POLL_INTERVAL,
    ManagedProcess,
    ProcessError,
    Record,
    Slot,
)
from turnkit.process.variables import environment

TAIL_LINES = 20
"""Lines of the log in the message of a failed start."""

MAX_TAIL = 4096
"""Characters of the log in that message."""

# An order that comes before the warden has its handlers must wait, and not kill it.
_BOOTSTRAP = (
    "import signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]); "
    "sys.path += sys.argv[1:]; from turnkit.process.managed.warden import main; main()"
)


def new_warden() -> subprocess.Popen[bytes]:
    # Isolated, so that nothing in the workspace is imported.
    roots = (Path(__file__).parents[3], Path(msgspec.__file__).parents[1])
    return subprocess.Popen(
        [sys.executable, "-I", "-c", _BOOTSTRAP, *roots],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        cwd="/",
        env=environment("/"),
        start_new_session=True,
    )


async def outcome(slot: Slot, asked: Record, *, after: int) -> ManagedProcess:
    """Wait for the first run that was ordered after the given one. The warden bounds the wait."""
    name = asked.process.name
    while record := slot.current():
        process = record.process
        if record.orders > after and process.state == "failed":
            tail = plain(await asyncio.to_thread(log_text, slot, TAIL_LINES)).rstrip()[-MAX_TAIL:]
            log = f" Its log ends:\n{tail}" if tail else ""
            raise ProcessError(f"{name!r} did not start: {process.reason}.{log}")
        if record.orders > after and process.state != "starting":
            return process
        await asyncio.sleep(POLL_INTERVAL)
    raise ProcessError(f"{name!r} did not start: it was stopped, or its warden died")


async def end(slot: Slot) -> None:
    """End the holder and its tree, and drop the record and the log."""
    record = slot.read()
    if record and record.process.state == "kept":
        if slot.living():
            await stop_kept(slot.holder)
    else:
        slot.signal(signal.SIGTERM)
        slot.signal(signal.SIGCONT)  # A warden that is suspended would not act on it.
        with suppress(TimeoutError):
            async with asyncio.timeout((record.grace if record else 0) + SUPERVISOR_TIMEOUT):
                while slot.living():  # noqa: ASYNC110
                    await asyncio.sleep(POLL_INTERVAL)
        if slot.living():
            await asyncio.to_thread(kill_unsupervised, [slot.holder])
    slot.remove()


def log_text(slot: Slot, lines: int | None) -> str:
    with closing(LogReader(slot.path)) as reader:
        return reader.tail(lines).decode(errors="replace")
