"""Serve any agent over A2A, and call remote ones. Each name is imported when it is first used."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from turnkit.core.errors import MissingExtra

if TYPE_CHECKING:
    from turnkit.a2a.artifacts import Part, publish
    from turnkit.a2a.auth import Caller
    from turnkit.a2a.remote import RemoteAgent
    from turnkit.a2a.server import Server, app, mount

__all__ = ["Caller", "Part", "RemoteAgent", "Server", "app", "mount", "publish"]

_HOMES = {"Caller": "auth", "Part": "artifacts", "publish": "artifacts", "RemoteAgent": "remote"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'turnkit.a2a' has no attribute {name!r}")
    if not all(map(find_spec, ("a2a", "starlette", "sse_starlette"))):
        raise MissingExtra("server", "A2A")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'server')}"), name)
