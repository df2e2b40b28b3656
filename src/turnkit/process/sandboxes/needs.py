"""What a program needs of a sandbox, whichever profile the user chose."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class State:
    """A program's own folder. It can read all of it, but only what it writes to `kept` lasts."""

    folder: str
    kept: tuple[str, ...] = ()
    """Subfolders that hold data alone, such as conversations."""
    fresh: tuple[str, ...] = ()
    """Patterns of the entries that it must be able to make anew, and so is not shown."""


@dataclass(frozen=True, slots=True)
class Api:
    """A model's address, and the key for it if there is one."""

    url: str
    key: str | None = field(default=None, repr=False)
    header: str = "Authorization"


@dataclass(frozen=True, slots=True)
class Needs:
    programs: tuple[str, ...] = ()
    """Executables, each of which is readable with the package that it came in."""
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    """Paths below `write` that can be neither changed nor created."""
    private: tuple[str, ...] = ()
    """Paths that no profile may reach, such as the folder of the store."""
    state: tuple[State, ...] = ()
    copies: tuple[str, ...] = ()
    """Settings files. It gets a copy of each, with the stand-ins for the keys of `apis`."""
    apis: tuple[Api, ...] = ()
    hosts: tuple[str, ...] = ()
    control_ports: tuple[int, ...] = ()
    env: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """Variables that it needs only in a sandbox. `None` removes one."""
    arguments: tuple[str, ...] = ()
    """Added to its command likewise."""
