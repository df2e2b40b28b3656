"""OpenCode's errors as typed ones."""

import re
import time

from turnkit.core.errors import (
    ContextOverflow,
    IncompleteAnswer,
    ModelError,
    NotLoggedIn,
    ProtocolError,
    QuotaExceeded,
    RateLimited,
    TurnError,
)
from turnkit.runtime.drivers.opencode.frames import Fault, Status

LOGIN = "opencode auth login"
ABORTED = "MessageAbortedError"

MAX_RETRY_DELAY = 120.0
"""Seconds that a turn waits for one retry. OpenCode would wait for as long as a server asks."""
MAX_QUOTED = 600
"""The characters of OpenCode's complaint that an error quotes."""

_BY_CODE: dict[object, type[TurnError]] = {
    "ProviderAuthError": NotLoggedIn,
    "ContextOverflowError": ContextOverflow,
    "MessageOutputLengthError": IncompleteAnswer,
    "ContentFilterError": IncompleteAnswer,
    "free_tier_limit": QuotaExceeded,
    "account_rate_limit": QuotaExceeded,
    "401": NotLoggedIn,
    "402": QuotaExceeded,
    "429": RateLimited,
}
# A retry comes with no code, and a spent quota shares its status with a rate limit.
_BY_TEXT: dict[str, type[TurnError]] = {
    r"insufficient[ _](quota|balance|credits)|exceeded your current quota|credit balance is too low"
    r"|usage[ _]limit": QuotaExceeded,
    r"rate[ _-]?limit|too many requests": RateLimited,
    r"no providers? (found|available)|api key (is missing|not valid)": NotLoggedIn,
}


def failure(fault: Fault) -> TurnError:
    data = fault.data
    message, status = str(data.get("message") or fault.name), data.get("statusCode")
    kind = _kind(f"{message} {data.get('responseBody', '')}", fault.name, status)
    error = _error(kind, message)
    if kind is ModelError:
        error.retryable = data.get("isRetryable") is True
    return error


def bad_config(file: str) -> TurnError:
    """OpenCode's own message quotes the whole file, keys and all."""
    return ProtocolError(f'opencode cannot read {quoted(file)}: run "opencode debug config"')


def at_exit(stderr: str) -> TurnError | None:
    found = re.search(r"Configuration is invalid at (.+)|Config file at (.+) is not valid", stderr)
    return bad_config(found[1] or found[2]) if found else None


def cut_short() -> TurnError:
    return _error(IncompleteAnswer, "the answer reached the model's output limit")


def retry_delay(status: Status) -> float:
    """The seconds until a retry. Raises if it is not worth waiting for."""
    delay = max(0.0, status.next / 1000 - time.time())
    kind = _kind(status.message, (status.action or {}).get("reason"))
    if kind is QuotaExceeded:
        raise _error(kind, status.message)
    if delay > MAX_RETRY_DELAY:
        error = RateLimited(f"opencode was told to wait {delay:.0f} s: {quoted(status.message)}")
        error.retry_after = delay
        raise error
    return delay


def quoted(message: str) -> str:
    """The first line only: a stack trace may follow."""
    line = message.strip().partition("\n")[0][:MAX_QUOTED]
    return "".join(each if each.isprintable() else " " for each in line)


def _kind(text: str, *codes: object) -> type[TurnError]:
    coded = next((_BY_CODE[code] for code in map(str, codes) if code in _BY_CODE), None)
    told = next((kind for each, kind in _BY_TEXT.items() if re.search(each, text, re.I)), None)
    if told is QuotaExceeded and coded is RateLimited:
        return told
    return coded or told or ModelError


def _error(kind: type[TurnError], message: str) -> TurnError:
    if kind is NotLoggedIn:
        return kind(f'opencode is not logged in ({quoted(message)}): run "{LOGIN}"')
    return kind(f"opencode failed: {quoted(message)}")
