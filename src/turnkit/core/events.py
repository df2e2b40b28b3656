"""Everything that a turn reports, from every kind of agent.

An event of a subagent or a delegate has the id of the call that started it in `parent`.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from turnkit.core.calls import Call, FinalStatus, Kind
from turnkit.core.interactions import Allow, Answer, ApprovalRequest, Deny, QuestionRequest
from turnkit.core.results import TurnResult, Usage
from turnkit.core.value import Value, snake_case


class _Event(Value, frozen=True, tag=snake_case):
    pass


class TurnStarted(_Event, frozen=True):
    turn_id: str
    tape: str
    agent: str
    resumed: bool = False


class TextDelta(_Event, frozen=True, gc=False):
    text: str
    parent: str | None = None


class ReasoningDelta(_Event, frozen=True, gc=False):
    text: str
    parent: str | None = None


class ToolCall(_Event, frozen=True):
    """Sent when a call starts (`running`) and once when it has its final status."""

    _sensitive = ("input", "output", "command", "paths", "url", "diff")

    id: str
    name: str
    kind: Kind
    status: Literal["running"] | FinalStatus
    input: dict[str, Any]
    output: str | None = None
    command: str | None = None
    paths: tuple[str, ...] = ()
    url: str | None = None
    diff: str | None = None
    parent: str | None = None

    @classmethod
    def of(
        cls, call: Call, status: Literal["running"] | FinalStatus, output: str | None = None
    ) -> "ToolCall":
        return cls(
            *(call.id, call.name, call.kind, status, call.input, output),
            *(call.command, call.paths, call.url, call.diff, call.parent),
        )


class PlanStep(Value, frozen=True):
    text: str
    status: Literal["pending", "in_progress", "completed"]


class PlanUpdated(_Event, frozen=True):
    """The agent's whole to-do list, as it now stands."""

    steps: tuple[PlanStep, ...]
    parent: str | None = None


class ApprovalRequested(_Event, frozen=True):
    request: ApprovalRequest
    parent: str | None = None


class QuestionAsked(_Event, frozen=True):
    request: QuestionRequest
    parent: str | None = None


class RequestDecided(_Event, frozen=True):
    """The reply to an approval or a question. A question left unanswered gets a `Deny`."""

    request_id: str
    decision: Allow | Deny | Answer
    by: str
    parent: str | None = None


class Retrying(_Event, frozen=True):
    """A model request is sent again. Drop the last `discard` characters of the streamed text."""

    attempt: int
    reason: str
    delay: float | None = None
    discard: int = 0
    parent: str | None = None


class Notice(_Event, frozen=True):
    """Something worth showing that is not a failure. `code` is stable; `text` is for people."""

    code: str
    text: str
    parent: str | None = None


class UsageUpdated(_Event, frozen=True):
    """What this turn, with its subagents and delegates, has used so far."""

    usage: Usage


class RawFrame(_Event, frozen=True):
    """A line exactly as the provider wrote it. Sent only with `raw_frames=True`."""

    _sensitive = ("line",)

    line: str


class TurnEnded(_Event, frozen=True):
    result: TurnResult[Any]


Event = (
    TurnStarted
    | TextDelta
    | ReasoningDelta
    | ToolCall
    | PlanUpdated
    | ApprovalRequested
    | QuestionAsked
    | RequestDecided
    | Retrying
    | Notice
    | UsageUpdated
    | RawFrame
    | TurnEnded
)
Sink = Callable[[Event], Awaitable[object]]
