"""Installed coding CLIs as agents: their drivers, their processes and the pool of those."""

from turnkit.runtime.providers import Readiness, register_driver
from turnkit.runtime.runtime import Runtime, TurnRequest

__all__ = ["Readiness", "Runtime", "TurnRequest", "register_driver"]
