"""Runs a command's coroutine, so that a signal unwinds it and leaves nothing running."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec

P = ParamSpec("P")


def asynchronous(command: Callable[P, Coroutine[Any, Any, int | None]]) -> Callable[P, None]:
    """Make a coroutine function a click callback. What it returns is the exit status."""

    @wraps(command)
    def callback(*args: P.args, **kwargs: P.kwargs) -> None:
        if not os.environ.get("TURNKIT_DEBUG"):  # Else Python prints logged tracebacks.
            logging.getLogger().addHandler(logging.NullHandler())
        sys.exit(asyncio.run(_until_signalled(command(*args, **kwargs))))

    return callback


async def _until_signalled(work: Coroutine[Any, Any, int | None]) -> int | None:
    task = asyncio.create_task(work)
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As by nohup.
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    try:
        return await task
    except asyncio.CancelledError:
        return 128 + received[0]
