"""The embedded agent: `build`, its loop, its system prompt and compaction."""

from turnkit.kit.kit import Kit, build

__all__ = ["Kit", "build"]
