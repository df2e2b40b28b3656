"""What a contender implements: `connect(provider, executable)`, a context manager of a `Say`."""

from collections.abc import Awaitable, Callable

OnText = Callable[[str], Awaitable[object]]
Say = Callable[[str, OnText], Awaitable[None]]
"""Runs the next turn of one conversation, and fails unless it completes."""
