"""The jobs of a batch: reading them, checking them all before any starts, and their order."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import PurePath
from typing import BinaryIO

import msgspec

from turnkit.core.errors import UsageError
from turnkit.core.messages import MAX_PROMPT_BYTES, user_message
from turnkit.core.value import encode
from turnkit.turn.options import Folder, folder

MAX_JOBS = 100_000
"""Jobs in one batch."""
MAX_FILE_BYTES = 256 * 1024 * 1024
"""The size of a jobs file."""
MAX_LINE_BYTES = 3 * MAX_PROMPT_BYTES
"""The size of one line. JSON's escapes can make text three times as long."""
MAX_MISTAKES = 5
"""The bad jobs that one error names. It counts the rest."""

_FILLED = re.compile(rb"\S[^\n]*")


@dataclass(frozen=True, slots=True)
class Job:
    """A prompt, and a folder that starts from the agent's own."""

    prompt: str = field(repr=False)
    cwd: Folder = "."
    line: int | None = field(default=None, compare=False, kw_only=True)
    """Where a jobs file has it."""


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    prompt: str
    cwd: str | None = None


def read_jobs(source: str | os.PathLike[str] | BinaryIO) -> list[Job]:
    """The jobs of a file with a `{"prompt": ..., "cwd": ...}` on each line that is not blank."""
    jobs: list[Job] = []
    mistakes: list[str] = []
    for number, line in _lines(_content(source)):
        if len(jobs) + len(mistakes) == MAX_JOBS:
            raise UsageError(f"line {number}: a batch has at most {MAX_JOBS:,} jobs")
        try:
            given = msgspec.json.decode(line, type=_Line)
        except (msgspec.DecodeError, RecursionError) as error:
            mistakes.append(f"line {number}: {error}")
        else:
            jobs.append(Job(given.prompt, given.cwd or ".", line=number))
    _refuse(mistakes, '. Each line must be one JSON object: {"prompt": "...", "cwd": "..."}')
    return jobs


def _content(source: str | os.PathLike[str] | BinaryIO) -> bytes:
    try:
        with (
            open(source, "rb") if isinstance(source, str | os.PathLike) else nullcontext(source)
        ) as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the jobs file {error.filename}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"the jobs file is over the limit of {MAX_FILE_BYTES:,} bytes")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _lines(data: bytes) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers.

    Split as bytes, since a JSON string may hold what `str` takes for a line break.
    """
    number, counted = 1, 0
    for found in _FILLED.finditer(data):
        number, counted = number + data.count(b"\n", counted, found.start()), found.end()
        if found.end() - found.start() > MAX_LINE_BYTES:
            raise UsageError(f"line {number} is over the limit of {MAX_LINE_BYTES:,} bytes")
        try:
            line = found[0].decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UsageError("the jobs file is not UTF-8: save it again in that encoding") from None
        if line.strip():
            yield number, line


def checked(jobs: Iterable[Job], base: str, check_folder: Callable[[str], None]) -> list[Job]:
    """The jobs, each with its real folder, or an error that names the bad ones."""
    given = list(islice(jobs, MAX_JOBS + 1))
    if not 0 < len(given) <= MAX_JOBS:
        raise UsageError(f"a batch has at most {MAX_JOBS:,} jobs" if given else "there are no jobs")
    good, mistakes, folders = [], [], set()
    for number, job in enumerate(given, 1):
        if not (isinstance(job, Job) and isinstance(job.prompt, str)):
            raise UsageError("jobs must be Job(prompt, cwd) values, or read_jobs(path)")
        place = f"line {job.line}" if job.line else f"job {number}"
        try:
            user_message(job.prompt)
            cwd = folder(os.path.join(base, os.path.expanduser(job.cwd)))
            if cwd not in folders:
                check_folder(cwd)
                folders.add(cwd)
        except ValueError as error:  # `UsageError`, or a NUL in the path.
            mistakes.append(f"{place}: {error}")
        else:
            good.append(replace(job, cwd=cwd))
    _refuse(mistakes)
    return good


def _refuse(mistakes: Sequence[str], hint: str = "") -> None:
    if mistakes:
        rest = len(mistakes) - MAX_MISTAKES
        more = f"; and {rest:,} more" if rest > 0 else ""
        raise UsageError("; ".join(mistakes[:MAX_MISTAKES]) + more + hint)


def outermost(folders: Iterable[str]) -> dict[str, str]:
    """For each folder, the highest of them that is or contains it."""
    known = set(folders)
    return {
        cwd: next((str(up) for up in reversed(PurePath(cwd).parents) if str(up) in known), cwd)
        for cwd in known
    }


def by_tape(batch: str, jobs: Iterable[Job]) -> dict[str, Job]:
    """Equal jobs are told apart by count, so that no other line bears on a job's name."""
    named, copies = {}, Counter[Job]()
    for job in jobs:
        copies[job] += 1
        named[name_for("job", batch, job.prompt, os.fspath(job.cwd), str(copies[job]))] = job
    return named


def name_for(kind: str, *content: str) -> str:
    """The same content gives the same name, in any process."""
    return f"{kind}-{hashlib.sha256(encode(content)).hexdigest()[:25]}"
