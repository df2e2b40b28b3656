"""Installed coding CLIs as agents: their drivers, their processes and the pool of those."""

from turnkit.runtime.providers import Readiness, register_driver
from turnkit.runtime.reach import sandbox_plan
from turnkit.runtime.runtime import CONCURRENCY_LIMIT, Runtime, TurnRequest

__all__ = [
    "CONCURRENCY_LIMIT",
    "Readiness",
    "Runtime",
    "TurnRequest",
    "register_driver",
    "sandbox_plan",
]
