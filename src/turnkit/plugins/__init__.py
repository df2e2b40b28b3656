"""Plugins that ship with turnkit. Pass them as `hooks`. Each is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnkit.plugins.delegation import Delegation as Delegation
    from turnkit.plugins.mcp import McpServers as McpServers
    from turnkit.plugins.planner import Planner as Planner
    from turnkit.plugins.processes import ProcessTools as ProcessTools
    from turnkit.plugins.registry import load as load
    from turnkit.plugins.remote import A2A as A2A
    from turnkit.plugins.skills import Skills as Skills
    from turnkit.plugins.tapes import TapeTools as TapeTools
    from turnkit.plugins.telemetry import Telemetry as Telemetry
    from turnkit.plugins.web import WebFetch as WebFetch
    from turnkit.plugins.workspace import Workspace as Workspace

_HOMES = {
    "A2A": "remote",
    "Delegation": "delegation",
    "McpServers": "mcp",
    "Planner": "planner",
    "ProcessTools": "processes",
    "Skills": "skills",
    "TapeTools": "tapes",
    "Telemetry": "telemetry",
    "WebFetch": "web",
    "Workspace": "workspace",
    "load": "registry",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'turnkit.plugins' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
