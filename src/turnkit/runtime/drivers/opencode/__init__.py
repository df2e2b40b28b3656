"""OpenCode, over `opencode serve` and a plugin that turnkit loads into it."""

from turnkit.runtime.drivers.opencode.driver import OpenCodeDriver

__all__ = ["OpenCodeDriver"]
