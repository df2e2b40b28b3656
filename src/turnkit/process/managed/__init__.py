"""Named long-running commands, which any process of the same user can list and stop."""

from turnkit.process.managed.plan import Restart
from turnkit.process.managed.processes import Processes
from turnkit.process.managed.registry import ManagedProcess, ProcessError

__all__ = ["ManagedProcess", "ProcessError", "Processes", "Restart"]
