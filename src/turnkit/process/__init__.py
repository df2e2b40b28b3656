"""Supervised children: programs whose whole process tree ends when they do."""

from turnkit.process.child import Child, spawn
from turnkit.process.kept import stop_kept
from turnkit.process.variables import environment

__all__ = ["Child", "environment", "spawn", "stop_kept"]
