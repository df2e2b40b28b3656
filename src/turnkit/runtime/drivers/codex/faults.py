"""Codex's failures as typed errors."""

from turnkit.core.errors import (
    ContextOverflow,
    IncompleteAnswer,
    ModelError,
    NotLoggedIn,
    QuotaExceeded,
    RateLimited,
    TurnError,
)
from turnkit.runtime.drivers.codex.frames import Fault
from turnkit.runtime.drivers.codex.launch import PROVIDER

MAX_DETAIL = 1_000
"""The characters of Codex's own words in an error."""

_BY_CODE: dict[str | int | None, type[TurnError]] = {
    401: NotLoggedIn,
    402: QuotaExceeded,
    429: RateLimited,
    "unauthorized": NotLoggedIn,
    "usageLimitExceeded": QuotaExceeded,
    "sessionBudgetExceeded": QuotaExceeded,
    "apiKeySpendLimitExceeded": QuotaExceeded,
    "projectSpendLimitExceeded": QuotaExceeded,
    "organizationSpendLimitExceeded": QuotaExceeded,
    "rateLimitExceeded": RateLimited,
    "contextWindowExceeded": ContextOverflow,
}
_BY_TEXT: dict[str, type[TurnError]] = {
    "Missing environment variable": NotLoggedIn,
    "insufficient_quota": QuotaExceeded,
    "context_length_exceeded": ContextOverflow,
    "Incomplete response returned": IncompleteAnswer,
}
"""For the failures to which Codex gives no code of their own."""
_PASSING = {
    "serverOverloaded",
    "internalServerError",
    "flexUnavailable",
    "httpConnectionFailed",
    "responseStreamConnectionFailed",
    "responseStreamDisconnected",
    "responseTooManyFailedAttempts",
}

NO_THREAD = ("no rollout found", "thread not found", "invalid thread id", "invalid session id")
BUSY_THREAD = "already has an active writer"
"""Every refusal to open a thread has the same code, so these tell them apart."""


def failure(fault: Fault) -> TurnError:
    code, status = _code(fault.codex_error_info)
    said = ": ".join(filter(None, (fault.message, fault.additional_details)))
    by_text = next((kind for text, kind in _BY_TEXT.items() if text in said), None)
    kind = by_text or _BY_CODE.get(code) or _BY_CODE.get(status) or ModelError
    said = said[:MAX_DETAIL]
    if kind is NotLoggedIn:
        return kind(f'codex is not logged in: run "{PROVIDER.login}" ({said})')
    passing = kind is ModelError and code in _PASSING and not 400 <= (status or 0) < 500
    return kind(f"codex failed: {said}", retryable=passing or None)


def _code(info: str | dict[str, object] | None) -> tuple[str | None, int | None]:
    if not isinstance(info, dict):
        return info, None
    code, details = next(iter(info.items()), (None, None))
    status = details.get("httpStatusCode") if isinstance(details, dict) else None
    return code, status if isinstance(status, int) else None
