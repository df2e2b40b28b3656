"""Claude Code, over stream-json."""

from turnkit.runtime.drivers.claude.driver import ClaudeDriver

__all__ = ["ClaudeDriver"]
