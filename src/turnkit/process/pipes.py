"""The host's ends of a child's pipes, driven straight by the event loop's callbacks."""

import asyncio
import fcntl
import os
import sys
import termios
from collections.abc import Callable

from turnkit.core.errors import ProtocolError
from turnkit.process.supervisor import READ_SIZE

MAX_LINE = 64 * 1024 * 1024
"""Bytes in one line of a program's output."""

MAX_UNREAD = 2 * READ_SIZE
"""Bytes of output held while nobody reads. Past it the pipe fills and the program waits."""

MAX_UNSENT = 128 * 1024 * 1024
"""Bytes of input held for a program that does not read, past which a write is refused."""


class Writer:
    """Writes without blocking, and drops what a closed pipe cannot take."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._loop = asyncio.get_running_loop()
        self._fd = fd
        self._unsent = bytearray()
        self._closing = False

    def write(self, data: bytes) -> None:
        if self._closing:
            return
        if len(self._unsent) > MAX_UNSENT:
            raise ProtocolError(f"the program has left over {MAX_UNSENT >> 20} MiB of input unread")
        if self._unsent:
            self._unsent += data
        elif (sent := self._send(data)) < len(data):
            self._unsent += memoryview(data)[sent:]
            self._loop.add_writer(self._fd, self._writable)

    def close(self) -> None:
        """Close the pipe once all is sent."""
        self._closing = True
        if not self._unsent:
            self.abort()

    def abort(self) -> None:
        self._closing = True
        self._unsent.clear()
        if self._fd >= 0:
            self._loop.remove_writer(self._fd)
            os.close(self._fd)
            self._fd = -1

    def _send(self, data: bytes | bytearray) -> int:
        try:
            return os.write(self._fd, data)
        except BlockingIOError:
            return 0
        except BrokenPipeError:
            return len(data)

    def _writable(self) -> None:
        del self._unsent[: self._send(self._unsent)]
        if not self._unsent:
            self._loop.remove_writer(self._fd)
            if self._closing:
                self.abort()


class Reader:
    """Hands each chunk of a pipe to `receive`, and b"" at its end."""

    def __init__(self, fd: int, receive: Callable[[bytes], None]) -> None:
        os.set_blocking(fd, False)
        self._loop = asyncio.get_running_loop()
        self._fd = fd
        self._receive = receive
        self._paused = True
        self.resume()

    def pause(self) -> None:
        if not self._paused:
            self._paused = True
            self._loop.remove_reader(self._fd)

    def resume(self) -> None:
        if self._paused and self._fd >= 0:
            self._paused = False
            self._loop.add_reader(self._fd, self._read)

    def flush(self) -> None:
        """Hand over what the pipe holds now, and no more, however fast it is being filled."""
        if self._fd >= 0:
            held = fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4))
            if size := int.from_bytes(held, sys.byteorder):
                self._read(size)

    def close(self) -> None:
        if self._fd >= 0:
            self.pause()
            os.close(self._fd)
            self._fd = -1

    def _read(self, size: int = READ_SIZE) -> None:
        try:
            data = os.read(self._fd, size)
        except BlockingIOError:
            return
        if not data:
            self.close()
        self._receive(data)


class Output:
    """A program's output, as chunks or lines, for one reader at a time.

    It ends when `end` is called, not when the pipe does, which a grandchild can put off for ever.
    """

    def __init__(self, fd: int) -> None:
        self.pipe = Reader(fd, self._receive)
        self._loop = asyncio.get_running_loop()
        self._unread = b""
        self._partial = bytearray()
        self._ended = False
        self._lossy = False
        self._waiter: asyncio.Future[bool] | None = None
        self._on_lines: Callable[[list[bytes]], bool] | None = None

    async def read(self) -> bytes:
        while not self._unread and not self._ended:
            await self._wait()
        return self._take()

    async def read_lines(self) -> list[bytes]:
        while not (lines := self._take_lines()) and not self._ended:
            await self._wait()
        return lines

    async def pump(self, on_lines: Callable[[list[bytes]], bool]) -> bool:
        while True:
            if (lines := self._take_lines()) and on_lines(lines):
                return True
            if self._ended:
                return False
            if await self._wait(on_lines):
                return True

    def never_block(self) -> None:
        """From now on drop what there is no room for, rather than make the program wait."""
        self._lossy = True
        self.pipe.resume()

    def end(self) -> None:
        """Take what the program left in the pipe, and drop all that comes later."""
        self.pipe.flush()
        self._ended = True
        self.pipe.resume()
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(False)

    async def _wait(self, on_lines: Callable[[list[bytes]], bool] | None = None) -> bool:
        if self._waiter:
            raise RuntimeError("another task is reading this child's output")
        self._waiter, self._on_lines = self._loop.create_future(), on_lines
        try:
            return await self._waiter
        finally:
            self._waiter = self._on_lines = None

    def _receive(self, data: bytes) -> None:
        if self._ended:
            return
        waiter = self._waiter
        if waiter and not waiter.done():
            if self._on_lines:
                try:
                    lines = self._split(data)
                    if lines and self._on_lines(lines) and not waiter.done():
                        waiter.set_result(True)
                except Exception as error:
                    if not waiter.done():
                        waiter.set_exception(error)
                return
            waiter.set_result(False)
        if self._lossy and len(self._unread) >= MAX_UNREAD:
            self._ended = True  # What follows a gap would make no sense.
            return
        self._unread += data
        if len(self._unread) >= MAX_UNREAD and not self._lossy:
            self.pipe.pause()

    def _take(self) -> bytes:
        data, self._unread = self._unread, b""
        self.pipe.resume()
        return data

    def _take_lines(self) -> list[bytes]:
        return self._split(self._take() + b"\n" if self._ended else self._take())

    def _split(self, data: bytes) -> list[bytes]:
        lines = data.split(b"\n")
        if partial := self._partial:
            if len(partial) <= MAX_LINE:
                partial += lines[0]
            if len(partial) > MAX_LINE:
                raise ProtocolError(f"the program wrote a line of over {MAX_LINE >> 20} MiB")
            if len(lines) == 1:
                return []
            lines[0] = bytes(partial)
            partial.clear()
        if rest := lines.pop():
            partial += rest
        return list(filter(bytes.strip, lines))
