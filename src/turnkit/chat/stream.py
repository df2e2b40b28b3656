"""A request's events as an async iterator."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, Self

from turnkit.chat.values import Reply
from turnkit.core.errors import UsageError
from turnkit.core.events import Event, Sink

MAX_UNREAD = 256
"""Events that wait for a slow reader before the request waits too."""


class Stream:
    """Starts when it is first read. Leaving its `async with` block cancels the request."""

    def __init__(self, run: Callable[[Sink], Coroutine[Any, Any, Reply]]) -> None:
        self._replies: list[Reply] = []
        self._events = _events(run, self._replies)

    @property
    def reply(self) -> Reply:
        if not self._replies:
            raise UsageError("a stream has a reply once it has been read to its end")
        return self._replies[0]

    def __aiter__(self) -> AsyncGenerator[Event, None]:
        return self._events

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._events.aclose()


async def _events(
    run: Callable[[Sink], Coroutine[Any, Any, Reply]], replies: list[Reply]
) -> AsyncGenerator[Event, None]:
    """Not a method: with no cycle through the stream, a bare `break` closes this at once."""
    queue: asyncio.Queue[Event | None] = asyncio.Queue(MAX_UNREAD)
    task = asyncio.create_task(run(queue.put))
    task.add_done_callback(lambda _: None if queue.full() else queue.put_nowait(None))
    try:
        while not (task.done() and queue.empty()) and (event := await queue.get()) is not None:
            yield event
        replies.append(task.result())
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
