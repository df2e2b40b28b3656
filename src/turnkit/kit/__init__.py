"""The embedded agent: `build`, its loop, its system prompt and compaction."""

from turnkit.kit.agent import CAPABILITIES
from turnkit.kit.kit import Kit, build

__all__ = ["CAPABILITIES", "Kit", "build"]
