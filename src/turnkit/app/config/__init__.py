"""The command's `config.toml`: its types, finding and reading it, and opening its agents."""

from turnkit.app.config.agents import EMBEDDED, AgentConfig
from turnkit.app.config.files import config_option, load, store_option
from turnkit.app.config.opening import Agents, open_agents
from turnkit.app.config.root import Config
from turnkit.app.config.sections import Secret, Section
from turnkit.app.config.trust import home

__all__ = [
    "EMBEDDED",
    "AgentConfig",
    "Agents",
    "Config",
    "Secret",
    "Section",
    "config_option",
    "home",
    "load",
    "open_agents",
    "store_option",
]
