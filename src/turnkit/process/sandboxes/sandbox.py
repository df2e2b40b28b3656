"""What a user asks of a sandbox, and the named profiles."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from turnkit.core.errors import UsageError
from turnkit.process.sandboxes.backend import GUARANTEES, Guarantee, SandboxBackend

_HOST = re.compile(r"((?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(?::(\d{1,5}))?")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|\[::1\]")
_Paths = Iterable[str | os.PathLike[str]]


@dataclass(frozen=True, init=False)
class Sandbox:
    """What an agent may reach besides its workspace, the toolchains and its model.

    A relative path is taken from the workspace. A host without a port means ports 80 and 443.
    """

    backend: str | SandboxBackend
    read: tuple[str, ...]
    write: tuple[str, ...]
    hide: tuple[str, ...]
    hosts: tuple[str, ...]
    ports: tuple[int, ...]
    read_only: bool
    require: tuple[Guarantee, ...]

    def __init__(
        self,
        backend: str | SandboxBackend = "nono",
        *,
        read: _Paths = (),
        write: _Paths = (),
        hide: _Paths = (),
        hosts: Iterable[str] = (),
        ports: Iterable[int] = (),
        read_only: bool = False,
        require: Iterable[Guarantee] = (),
    ) -> None:
        if backend != "nono" and not isinstance(backend, SandboxBackend):
            raise UsageError(f'a sandbox\'s backend is "nono" or a SandboxBackend, not {backend!r}')
        if not isinstance(read_only, bool):
            raise UsageError(f"a sandbox's read_only must be True or False, not {read_only!r}")
        vars(self).update(
            backend=backend,
            read=tuple(map(_path, _listed("read", read))),
            write=tuple(map(_path, _listed("write", write))),
            hide=tuple(map(_path, _listed("hide", hide))),
            hosts=tuple(map(_host, _listed("hosts", hosts))),
            ports=tuple(map(_port, _listed("ports", ports))),
            read_only=read_only,
            require=tuple(map(_guarantee, _listed("require", require))),
        )

    @classmethod
    def of(cls, value: "Sandbox | str | Mapping[str, Any]") -> "Sandbox":
        """From a profile's name, or from a table of options such as `to_dict` gives."""
        if isinstance(value, Sandbox):
            return value
        if isinstance(value, Mapping):
            known = [field.name for field in fields(cls)]
            if unknown := [name for name in value if name not in known]:
                raise UsageError(f"a sandbox has no {unknown[0]!r}: choose from {', '.join(known)}")
            return cls(**value)
        if isinstance(value, str) and value.strip().lower() in PROFILES:
            return PROFILES[value.strip().lower()]
        raise UsageError(f"sandbox must be a tk.Sandbox or one of {', '.join(PROFILES)}: {value!r}")

    def to_dict(self) -> dict[str, Any]:
        """The options that are set, for JSON. The backend is there by name."""
        name = self.backend if isinstance(self.backend, str) else self.backend.name
        given = {k: list(v) if isinstance(v, tuple) else v for k, v in vars(self).items() if v}
        return given | {"backend": name}


def is_loopback(host: str) -> bool:
    return _LOOPBACK.fullmatch(host) is not None


def _listed(option: str, values: Any) -> Iterable[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise UsageError(f"a sandbox's {option} must be a list, such as [{values!r}]")
    return values


def _path(value: object) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path:
        raise UsageError(f"{value!r} is not a path")
    return path


def _host(value: object) -> str:
    if not (found := _HOST.fullmatch(value.strip().lower()) if isinstance(value, str) else None):
        raise UsageError(f"{value!r} is not a host: write example.com, *.example.com or host:8080")
    if found[2]:
        return f"{found[1]}:{_port(int(found[2]))}"
    if is_loopback(found[1]):
        raise UsageError(f"a host on this machine needs its port, such as {found[1]}:8080")
    return found[1]


def _port(value: object) -> int:
    if type(value) is not int or not 0 < value < 65536:
        raise UsageError(f"{value!r} is not a port: give a number from 1 to 65535")
    return value


def _guarantee(value: Any) -> Any:
    if value not in list(GUARANTEES):
        raise UsageError(f"a sandbox cannot require {value!r}: choose from {', '.join(GUARANTEES)}")
    return value


PROFILES = {
    "nono": Sandbox(),
    "read-only": Sandbox(read_only=True),
    "git": Sandbox(write=[".git"]),
}
