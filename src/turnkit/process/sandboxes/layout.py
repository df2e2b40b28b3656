"""Turns a profile and a program's needs into the mounts that a backend makes."""

import os
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from turnkit.process.sandboxes import places
from turnkit.process.sandboxes.backend import Access, Mount, SandboxError, within
from turnkit.process.sandboxes.needs import Needs, State
from turnkit.process.sandboxes.sandbox import Sandbox

MAX_LINKS = 40
"""The symlinks that one path may lead through, as in the kernel."""

_FROM_HOST = ("read", "write", "protected")


class Layout:
    def __init__(self, sandbox: Sandbox, cwd: str, env: Mapping[str, str], needs: Needs) -> None:
        self._access: dict[str, Access] = {}
        self._links: dict[str, str] = {}
        self._resolved: dict[str, tuple[str, dict[str, str]]] = {"/": ("/", {})}
        self.workspace = os.path.realpath(cwd)
        self._given_home = env.get("HOME") or os.path.expanduser("~")
        self._homes = {os.path.realpath(p) for p in (self._given_home, os.path.expanduser("~"))}

        self._add_temporary()
        written = self._add_writable(sandbox, cwd, needs)
        self._add_readable(sandbox, env, needs)
        for state in needs.state:
            self._add_state(state)
        self._protect(written, needs)
        private = (*places.system_secrets(), *places.own_data(self.workspace), *needs.private)
        for path in (*private, *map(self._absolute, sandbox.hide)):
            self._hide(path)

    def mounts(self, copies: Mapping[str, bytes]) -> tuple[Mount, ...]:
        copies = {**copies, **places.git_excludes(self.workspace, self._given_home)}
        contents = {self._add(path, "copy"): content for path, content in copies.items()}
        for path in list(self._access):
            self._pin(path)
        mounts = [  # A temporary folder in the workspace needs a placeholder to stand on.
            Mount(path, "protected")
            for path, access in self._access.items()
            if access == "temporary" and self._access_at(os.path.dirname(path)) == "write"
        ]
        mounts += [  # What is readable through its parent needs no mount of its own.
            Mount(path, access, contents.get(path, b""))
            for path, access in self._access.items()
            if access != "read" or self._access_at(os.path.dirname(path)) != "read"
        ]
        mounts += [
            Mount(path, "link", os.fsencode(target))
            for path, target in self._links.items()
            if self._access_at(path) not in _FROM_HOST
        ]
        return tuple(sorted(mounts, key=lambda mount: mount.path.split("/")))

    def _add_temporary(self) -> None:
        self._add(self._given_home, "hidden")
        self._access.pop("/", None)  # A user with no home folder has this for one.
        caches = (os.path.join(self._given_home, name) for name in places.CACHES)
        for path in ("/tmp", "/var/tmp", *caches):
            self._add(path, "temporary")

    def _add_writable(self, sandbox: Sandbox, cwd: str, needs: Needs) -> list[str]:
        """Returns the folders that the user made writable."""
        self._add(cwd, "read" if sandbox.read_only else "write")
        written = [] if sandbox.read_only else [self.workspace]
        written += [self._grant(path, "write") for path in sandbox.write]
        for path in written:
            if self._holds_home(path):
                raise SandboxError(
                    f"{path} holds the home folder, whose start-up files a sandbox could not "
                    "protect if it were writable: choose a folder below it"
                )
        for path in needs.write:
            os.makedirs(path, 0o700, exist_ok=True)
            self._add(path, "write")
        return written

    def _add_readable(self, sandbox: Sandbox, env: Mapping[str, str], needs: Needs) -> None:
        implied = [
            *places.SYSTEM,
            *places.toolchains(self._given_home, env),
            *(path for program in needs.programs for path in places.package(program)),
            *places.main_repository(self.workspace),
            *needs.read,
        ]
        if ".git" in sandbox.write:  # A commit needs its author's name.
            implied += map(self._absolute, ("~/.gitconfig", "~/.config/git/config"))
        for path in filter(os.path.exists, dict.fromkeys(implied)):
            real, _ = self._resolve(path)
            if self._planted(path) or self._holds_home(real) or real in self._access:
                continue
            if self._access_at(real) != "write":
                self._add(path, "read")
        for path in sandbox.read:
            self._grant(path, "read")

    def _add_state(self, state: State) -> None:
        for name in state.kept:
            os.makedirs(os.path.join(state.folder, name), 0o700, exist_ok=True)
        in_project = within(state.folder, self.workspace)
        placeable = os.path.isdir(state.folder) or self._access[self.workspace] == "write"
        if in_project and (os.path.islink(state.folder) or not placeable):
            return
        folder = self._add(state.folder, "temporary")
        for name in os.listdir(folder) if os.path.isdir(folder) else ():
            path = os.path.join(folder, name)
            if in_project and not within(self._resolve(path)[0], self.workspace):
                continue  # A repository's links open nothing.
            if name in state.kept:
                self._add(path, "write")
            elif os.path.exists(path) and not any(fnmatchcase(name, p) for p in state.fresh):
                self._add(path, "read")

    def _protect(self, written: list[str], needs: Needs) -> None:
        paths = [*places.reserved(self.workspace), *places.own_code(), *needs.protected]
        paths += (path for folder in written for path in places.runs_later(folder))
        for path in sorted(set(paths)):
            if path in written:
                continue
            if link := self._planted(path):
                raise SandboxError(
                    f"{link} is a symlink, which a sandbox cannot keep an agent from replacing: "
                    "put what it leads to in its place"
                )
            if self._access_at(real := self._resolve(path)[0]) == "write" and real not in written:
                self._access[real] = "protected"

    def _hide(self, path: str) -> None:
        real, _ = self._resolve(path)
        if not os.path.exists(real):
            return
        if self._access_at(os.path.dirname(real)) in _FROM_HOST or real in self._access:
            if real == self.workspace or self._access.get(real) == "write":
                raise SandboxError(
                    f"{real} holds turnkit's store or something else that a sandbox must hide, but "
                    "the agent works in it: move that to a folder of its own, such as .turnkit/"
                )
            if self._access_at(real) in _FROM_HOST:
                self._access[real] = "hidden"

    def _pin(self, path: str) -> None:
        """Mount the folders above a mount too, where they could otherwise be changed."""
        parent = os.path.dirname(path)
        above = self._mount_at(parent)
        if above is None or above == parent:
            return
        if self._access[above] == "write":  # Renamed, it would take the mount away with it.
            self._access[parent] = "write"
            self._pin(parent)
        elif self._access[above] == "temporary" and self._access[path] in _FROM_HOST:
            # A write beside the workspace must fail, and not seem to succeed.
            first = os.path.relpath(path, above).partition("/")[0]
            self._access[os.path.join(above, first)] = "hidden"

    def _grant(self, given: str, access: Access) -> str:
        path = self._absolute(given)
        if not os.path.exists(path):
            raise SandboxError(f"the sandbox is to {access} {path}, which does not exist")
        if link := self._planted(path):
            raise SandboxError(f"an agent could redirect the symlink {link}: name where it leads")
        real, _ = self._resolve(path)
        if real == "/" or within(real, "/proc"):
            raise SandboxError(f"a sandbox cannot be given {real}: name the folders that it needs")
        return self._add(path, access)

    def _add(self, path: str, access: Access) -> str:
        real, links = self._resolve(path)
        self._access[real] = access
        self._links |= links
        return real

    def _absolute(self, path: str) -> str:
        if path == "~" or path.startswith("~/"):
            path = self._given_home + path[1:]
        return os.path.join(self.workspace, path)

    def _holds_home(self, path: str) -> bool:
        return any(within(home, path) for home in self._homes)

    def _planted(self, path: str) -> str | None:
        """A symlink on the way to `path` that an agent can write."""
        links = self._resolve(path)[1]
        return next((link for link in links if self._access_at(link) == "write"), None)

    def _mount_at(self, path: str) -> str | None:
        return next((each for each in _upward(path) if each in self._access), None)

    def _access_at(self, path: str) -> Access | None:
        return self._access.get(self._mount_at(path) or "")

    def _resolve(self, path: str, depth: int = 0) -> tuple[str, dict[str, str]]:
        """The real path, and the symlinks on the way there."""
        if path not in self._resolved:
            if depth > MAX_LINKS:
                raise SandboxError(f"{path} leads through a loop of symlinks")
            parent, _, name = os.path.join(self.workspace, path).rpartition("/")
            folder, links = self._resolve(parent or "/", depth)
            real = os.path.normpath(os.path.join(folder, name))
            if os.path.islink(real):
                link, target = real, os.readlink(real)
                real, further = self._resolve(os.path.join(folder, target), depth + 1)
                links = {**links, link: target, **further}
            self._resolved[path] = real, links
        return self._resolved[path]


def _upward(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
