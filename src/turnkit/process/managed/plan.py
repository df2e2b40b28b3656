"""What a warden is to run, checked by the host before anything starts."""

import math
import pickle
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from turnkit.core.errors import UsageError
from turnkit.process.managed.ready import Check

if TYPE_CHECKING:
    from turnkit.process.sandboxes import Needs, Sandbox

READY_TIMEOUT = 60.0
"""Seconds that a run has to pass its readiness check."""

MAX_RESTARTS = 10
"""Restarts in a row, after which the policy gives up."""

BACKOFF = 0.5
"""Seconds before the first restart. The wait doubles with each one in a row."""

GRACE = 5.0
"""Seconds that a tree has between SIGTERM and SIGKILL."""

MAX_LOG = 4 * 1024 * 1024
"""Bytes of log on disk for one process. When they are reached, the older half is dropped."""

MIN_SECRET_LENGTH = 8
"""A shorter value is left in the log, as hiding it would mangle plain text."""

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@]*:([^/@]+)@")

Restart = Literal["never", "on-failure", "always"]


@dataclass(frozen=True, repr=False)
class Plan:
    """It reaches the warden through a pipe, and is never stored."""

    argv: list[str]
    cwd: str
    env: dict[str, str]
    secrets: list[str]
    check: Check
    ready_timeout: float
    restart: Restart
    max_restarts: int
    backoff: float
    grace: float
    max_log: int
    owner: int | None
    """The pid of the process that it ends with."""
    confined: "tuple[Sandbox, Needs] | None" = None

    def __post_init__(self) -> None:
        if self.restart not in get_args(Restart):
            raise UsageError(f"restart is one of {', '.join(get_args(Restart))}")
        for name in ("ready_timeout", "backoff", "grace"):
            seconds = getattr(self, name)
            if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
                raise UsageError(f"{name} must be a number of seconds, not {seconds!r}")
        for name, least in (("max_restarts", 0), ("max_log", 1024)):
            if not isinstance(count := getattr(self, name), int) or count < least:
                raise UsageError(f"{name} must be a whole number from {least} up, not {count!r}")

    def pickled(self) -> bytes:
        try:
            return pickle.dumps(self)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(
                f"the sandbox's backend must be one that can be pickled: {error}"
            ) from None


def secrets_in(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        found = _URL_PASSWORD.findall(value)
        if _SECRET_NAME.search(name):
            found.append(value)
        yield from (secret for secret in found if len(secret) >= MIN_SECRET_LENGTH)
