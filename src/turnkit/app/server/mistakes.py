"""Errors in `[server]` that show only once a secret is read."""

from collections.abc import Iterator
from contextlib import contextmanager

import turnkit as tk
from turnkit.app.config.sections import Mistake


@contextmanager
def at_key(key: str) -> Iterator[None]:
    try:
        yield
    except tk.UsageError as error:
        raise Mistake(f"server.{key}", str(error)) from None
