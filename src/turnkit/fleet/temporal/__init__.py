"""Turns on many machines. Temporal queues and watches them, and the tape holds all their state."""

from importlib.util import find_spec

from turnkit.core.errors import MissingExtra

if find_spec("temporalio") is None:
    raise MissingExtra("temporal", "Temporal")

from turnkit.fleet.temporal.cluster import Temporal
from turnkit.fleet.temporal.worker import CONCURRENCY, Worker
from turnkit.fleet.temporal.workflows import TurnReport, run_turn

__all__ = ["CONCURRENCY", "Temporal", "TurnReport", "Worker", "run_turn"]
