"""Where each job of a batch stands, and the whole."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, Literal, Self

from turnkit.core.events import ToolCall
from turnkit.core.interactions import Request
from turnkit.core.results import Failure, Output, Status, Usage
from turnkit.core.value import Value

JobStatus = Literal["queued", "blocked", "running", "paused", "stopped"] | Status
"""Beside a turn's own:

- `blocked`: another process is at work in its folder.
- `paused`: it met a rate limit, and goes on shortly.
- `stopped`: it was cut off through no fault of its own, and the next run goes on with it.
"""


class JobReport(Value, Generic[Output], frozen=True, omit_defaults=False, tag="job"):
    _sensitive = ("prompt", "changed", "call")

    prompt: str
    cwd: str
    tape: str
    status: JobStatus = "queued"
    earlier: bool = False
    """Whether it had ended before this run began."""
    turns: int = 0
    """Those that have ended. A rate limit or a retry adds one."""
    text: str = ""
    output: Output = None  # type: ignore[assignment]
    usage: Usage = Usage()
    """Of all its turns."""
    changed: tuple[str, ...] = ()
    """The files that it made, changed or deleted."""
    by_git: bool = False
    """Whether git was consulted, so that `changed` has what shell commands did too."""
    denied: int = 0
    pending: tuple[Request, ...] = ()
    error: Failure | None = None
    call: ToolCall | None = None
    """While it runs, its latest call."""


class BatchReport(Value, Generic[Output], frozen=True, omit_defaults=False, tag="batch"):
    name: str
    completed: bool
    """Whether every job has."""
    usage: Usage
    halted: Failure | None
    """Why no more jobs were started."""
    jobs: tuple[JobReport[Output], ...]
    """In the order given."""

    @classmethod
    def of(cls, name: str, jobs: Iterable[JobReport[Output]], halted: Failure | None) -> Self:
        jobs = tuple(jobs)
        completed = all(job.status == "completed" for job in jobs)
        return cls(name, completed, sum((job.usage for job in jobs), Usage()), halted, jobs)


Progress = Callable[[JobReport[Any]], Awaitable[object]]
