"""What a sandbox backend is told, and what it must do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

from turnkit.core.errors import UsageError

Guarantee = Literal["files", "network", "processes", "signals", "hosts", "ports", "keys"]
GUARANTEES: dict[Guarantee, str] = {
    "files": "only the listed paths can be reached, and only the writable ones changed",
    "network": "nothing outside answers over TCP, UDP or an abstract socket, unless listed",
    "processes": "the memory and environment of processes outside cannot be read",
    "signals": "processes outside cannot be signalled",
    "hosts": "the listed hosts can be reached",
    "ports": "the listed ports can be reached from outside",
    "keys": "an API key is added to requests outside the sandbox",
}

Access = Literal["read", "write", "protected", "hidden", "temporary", "copy", "link"]


class SandboxError(UsageError):
    """The sandbox cannot be made as it was asked for, so nothing was started."""


@dataclass(frozen=True, slots=True)
class Mount:
    """What is at `path`, and below it unless a later mount says otherwise."""

    path: str
    access: Access
    content: bytes = field(default=b"", repr=False)
    """The bytes of a `copy`, or where a `link` leads."""


@dataclass(frozen=True, slots=True)
class Route:
    """Plain HTTP to 127.0.0.1:`port` inside goes to `origin`, with `key` for `stand_in`.

    Routes to one origin share a port, and differ in their header or their key.
    """

    port: int
    origin: str
    header: str
    key: str = field(repr=False)
    stand_in: str
    ca_file: str | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    """All that a sandbox can reach, besides /proc and the harmless devices."""

    mounts: tuple[Mount, ...]
    """Parents come before their children, and no path leads through a symlink."""
    hosts: tuple[str, ...] = ()
    """Each is `host:port`, and may start with `*.`."""
    ports: tuple[int, ...] = ()
    """Each appears on the host's 127.0.0.1 while something inside listens on it."""
    control_ports: tuple[int, ...] = ()
    """As `ports`, but there from the start."""
    routes: tuple[Route, ...] = ()

    def mount_of(self, path: str) -> Mount | None:
        """The mount that decides about a real path."""
        return next((m for m in reversed(self.mounts) if within(path, m.path)), None)


class Enclosure(Protocol):
    """One open sandbox. Any number of programs may be started in it."""

    def wrap(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str]
    ) -> tuple[Sequence[str], Mapping[str, str]]:
        """The command and environment that run `argv` confined, or else fail without running it."""

    def refused_hosts(self) -> Sequence[str]:
        """Each `host:port` that was refused since the last call, if the backend can tell."""

    async def close(self) -> None:
        """No more programs will be started. Any that still run must stay confined."""


@runtime_checkable
class SandboxBackend(Protocol):
    name: str

    def enforces(self) -> Collection[Guarantee]:
        """What it guarantees on this machine. Raises `SandboxError` if it cannot run here."""

    async def open(self, plan: Plan) -> Enclosure:
        """Raises `SandboxError` with the reason if the sandbox cannot be made."""


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
