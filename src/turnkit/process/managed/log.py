"""A bounded log on disk: numbered parts, of which the last two are kept."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from turnkit.process.supervisor import READ_SIZE

_REDACTED = b"[redacted]"
_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """A program's output without colours, or anything else that a terminal would act on."""
    return _CONTROL.sub("", _ESCAPE.sub("", text))


class Secrets:
    """Takes secrets out of a stream, wherever its chunks are cut."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted(map(os.fsencode, secrets), key=len, reverse=True)
        self._held = b""

    def hide(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, _REDACTED)
        return data

    def feed(self, chunk: bytes) -> bytes:
        """What can be shown so far. An empty chunk ends the stream."""
        data = self._held + chunk
        cut = self._undecided(data) if chunk and self._secrets else len(data)
        self._held = data[cut:]
        return self.hide(data[:cut])

    def _undecided(self, data: bytes) -> int:
        """Where the end starts that may still grow into a secret. It is never inside one."""
        for at in range(max(0, len(data) - len(self._secrets[0])), len(data)):
            rest = data[at:]
            growing = any(secret != rest and secret.startswith(rest) for secret in self._secrets)
            if growing and self.hide(data[:at]) + self.hide(rest) == self.hide(data):
                return at
        return len(data)


class LogWriter:
    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._part_size = folder, limit // 2
        self._written = 0

    def write(self, data: bytes) -> None:
        with suppress(OSError):  # A full disk costs the output, and not the program its life.
            while data:
                number, used = divmod(self._written, self._part_size)
                if not used:
                    _part(self._folder, number - 2).unlink(missing_ok=True)
                with open(_part(self._folder, number), "ab", buffering=0) as file:
                    count = file.write(data[: self._part_size - used])
                self._written += count
                data = data[count:]


class LogReader:
    """Reads on from part to part. It can finish a part that was deleted meanwhile."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._number = -1
        self._file: BinaryIO | None = None

    def tail(self, lines: int | None) -> bytes:
        """The last lines so far. It stops at today's last part, however fast more are written."""
        last = max(self._later(), default=-1)
        chunks = []
        while self._number <= last and (chunk := self.read()):
            chunks.append(chunk)
        data = b"".join(chunks)
        if lines is None:
            return data
        parts = data.removesuffix(b"\n").rsplit(b"\n", lines)
        return data[len(parts[0]) + 1 :] if len(parts) > lines else data

    def read(self) -> bytes:
        """The next bytes, or b"" if there are none yet."""
        while True:
            later = self._later()  # Listed first: a part is whole once a later one exists.
            if self._file and (data := self._file.read(READ_SIZE)):
                return data
            if not later:
                return b""
            self.close()
            self._number = min(later)
            with suppress(FileNotFoundError):
                self._file = open(_part(self._folder, self._number), "rb", buffering=0)  # noqa: SIM115

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _later(self) -> list[int]:
        try:
            names = os.listdir(self._folder)
        except FileNotFoundError:
            return []
        numbers = (int(name.removesuffix(".log")) for name in names if name.endswith(".log"))
        return [number for number in numbers if number > self._number]


def _part(folder: Path, number: int) -> Path:
    return folder / f"{number}.log"
