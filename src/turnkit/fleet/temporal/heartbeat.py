"""What every activity does: show that it is alive, and keep its failures' text to itself."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from turnkit.core.errors import TurnCancelled, TurnkitError

HEARTBEAT_INTERVAL = 2.0
"""Seconds between a running turn's heartbeats."""

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("turnkit")


def heartbeating(name: str) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Awaitable[T]]]:
    """Make a method an activity. Unless it raises a final `ApplicationError`, it is tried again."""

    def decorate(work: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
        @activity.defn(name=name)
        @wraps(work)
        async def run(*args: P.args, **kwargs: P.kwargs) -> T:
            beating = asyncio.create_task(_beat())
            try:
                return await work(*args, **kwargs)
            except ApplicationError:
                raise
            except Exception as error:
                kind = type(error).__name__
                if not isinstance(error, TurnkitError):
                    log.exception("%s will be tried again", name)
                elif not (isinstance(error, TurnCancelled) and error.retryable):  # Not suspended.
                    log.info("%s will be tried again: %s", name, error)
            finally:
                beating.cancel()
            # Temporal would keep the message and the causes, which may name a tape.
            raise ApplicationError(kind, type=kind, category=ApplicationErrorCategory.BENIGN)

        return run

    return decorate


async def _beat() -> None:
    await asyncio.sleep(HEARTBEAT_INTERVAL)
    while not activity.is_cancelled():
        activity.heartbeat()
        await asyncio.sleep(HEARTBEAT_INTERVAL)
