"""The small process between the host and a program, which outlives either to end the tree.

Its start is added to every spawn, so it runs under `python -I -S` and imports only built-in
modules: `posix` and `_signal` stand in for `os` and `signal`, which take milliseconds to load.

| The host orders | The supervisor reports |
| --- | --- |
| (the launch) | `started` with the pid or `failed` with the error; later `exited` with the status |
| `list` | `detached`, with the detached processes |
| `mark` | `detached` likewise; these are the ones that `release` spares |
| `terminate` | |
| `release`, `kill` | `ended`, with the processes that live on |
"""

import _signal  # type: ignore[import-not-found]
import marshal
import posix
import select
import sys

from turnkit.process.execute import start_in_session
from turnkit.process.table import Process, Table, family, send
from turnkit.process.tree import NOTHING, AdoptedTree, ScannedTree, Selection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WATCH_INTERVAL = 0.5
"""Seconds between checks that the host lives, for when a fork of it holds its pipes open."""

READ_SIZE = 64 * 1024
"""Bytes read from a pipe at once: its usual capacity, and too few for `malloc` to use `mmap`."""


def encode(*message: object) -> bytes:
    body = marshal.dumps(message)  # type: ignore[arg-type]
    return len(body).to_bytes(4) + body


def decode(buffer: bytearray) -> "Any":
    """Take the first message out of `buffer`. None if it is not whole yet."""
    end = 4 + int.from_bytes(buffer[:4])
    if len(buffer) < end:
        return None
    message = marshal.loads(buffer[4:end])
    del buffer[:end]
    return message


class Supervisor:
    def __init__(self, host: int, orders: int, reports: int, adopts: bool) -> None:
        self.host = host
        self.orders = orders
        self.reports = reports
        self.tree = AdoptedTree() if adopts else ScannedTree(Table())
        self.program = 0
        self.exited = False
        self.shell_like = False
        self.inbox = bytearray()
        self.signals, wakeup = posix.pipe()
        posix.set_blocking(wakeup, False)
        _signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (_signal.SIGCHLD, _signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP):
            _signal.signal(number, lambda *_: None)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())

    def run(self) -> list[Process]:
        """Serve the host until the tree has ended, and return what lives on."""
        spared: Selection | None = NOTHING
        while True:
            match self.next_order():
                case ("launch", argv, cwd, env, shell_like):
                    self.shell_like = shell_like
                    self.launch(argv, cwd, env)
                case ("list",):
                    self.report("detached", self.describe(self.detached()))
                case ("mark",):
                    detached = self.detached()
                    spared = self.select(detached)
                    self.report("detached", self.describe(detached))
                case ("terminate",):
                    if not self.exited:
                        send(self.program, _signal.SIGTERM)
                case ("release",):
                    if spared is not None:
                        self.tree.kill(spared)
                    return self.tree.roots()
                case _:
                    self.tree.kill()
                    return []

    def launch(self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes]) -> None:
        try:
            posix.chdir(cwd)
            self.program = start_in_session(argv, env)
        except OSError as error:
            self.report("failed", error.errno, error.filename)
            return
        self.report("started", self.program)
        if isinstance(self.tree, ScannedTree):
            self.tree.known.sessions.add(self.program)
        posix.chdir("/")
        null = posix.open("/dev/null", posix.O_RDWR)
        for stream in range(3):
            posix.dup2(null, stream)

    def next_order(self) -> "Any":
        """Wait for an order. None when the host has died or this process is told to end."""
        poll = select.poll()  # `select.select` fails on the high descriptors of a busy host.
        poll.register(self.orders, select.POLLIN)
        poll.register(self.signals, select.POLLIN)
        while (order := decode(self.inbox)) is None:
            ready = dict(poll.poll(WATCH_INTERVAL * 1000))
            if posix.getppid() != self.host:
                return None
            if self.signals in ready:
                if set(posix.read(self.signals, READ_SIZE)) != {_signal.SIGCHLD}:
                    return None
                self.reap()
            if self.orders in ready:
                if not (data := posix.read(self.orders, READ_SIZE)):
                    return None
                self.inbox += data
            if not ready:
                self.tree.follow()
        return order

    def reap(self) -> None:
        try:
            while (child := posix.waitpid(-1, posix.WNOHANG))[0]:
                if child[0] == self.program and not self.exited:
                    self.exited = True
                    self.report("exited", posix.waitstatus_to_exitcode(child[1]))
        except ChildProcessError:
            pass

    def detached(self) -> list[Process]:
        if self.shell_like and self.exited:
            return self.tree.roots()
        return [root for root in self.tree.roots() if root.session != self.program]

    def select(self, detached: list[Process]) -> Selection | None:
        """What `release` is to spare. None is everything."""
        if self.shell_like and self.exited:
            return None
        if not detached:
            return NOTHING
        members = self.tree.members()
        kept = family(detached, members)
        pids = {process.pid for process in kept}
        return Selection(kept, [member for member in members if member.pid not in pids])

    def describe(self, processes: list[Process]) -> list[tuple[int, str, float]]:
        return [(p.pid, self.tree.table.command(p.pid), p.identity[1]) for p in processes]

    def report(self, *message: object) -> None:
        data = encode(*message)
        try:
            while data:
                data = data[posix.write(self.reports, data) :]
        except BrokenPipeError:
            pass  # The host has died, which `next_order` will see.


def drain(pipes: list[int]) -> None:
    """Read `pipes` until their last writer has gone, so that none dies of SIGPIPE."""
    poll = select.poll()
    for pipe in pipes:
        poll.register(pipe, select.POLLIN)
    while pipes:
        for pipe, _ in poll.poll():
            try:
                if not posix.read(pipe, READ_SIZE):
                    poll.unregister(pipe)
                    pipes.remove(pipe)
            except BlockingIOError:
                pass  # The host, which is about to let go, read it first.


def main() -> None:
    host, adopts, orders, reports, *outputs = map(int, sys.argv[2:])
    for descriptor in (orders, reports, *outputs):
        posix.set_inheritable(descriptor, False)
    supervisor = Supervisor(host, orders, reports, bool(adopts))
    kept = supervisor.run()
    supervisor.reap()
    supervisor.report("ended", supervisor.describe(kept))
    if kept and posix.fork() == 0:  # A fork, so that the host has no child left to wait for.
        posix.close(orders)
        posix.close(reports)
        _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)
        drain(outputs)
    posix._exit(0)
