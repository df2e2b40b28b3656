"""What a turn asks of a person, and the replies."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any, Protocol

from turnkit.core.calls import Call, Kind
from turnkit.core.value import Value, snake_case


class _Request(Value, frozen=True, tag=snake_case):
    id: str
    tape: str
    turn_id: str


class ApprovalRequest(_Request, frozen=True):
    """A call that runs only if someone allows it."""

    call: Call
    reason: str
    """Why the gate asks. It quotes rules, never the call's input."""
    expires: datetime | None = None

    @property
    def tool_name(self) -> str:
        return self.call.name

    @property
    def kind(self) -> Kind:
        return self.call.kind

    @property
    def input(self) -> dict[str, Any]:
        return self.call.input


class Question(Value, frozen=True):
    text: str
    options: tuple[str, ...] = ()
    multiple: bool = False
    """Whether several options may be chosen."""


class QuestionRequest(_Request, frozen=True):
    """Questions that the model has for the user."""

    call_id: str
    questions: tuple[Question, ...]
    expires: datetime | None = None


class Allow(Value, frozen=True, tag=snake_case):
    """Run the call: with `input` for its arguments, and with `rule` allowed from here on."""

    _sensitive = ("input",)

    input: dict[str, Any] | None = None
    rule: str | None = None


class Deny(Value, frozen=True, tag=snake_case):
    """Refuse the call. The model is told the reason and goes on."""

    reason: str = "The call was not approved."


class Defer(Value, frozen=True, tag=snake_case):
    """Decide later: the turn ends as `waiting`. After `expires_in` seconds the answer is no."""

    expires_in: float | None = None

    def __post_init__(self) -> None:
        seconds = self.expires_in
        if seconds is not None and not (isinstance(seconds, int | float) and 0 <= seconds <= 1e10):
            from turnkit.core.errors import UsageError  # It imports this module.

            raise UsageError(f"expires_in is a number of seconds, or None, not {seconds!r}")


class Answer(Value, frozen=True, tag=snake_case):
    """One reply for each question, in order; a single string answers a single question."""

    replies: str | Sequence[str]

    @property
    def each(self) -> tuple[str, ...]:
        return (self.replies,) if isinstance(self.replies, str) else tuple(self.replies)


Request = ApprovalRequest | QuestionRequest
Decision = Allow | Deny | Defer


class InteractionHandler(Protocol):
    async def approve(self, request: ApprovalRequest, /) -> Decision: ...

    async def answer(self, request: QuestionRequest, /) -> Answer | Defer | None: ...


Interactions = InteractionHandler | Callable[[ApprovalRequest], Awaitable[Decision]] | Defer
