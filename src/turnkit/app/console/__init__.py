"""The web console, where a person supervises agents."""

from turnkit.app.console.access import HostGuard
from turnkit.app.console.console import Console
from turnkit.app.console.served import Schedule, Schedules, Served

__all__ = ["Console", "HostGuard", "Schedule", "Schedules", "Served"]
