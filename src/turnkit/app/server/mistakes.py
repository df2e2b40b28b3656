"""Errors in `[server]` that show only once a secret is read."""

from collections.abc import Iterator
from contextlib import contextmanager

from turnkit.app.config.sections import Mistake
from turnkit.core.errors import UsageError


@contextmanager
def at_key(key: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise Mistake(f"server.{key}", str(error)) from None
