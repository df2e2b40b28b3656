"""A program under a supervisor, as the host sees it."""

import asyncio
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

from turnkit.core.errors import UsageError
from turnkit.core.results import KeptProcess
from turnkit.process.kept import kill_unsupervised
from turnkit.process.pipes import Output, Reader, Writer
from turnkit.process.supervisor import decode, encode
from turnkit.process.table import send
from turnkit.process.tree import KILL_TIMEOUT
from turnkit.process.variables import bare_environment

STDERR_TAIL = 8 * 1024
"""Bytes kept from the end of a program's stderr."""

SUPERVISOR_TIMEOUT = 4 * KILL_TIMEOUT
"""Seconds that a supervisor has to carry out an order, before the host ends the tree itself."""

_REAP_INTERVAL = 0.001

# An empty package stands in for the real one, whose import would load all of turnkit. Unlike a
# script, an imported module has its bytecode cached.
_BOOTSTRAP = (
    "import sys; p = sys.modules['turnkit.process'] = type(sys)(''); p.__path__ = sys.argv[1:2]; "
    "from turnkit.process.supervisor import main; main()"
)


class Child:
    """A running program and all that it starts. End it with `finish` or `kill`."""

    pid: int = 0
    returncode: int | None = None
    """The program's exit status, or the negative number of the signal that ended it."""

    def __init__(self, merge_stderr: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._exited = asyncio.Event()
        self._closed: asyncio.Future[None] = self._loop.create_future()
        self._replies: deque[asyncio.Future[None]] = deque()
        self._inbox = bytearray()
        self._tail = b""
        self._failure: OSError | None = None
        self._detached: tuple[KeptProcess, ...] = ()
        self._kept: tuple[KeptProcess, ...] | None = None
        self._ending: asyncio.TimerHandle | None = None

        with ExitStack() as theirs, ExitStack() as ours:

            def pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
                ends = os.pipe()
                reader.callback(os.close, ends[0])
                writer.callback(os.close, ends[1])
                return ends

            stdin, orders = pipe(theirs, ours), pipe(theirs, ours)
            stdout, stderr, reports = pipe(ours, theirs), pipe(ours, theirs), pipe(ours, theirs)
            passed = (orders[0], reports[1], stdout[0], stderr[0])
            arguments = (os.path.dirname(__file__), os.getpid(), int(_adopts()), *passed)
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, *map(str, arguments)],
                stdin=stdin[0],
                stdout=stdout[1],
                stderr=stdout[1] if merge_stderr else stderr[1],
                pass_fds=passed,
                env=bare_environment(),
                start_new_session=True,
            )
            ours.pop_all()
        self._stdin, self._orders = Writer(stdin[1]), Writer(orders[1])
        self._stdout = Output(stdout[0])
        self._stderr = Reader(stderr[0], self._receive_stderr)
        self._reports = Reader(reports[0], self._receive_reports)

    @property
    def stderr_tail(self) -> str:
        self._stderr.flush()
        return self._tail.decode(errors="replace")

    def write(self, data: bytes) -> None:
        """Queue `data` for the program's stdin. It is dropped if the pipe has closed."""
        self._stdin.write(data)

    def close_stdin(self) -> None:
        """Close the program's stdin, after what is queued."""
        self._stdin.close()

    async def read(self) -> bytes:
        """The next output, or b"" once the program has exited and all is read."""
        return await self._stdout.read()

    async def read_lines(self) -> list[bytes]:
        """The next lines that are not blank, or [] once the program has exited and all is read."""
        return await self._stdout.read_lines()

    async def pump(self, on_lines: Callable[[list[bytes]], bool]) -> bool:
        """Call `on_lines` with each batch of lines as it arrives, without waking this task.

        Returns True once `on_lines` does, and False if the output ends first.
        """
        return await self._stdout.pump(on_lines)

    async def wait(self) -> int:
        await self._exited.wait()
        assert self.returncode is not None
        return self.returncode

    async def detached(self) -> tuple[KeptProcess, ...]:
        """The running processes that have left both their parent and the program's session."""
        await self._ask("list")
        return self._detached

    async def kill(self) -> None:
        """End the whole tree, and return when it is empty. A cancellation waits for that too."""
        self._end("kill")
        await despite_cancellation(self._closed)

    async def finish(self, *, keep: bool, grace: float) -> tuple[KeptProcess, ...]:
        """Give the program `grace` seconds to exit, then kill the rest of the tree.

        With `keep`, the processes that are detached by now live on, and are returned.
        """
        try:
            if keep:
                await self._ask("mark")
            self._stdout.never_block()
            self.close_stdin()
            self._orders.write(encode("terminate"))
            with suppress(TimeoutError):
                async with asyncio.timeout(grace):
                    await self._exited.wait()
            self._end("release" if keep else "kill")
            await asyncio.shield(self._closed)
        except BaseException:
            try:
                await self.kill()
            finally:
                if self._kept:  # They were let go already, and nobody would learn of them.
                    await despite_cancellation(
                        self._loop.run_in_executor(None, kill_unsupervised, self._kept)
                    )
            raise
        return self._kept or ()

    async def _ask(self, *order: object) -> None:
        """Send an order, and wait for its report or for the end of the tree."""
        if self._closed.done():
            return
        self._replies.append(reply := self._loop.create_future())
        self._orders.write(encode(*order))
        # After a stall of the loop, the report and the deadline come due together.
        watchdog = self._loop.call_later(
            SUPERVISOR_TIMEOUT, lambda: None if reply.done() else self._supervisor.kill()
        )
        try:
            await reply
        finally:
            watchdog.cancel()

    def _end(self, order: str) -> None:
        if not self._ending and not self._closed.done():
            self._orders.write(encode(order))
            self._ending = self._loop.call_later(SUPERVISOR_TIMEOUT, self._supervisor.kill)

    def _receive_stderr(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-STDERR_TAIL:]

    def _receive_reports(self, data: bytes) -> None:
        if not data:
            self._rescue()
        self._inbox += data
        while report := decode(self._inbox):
            match report:
                case ("started", pid):
                    self.pid = pid
                    self._reply()
                case ("failed", number, path):
                    self._failure = OSError(number, os.strerror(number), os.fsdecode(path))
                    self._reply()
                case ("detached", rows):
                    self._detached = tuple(KeptProcess(*row) for row in rows)
                    self._reply()
                case ("exited", returncode):
                    self._exit(returncode)
                case ("ended", rows):
                    self._kept = tuple(KeptProcess(*row) for row in rows)
                    self._close()

    def _reply(self) -> None:
        if not (reply := self._replies.popleft()).done():
            reply.set_result(None)

    def _exit(self, returncode: int) -> None:
        if self.returncode is None:
            self.returncode = returncode
            self._stdout.end()
            self._exited.set()

    def _rescue(self) -> None:
        """The supervisor was killed, so end what can still be found of its tree."""
        # The program's pid names its session, unless it has exited and another has the pid now.
        reused = self.returncode is not None and send(self.pid, 0)
        session = None if reused else self.pid
        killing = self._loop.run_in_executor(None, kill_unsupervised, self._detached, session)
        killing.add_done_callback(lambda _: self._close())

    def _close(self) -> None:
        self._reports.close()
        if self._supervisor.poll() is None:
            self._loop.call_later(_REAP_INTERVAL, self._close)
            return
        self._exit(-signal.SIGKILL)
        self._stderr.flush()
        for reader in (self._stdout.pipe, self._stderr):
            reader.close()
        for writer in (self._stdin, self._orders):
            writer.abort()
        if self._ending:
            self._ending.cancel()
        self._detached = self._kept or ()
        while self._replies:
            self._reply()
        self._closed.set_result(None)


async def spawn(
    argv: Sequence[str],
    *,
    cwd: str,
    env: Mapping[str, str],
    merge_stderr: bool = False,
    shell_like: bool = False,
) -> Child:
    """Start a program in a session of its own, with exactly `env`, whose `PATH` finds it.

    `shell_like` is for a program that runs a command and exits: all that it leaves behind then
    counts as detached. Raises `OSError` if the program cannot be executed in `cwd`.
    """
    words, folder, variables = encoded(argv, cwd, env)
    child = Child(merge_stderr)
    try:
        await child._ask("launch", words, folder, variables, shell_like)
        if child._failure:
            raise child._failure
        if not child.pid:
            said = child.stderr_tail or (await child.read()).decode(errors="replace")
            raise OSError(f"turnkit's supervisor did not start: {said}")
    except BaseException:
        await child.kill()
        raise
    return child


def encoded(
    argv: Sequence[str], cwd: str, env: Mapping[str, str]
) -> tuple[list[bytes], bytes, dict[bytes, bytes]]:
    """A launch as the kernel takes it. Raises `UsageError` if it would not."""
    words = [os.fsencode(word) for word in argv]
    variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    folder = os.fsencode(cwd)
    if not words or not words[0]:
        raise UsageError("the command is empty")
    if any(b"\0" in text for text in (*words, folder, *variables, *variables.values())):
        raise UsageError("a command, its folder and its environment cannot hold a NUL character")
    if any(not name or b"=" in name for name in variables):
        raise UsageError('the name of an environment variable cannot be empty or hold "="')
    return words, folder, variables


def _adopts() -> bool:
    return sys.platform == "linux"


async def despite_cancellation(work: Awaitable[object]) -> None:
    """Wait for `work` to end, and only then raise a cancellation that came meanwhile."""
    future, cancellation = asyncio.ensure_future(work), None
    while not future.done():
        try:
            await asyncio.shield(future)
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation
