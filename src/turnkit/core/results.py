"""How a turn ended, and what it used."""

from typing import Generic, Literal, TypeVar

from turnkit.core.calls import Call
from turnkit.core.interactions import Request
from turnkit.core.value import Value

Output = TypeVar("Output")
Status = Literal["completed", "waiting", "interrupted", "failed", "timed_out", "cancelled"]


class Usage(Value, frozen=True, omit_defaults=False):
    """Tokens, and the cost in US dollars where it is known.

    `input_tokens` includes both cache counts, and `output_tokens` includes reasoning.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cost if other.cost is None else (self.cost or 0.0) + other.cost,
        )


class KeptProcess(Value, frozen=True):
    """A process that a tool detached on purpose, and that outlives the turn."""

    _sensitive = ("command",)

    pid: int
    command: str
    started: float
    """When it started, as the kernel counts. With `pid`, it tells a reused pid apart."""


class Failure(Value, frozen=True):
    """A `TurnError` as data."""

    code: str
    message: str
    retryable: bool = False
    delivered: bool = False
    retry_after: float | None = None


class TurnResult(Value, Generic[Output], frozen=True, omit_defaults=False):
    status: Status
    turn_id: str
    tape: str
    agent: str
    text: str = ""
    """The agent's last message."""
    output: Output = None  # type: ignore[assignment]
    """The validated value, when a turn with `output=` has completed."""
    usage: Usage = Usage()
    denied: tuple[Call, ...] = ()
    pending: tuple[Request, ...] = ()
    unused_grants: tuple[Call, ...] = ()
    """Calls that were approved while the turn waited, and that the model never made again."""
    processes: tuple[KeptProcess, ...] = ()
    handle: str | None = None
    """The provider's own id for the conversation."""
    error: Failure | None = None
