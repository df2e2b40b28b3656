"""Plugins that ship with turnkit. Pass them as `hooks`."""

from turnkit.plugins.processes import ProcessTools
from turnkit.plugins.workspace import Workspace

__all__ = ["ProcessTools", "Workspace"]
