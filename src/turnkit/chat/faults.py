"""What went wrong with a request, told from the many shapes that servers give their errors."""

import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from turnkit.core.errors import (
    ContextOverflow,
    ModelError,
    NotLoggedIn,
    QuotaExceeded,
    RateLimited,
    TurnError,
)
from turnkit.turn.redaction import REDACTED

MAX_ERROR_CHARS = 600
"""How much of a server's complaint an error message quotes."""

_STATUS_OF_CODE = {
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "bio_policy": 400,
    "content_filter": 400,
    "invalid_image": 400,
    "invalid_prompt": 400,
    "invalid_request_error": 400,
    "not_found_error": 404,
}
"""An error inside a stream has no status of its own."""

_OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error", "request_too_large"}
_QUOTA_CODES = {"insufficient_quota", "billing_error", "billing_hard_limit_reached"}

# For the servers that have no code for these.
_OVERFLOW_TEXT = (
    r"(prompt|input) (is )?too long|maximum (context|prompt) length|reduce the length of the"
    r"|exceed(s|ed)? .{0,40}(context (window|size|length|limit)|token limit)"
    r"|(longer|greater) than the .{0,20}(context|model) length|token count.{0,30}exceeds"
    r"|context[ _](window|length)[ _]exceed"
)
_QUOTA_TEXT = r"credit balance is too low|insufficient (balance|credits)|reached .{0,30}usage limit"
_KEY_TEXT = r"api key not valid|incorrect api key|pass a valid api key"


class Fault(Exception):
    """A failed attempt.

    It never leaves this package, so nothing that a sink raises can be mistaken for one.
    """

    def __init__(
        self,
        text: str,
        kind: type[TurnError] = ModelError,
        *,
        retryable: bool = False,
        delivered: bool = True,
        status: int | None = None,
    ) -> None:
        self.text, self.kind, self.status = text, kind, status
        self.retryable, self.delivered = retryable, delivered
        self.retry_after: float | None = None

    def redact(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            # Whole words only: a local server's stand-in key may be as short as "x".
            edge = r"\b" if len(secret) < 8 and secret.isalnum() else ""
            self.text = re.sub(edge + re.escape(secret) + edge, REDACTED, self.text)

    def describe(self, model: str) -> str:
        printable = "".join(c if c.isprintable() else " " for c in self.text[:MAX_ERROR_CHARS])
        return f"{model} {printable}"

    def error(self, model: str) -> TurnError:
        error = self.kind(self.describe(model), retryable=self.retryable)
        error.delivered = self.delivered
        if isinstance(error, RateLimited):
            error.retry_after = self.retry_after
        return error


class Cut(Fault):
    """The connection broke or fell silent."""


def refusal(status: int, headers: Mapping[str, str], body: bytes) -> Fault:
    """The fault in a response that is not a success."""
    if 300 <= status < 400:
        place = headers.get("location", "").partition("?")[0]
        return Fault(f"redirects to {place}; keys do not follow redirects, so correct base_url")
    try:
        error = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        error = body.decode(errors="replace")
    fault = reported(error, status)
    fault.retry_after = _retry_after(headers)
    if headers.get("x-should-retry") == "false":
        fault.retryable = False
    return fault


def reported(error: Any, http_status: int | None = None) -> Fault:
    """The fault that a server describes, in a response's body or inside a stream."""
    message, codes = _read(error)
    status = http_status or _status(codes)

    def says(pattern: str) -> bool:
        return re.search(pattern, message, re.IGNORECASE) is not None

    kind: type[TurnError] = ModelError
    if status == 402 or codes & _QUOTA_CODES or says(_QUOTA_TEXT):
        kind = QuotaExceeded
    elif status == 429:
        kind = RateLimited
    elif status == 413 or codes & _OVERFLOW_CODES or says(_OVERFLOW_TEXT):
        kind = ContextOverflow
    elif status == 401 or says(_KEY_TEXT):
        kind = NotLoggedIn
    # Groq refuses with `tool_use_failed` when the model wrote a bad call; the next may be good.
    passing = (
        status in (408, 409) or (status >= 500 and status != 501) or "tool_use_failed" in codes
    )
    retryable = kind is RateLimited or (kind is ModelError and passing)
    what = f"answered HTTP {http_status}" if http_status else "failed while answering"
    return Fault(
        f"{what}: {message}" if message else what, kind, retryable=retryable, status=status
    )


def _read(error: Any) -> tuple[str, set[str]]:
    """An error's message and codes. Other fields may quote the request, so they are left out."""
    match error:
        case str():
            return error.strip(), set()
        case {"loc": [*place], "msg": str(message)}:  # A validation error of FastAPI.
            return f"{'.'.join(map(str, place))}: {message}", set()
        case dict():
            message, codes = _read(
                error.get("error") or error.get("message") or error.get("detail")
            )
            match error:
                case {"metadata": {"raw": str(upstream)}}:  # OpenRouter's own message is generic.
                    message = f"{message}: {upstream}"
            return message, codes | {str(error[key]) for key in ("code", "type") if key in error}
        case [first, *_]:
            return _read(first)
    return "", set()


def _status(codes: set[str]) -> int:
    numbers = [int(code) for code in codes if re.fullmatch(r"[45][0-9][0-9]", code)]
    named = [status for code, status in _STATUS_OF_CODE.items() if code in codes]
    return (*numbers, *named, 500)[0]


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) * unit
    try:
        date = parsedate_tz(value)
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
