"""Codex, over the JSON-RPC of `codex app-server`."""

from turnkit.runtime.drivers.codex.driver import CodexDriver

__all__ = ["CodexDriver"]
