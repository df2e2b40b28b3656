"""The one error tree. A message says who failed and what to try, and holds no tool data."""

import re
from typing import Any, ClassVar

from turnkit.core.results import Failure, TurnResult
from turnkit.core.value import snake_case


class TurnkitError(Exception):
    """The base of every error that turnkit raises."""


class UsageError(TurnkitError, ValueError):
    """An argument is wrong. Nothing was started."""


class UntrustedProject(UsageError):
    """The CLI would run code from the repository, and `trust_project` is not set."""


class MissingExtra(UsageError, ImportError):
    def __init__(self, extra: str, feature: str) -> None:
        super().__init__(f'{feature} needs an extra: pip install "turnkit[{extra}]"')


class NotFound(UsageError, LookupError):
    """There is no such tape, turn or request."""


class TapeWaiting(UsageError):
    """The tape's last turn waits for a decision, so it takes no new prompt."""


class AlreadyDecided(UsageError):
    """The request has a decision already. The first one stands."""


class TurnError(TurnkitError):
    """A turn or a model request failed."""

    retryable: bool = False
    """Whether trying the same again can help."""
    retry_after: float | None = None
    """The seconds that the provider asked to wait, if it said."""
    delivered: bool = False
    """Whether the prompt may have reached the model, so that tools may have run."""
    result: TurnResult[Any] | None = None
    """All that the turn had done. Set whenever the error comes out of a turn."""

    _by_code: ClassVar[dict[str, type["TurnError"]]] = {}

    def __init_subclass__(cls) -> None:
        TurnError._by_code.setdefault(snake_case(cls.__name__), cls)

    def __init__(self, message: str, *, retryable: bool | None = None) -> None:
        super().__init__(message)
        if retryable is not None:
            self.retryable = retryable

    @property
    def failure(self) -> Failure:
        code = snake_case(type(self).__name__)
        return Failure(code, str(self), self.retryable, self.delivered, self.retry_after)

    @staticmethod
    def of(result: TurnResult[Any], failure: Failure) -> "TurnError":
        """The error that a recorded turn ended with."""
        kind = TurnError._by_code.get(failure.code, TurnError)
        error = kind(failure.message, retryable=failure.retryable)
        error.delivered, error.retry_after = failure.delivered, failure.retry_after
        error.result = result
        return error


class NotInstalled(TurnError):
    """The provider's executable is missing or cannot be run."""


class NotLoggedIn(TurnError):
    """There is no login or key, or it was refused."""


class QuotaExceeded(TurnError):
    """The account has no credit or allowance left."""


class RateLimited(TurnError):
    retryable = True


class ModelError(TurnError):
    """The model's API refused the request, failed, or could not be reached."""


class ContextOverflow(ModelError):
    """The request does not fit the model's context window."""


class IncompleteAnswer(ModelError):
    """The answer was cut by the output limit or a content filter."""


class ProtocolError(TurnError):
    """The provider sent something that turnkit cannot follow."""


class Crashed(TurnError):
    """The provider's process ended before the turn did. The message has its last stderr."""

    retryable = True


class TurnTimeout(TurnError):
    retryable = True


class TurnCancelled(TurnError):
    """The turn was cancelled through its handle, or by closing what ran it."""


class SinkError(TurnError):
    """The sink raised. Its exception is the cause."""


class HookError(TurnError):
    """A hook raised. Its exception is the cause."""


class StepLimit(TurnError):
    """The embedded loop reached `max_steps`."""


class InvalidOutput(TurnError):
    """The model did not give a value of the `output` type, though it was asked again."""


class BudgetExceeded(TurnError):
    pass


class StoreError(TurnError):
    """The tape's store cannot be opened, read or written."""


class LeaseLost(StoreError):
    """Another holder has taken the tape over. This one may append nothing more."""


def raised(error: BaseException) -> str:
    """What a caller's function did, without the error's text, which may hold a tool's data."""
    if isinstance(error, TypeError) and re.search("in 'await' expression|be awaited", str(error)):
        return "is not an async function"
    return f"raised {type(error).__name__}"
