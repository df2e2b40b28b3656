"""Recognizes what a sandbox refused, and widens a profile to allow it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal

from turnkit.process.sandboxes.backend import Plan, within
from turnkit.process.sandboxes.sandbox import Sandbox

MAX_SCANNED = 16 * 1024
"""The characters at the end of a call's output that are searched for refused paths."""
MAX_CANDIDATES = 32
"""The paths in one call's output that are looked up."""

_READ_ONLY = re.compile(r"read-only file system|EROFS", re.IGNORECASE)
_UNREACHABLE = re.compile(
    r"permission denied|no such file|not exist|nonexistent|not found|EACCES|ENOENT", re.IGNORECASE
)
_PATH = re.compile(r"""['"‘`]([^'"’`\0]+)['"’`]|(?<!\S)([^\s'"‘`:,\0]+)""")  # noqa: RUF001


@dataclass(frozen=True, slots=True)
class Denial:
    access: Literal["read", "write", "connect"]
    target: str
    """A real path, or `host:port`."""

    def widen(self, sandbox: Sandbox) -> Sandbox:
        option = "hosts" if self.access == "connect" else self.access
        wider: dict[str, Any] = {option: (*getattr(sandbox, option), self.target)}
        return replace(sandbox, **wider)


def refused_paths(output: str, cwd: str, plan: Plan) -> Iterator[Denial]:
    """The kernel reports no refusal, so errors are read, and each is checked against the plan."""
    for name, writing in islice(_candidates(output), MAX_CANDIDATES):
        path = os.path.realpath(os.path.join(cwd, name))
        mount = plan.mount_of(path)
        access = mount.access if mount else "hidden"
        if within(path, "/proc") or within(path, "/dev") or access in ("write", "copy"):
            continue
        if writing and access != "temporary":
            if mount and access == "protected":
                yield Denial("write", mount.path)
            elif os.path.exists(path) or os.path.isdir(path := os.path.dirname(path)):
                yield Denial("write", path)
        elif access in ("hidden", "temporary") and os.path.exists(path):
            leads_to_more = any(within(m.path, path) for m in plan.mounts if m is not mount)
            if not leads_to_more:
                yield Denial("read", path)


def _candidates(output: str) -> Iterator[tuple[str, bool]]:
    for line in output[-MAX_SCANNED:].splitlines():
        if (writing := _READ_ONLY.search(line)) or _UNREACHABLE.search(line):
            names = [quoted or bare for quoted, bare in _PATH.findall(line)]
            # The last one, as a line may start with the path of the program that complains.
            if paths := [name for name in names[1:] or names if "/" in name]:
                yield paths[-1], bool(writing)
