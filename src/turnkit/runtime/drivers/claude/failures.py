"""Claude Code's failures as typed errors."""

from turnkit.core import errors
from turnkit.runtime.drivers.claude.frames import Result
from turnkit.runtime.drivers.claude.launch import PROVIDER

MAX_DETAIL = 1_000
"""The characters of the CLI's own words in an error's message."""

_BY_CODE: dict[str | None, type[errors.TurnError]] = {
    "authentication_failed": errors.NotLoggedIn,
    "oauth_org_not_allowed": errors.NotLoggedIn,
    "billing_error": errors.QuotaExceeded,
    "rate_limit": errors.RateLimited,
    "max_output_tokens": errors.IncompleteAnswer,
    "refusal": errors.IncompleteAnswer,
    "prompt_too_long": errors.ContextOverflow,
    "blocking_limit": errors.ContextOverflow,
}
_LOST = "No conversation found"


def not_logged_in() -> errors.NotLoggedIn:
    return errors.NotLoggedIn(f'claude is not logged in: run "{PROVIDER.login}"')


def is_lost(said: str) -> bool:
    return _LOST in said


def failure(result: Result, code: str | None) -> errors.TurnError:
    """`code` is that of the last assistant frame, which stands for the API's error."""
    codes = (result.terminal_reason, result.stop_reason, code)
    kind = next((_BY_CODE[each] for each in codes if each in _BY_CODE), errors.ModelError)
    if kind is errors.NotLoggedIn:
        return not_logged_in()
    detail = (result.result or "; ".join(result.errors) or "it gave no reason")[:MAX_DETAIL]
    passing = code in ("server_error", "overloaded") or (result.api_error_status or 0) >= 500
    return kind(f"claude failed: {detail}", retryable=passing or None)
