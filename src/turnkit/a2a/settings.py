"""A server's options, and their checks."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from yarl import URL

from turnkit.core.errors import UsageError
from turnkit.core.interactions import Defer
from turnkit.tape.records import TaskOpened
from turnkit.turn.budget import Budget
from turnkit.turn.options import TurnOptions, check_names
from turnkit.turn.steward import DRAIN_TIMEOUT

MAX_TASKS = 4_000
"""Tasks that are queued or running in one process."""
MAX_TASKS_PER_CALLER = 1_000
"""One caller's unfinished tasks, those that wait for a reply or an approval included."""
MAX_BODY_BYTES = 16 * 1024 * 1024
"""The size of one request."""
EXPIRES_IN = 7 * 24 * 3600.0
"""Seconds after which a question goes unanswered and an approval is denied."""

URL_VARIABLE = "A2A_PUBLIC_INVOKE_URL"


class ServerOptions(TypedDict, total=False):
    mount_path: str
    public_invoke_url: str | None
    card: Mapping[str, Any]
    extended_card: Mapping[str, Any] | None
    tape_mode: Literal["auto", "fixed"]
    tape_name: str | None
    tape_prefix: str
    push_allow: Iterable[str]
    expires_in: float | None
    max_tasks: int
    max_tasks_per_caller: int
    max_body_bytes: int
    drain_timeout: float
    output: Any
    deps: Any
    budget: Budget | None
    timeout: float


@dataclass(frozen=True, slots=True)
class Settings:
    mount_path: str
    public_url: str | None
    tape_name: str | None
    """Set if, and only if, all tasks share a tape."""
    tape_prefix: str
    push_allow: tuple[URL, ...]
    defer: Defer
    max_tasks: int
    max_tasks_per_caller: int
    max_body_bytes: int
    drain_timeout: float
    output: Any
    turn: TurnOptions

    def turn_options(self, task: TaskOpened) -> TurnOptions:
        own: TurnOptions = {"id": task.id, "tape": task.tape, "caller": task.caller or None}
        return {**self.turn, **own, "interactions": self.defer}

    def task_tape(self, task_id: str) -> str:
        return f"{self.tape_prefix}_{task_id}"

    def push_tape(self, task_id: str) -> str:
        return f"{self.task_tape(task_id)}/push"

    @classmethod
    def of(cls, options: ServerOptions) -> "Settings":
        check_names(options, ServerOptions.__optional_keys__)
        path = options.get("mount_path", "/invoke")
        if not (isinstance(path, str) and re.fullmatch(r"(/[\w.~-]+)+/?", path, re.ASCII)):
            raise UsageError(f'mount_path must be a path such as "/invoke", not {path!r}')
        path = path.rstrip("/")
        allowed = options.get("push_allow", ())
        allowed = [allowed] if isinstance(allowed, str) else allowed
        expires_in = options.get("expires_in", EXPIRES_IN)
        given: Mapping[str, Any] = options
        return cls(
            mount_path=path,
            public_url=_public_url(options.get("public_invoke_url"), path),
            tape_name=_tape_name(options),
            tape_prefix=options.get("tape_prefix", "a2a"),
            push_allow=tuple(absolute_url("each of push_allow", url) for url in allowed),
            defer=Defer(None if expires_in is None else _number(given, "expires_in", EXPIRES_IN)),
            max_tasks=_number(given, "max_tasks", MAX_TASKS),
            max_tasks_per_caller=_number(given, "max_tasks_per_caller", MAX_TASKS_PER_CALLER),
            max_body_bytes=_number(given, "max_body_bytes", MAX_BODY_BYTES),
            drain_timeout=_number(given, "drain_timeout", DRAIN_TIMEOUT),
            output=options.get("output"),
            turn={name: given[name] for name in ("deps", "budget", "timeout") if name in given},  # type: ignore[arg-type]
        )


def absolute_url(what: str, text: object) -> URL:
    try:
        url = URL(text.strip() if isinstance(text, str) else "")
    except ValueError:
        url = URL()
    if url.user is not None or url.password is not None:
        raise UsageError(f"{what} must not hold a user name or a password")
    if url.scheme not in ("http", "https") or not url.host:
        raise UsageError(f"{what} must be an absolute http:// or https:// URL, not {text!r}")
    return url


def origin_of(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def _public_url(given: str | None, mount_path: str) -> str | None:
    what = "public_invoke_url"
    if given is None:
        what, given = URL_VARIABLE, os.environ.get(URL_VARIABLE, "").strip()
        if not given:
            return None
    url = absolute_url(what, given)
    if url.query_string or url.fragment or not url.path.rstrip("/").endswith(mount_path):
        raise UsageError(f"{what} must end in the mount path {mount_path!r}, unlike {given!r}")
    return str(url).rstrip("/")


def _tape_name(options: ServerOptions) -> str | None:
    mode, name = options.get("tape_mode", "auto"), options.get("tape_name")
    if mode not in ("auto", "fixed"):
        raise UsageError(f'tape_mode must be "auto" or "fixed", not {mode!r}')
    if (mode == "fixed") != bool(name):
        raise UsageError('give tape_mode="fixed" and tape_name together')
    return name or None


def _number(options: Mapping[str, Any], name: str, default: float) -> Any:
    value = options.get(name, default)
    least = 0 if name == "drain_timeout" else 1e-9
    if not isinstance(value, int | float) or not least <= value < 1e11:
        raise UsageError(f"{name} must be a number above zero, not {value!r}")
    return value
