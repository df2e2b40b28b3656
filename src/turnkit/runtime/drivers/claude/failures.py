"""Claude Code's failures as typed errors."""

from turnkit.core import errors
from turnkit.runtime.driver import Lost
from turnkit.runtime.drivers.claude.frames import Assistant, Result
from turnkit.runtime.drivers.claude.startup import PROVIDER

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
    "structured_output_retry_exhausted": errors.InvalidOutput,
}

# These three have no code of their own.
_LOST = "No conversation found"
_TOO_OLD = "unknown option"
_PLAN_USED_UP = ("You've hit your", "You're out of")


def not_logged_in() -> errors.NotLoggedIn:
    return errors.NotLoggedIn(f'claude is not logged in: run "{PROVIDER.login}"')


def is_lost(result: Result) -> bool:
    unavailable = "tool_deferred_unavailable" in (result.terminal_reason, result.stop_reason)
    return unavailable or any(_LOST in error for error in result.errors)


def explain(stderr: str) -> errors.TurnError | Lost | None:
    if _TOO_OLD in stderr:
        return errors.NotInstalled(f'claude is too old: run "{PROVIDER.install}"')
    return Lost() if _LOST in stderr else None


def failure(result: Result, api_error: Assistant | None) -> errors.TurnError:
    code = api_error.error if api_error and not api_error.parent_tool_use_id else None
    codes = (result.terminal_reason, result.stop_reason, code)
    kind = next((_BY_CODE[each] for each in codes if each in _BY_CODE), errors.ModelError)
    detail = (result.result or "; ".join(result.errors) or "it gave no reason")[:MAX_DETAIL]
    if kind is errors.NotLoggedIn:
        return not_logged_in()
    if kind is errors.InvalidOutput:  # The CLI's words quote the value.
        detail = "the model gave no value of the output type"
    if kind is errors.RateLimited and detail.startswith(_PLAN_USED_UP):
        kind = errors.QuotaExceeded
    passing = code in ("server_error", "overloaded") or (result.api_error_status or 0) >= 500
    return kind(f"claude failed: {detail}", retryable=passing or None)
