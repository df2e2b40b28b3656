"""An open sandbox, as the rest of turnkit uses it."""

import asyncio
import errno
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from turnkit.core.value import Value
from turnkit.process.child import Child, spawn
from turnkit.process.sandboxes.backend import (
    GUARANTEES,
    Enclosure,
    Guarantee,
    Plan,
    SandboxBackend,
    SandboxError,
)
from turnkit.process.sandboxes.denials import Denial, refused_paths
from turnkit.process.sandboxes.needs import Needs
from turnkit.process.sandboxes.planning import disguise, make_plan, required
from turnkit.process.sandboxes.sandbox import Sandbox
from turnkit.process.variables import environment

PROBE_TIMEOUT = 30.0
"""Seconds for the trial run that tells whether a sandbox works."""

_NOTHING = Needs()
_attending: set[asyncio.Task[None]] = set()
_MEANINGLESS_INSIDE = ("TMP", "TEMP", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
_QUIET = {"npm_config_update_notifier": "false"}  # Else each `npm test` is refused a host.


class SandboxReadiness(Value, frozen=True):
    ready: bool
    enforces: tuple[Guarantee, ...]
    detail: str


class Confinement:
    """Starts programs in one sandbox. Close it when they have ended or been kept."""

    def __init__(self, plan: Plan, needs: Needs, enclosure: Enclosure) -> None:
        self.plan = plan
        self.needs = needs
        self._enclosure = enclosure
        self._closed = False

    async def spawn(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], **options: Any
    ) -> Child:
        """As `turnkit.process.spawn`."""
        if self._closed:
            raise SandboxError("the sandbox is closed")
        _located(argv[0], cwd, env)
        inside = {
            name: disguise(value, self.plan.routes)
            for name, value in {**_QUIET, **env, **self.needs.env, "TMPDIR": "/tmp"}.items()
            if value is not None and name not in _MEANINGLESS_INSIDE
        }
        argv = [*argv, *(disguise(word, self.plan.routes) for word in self.needs.arguments)]
        argv, env = self._enclosure.wrap(argv, cwd, inside)
        return await spawn(argv, cwd=cwd, env=env, **options)

    def denials(self, output: str, cwd: str) -> list[Denial]:
        """The hosts refused since the last call, and the refused paths that `output` names."""
        hosts = (Denial("connect", host) for host in self._enclosure.refused_hosts())
        return list(dict.fromkeys((*hosts, *refused_paths(output, cwd, self.plan))))

    async def aclose(self) -> None:
        if not self._closed:
            self._closed = True
            await self._enclosure.close()


def backend_of(sandbox: Sandbox) -> SandboxBackend:
    if isinstance(sandbox.backend, str):
        from turnkit.process.sandboxes.nono.backend import Nono

        return Nono()
    return sandbox.backend


def checked_plan(
    sandbox: Sandbox, cwd: str, env: Mapping[str, str], needs: Needs = _NOTHING
) -> Plan:
    """Raises `SandboxError` unless the backend can enforce all of the plan."""
    backend = backend_of(sandbox)
    enforced = backend.enforces()
    plan = make_plan(sandbox, cwd, env, needs)
    for path in (mount.path for mount in plan.mounts if mount.access == "write"):
        if re.search("[\udc80-\udcff]", path):  # nono takes paths as Unicode.
            raise SandboxError(f"the name of {path!r} is not UTF-8: rename it to use a sandbox")
    for name in required(sandbox, plan):
        if name not in enforced:
            raise SandboxError(
                f"the {backend.name} sandbox cannot guarantee here that {GUARANTEES[name]} ({name})"
            )
    return plan


async def confine(
    sandbox: Sandbox, cwd: str, env: Mapping[str, str], needs: Needs = _NOTHING
) -> Confinement:
    """Open a sandbox whose workspace is `cwd`. `env` says where home and the toolchains are."""
    plan = checked_plan(sandbox, cwd, env, needs)
    return Confinement(plan, needs, await backend_of(sandbox).open(plan))


async def confine_program(
    sandbox: Sandbox, needs: Needs, name: str, cwd: str, env: Mapping[str, str]
) -> Confinement:
    return await confine(sandbox, cwd, env, replace(needs, programs=(_located(name, cwd, env),)))


async def spawn_alone(
    sandbox: Sandbox,
    needs: Needs,
    argv: Sequence[str],
    *,
    cwd: str,
    env: Mapping[str, str],
    **options: Any,
) -> Child:
    """Start a program in a sandbox of its own, which closes when the program exits."""
    confinement = await confine_program(sandbox, needs, argv[0], cwd, env)
    try:
        child = await confinement.spawn(argv, cwd=cwd, env=env, **options)
    except BaseException:
        await confinement.aclose()
        raise

    async def attend() -> None:
        async with aclosing(confinement):
            await child.wait()

    _attending.add(task := asyncio.create_task(attend()))
    task.add_done_callback(_attending.discard)
    return child


def _located(name: str, cwd: str, env: Mapping[str, str]) -> str:
    if path := shutil.which(os.path.join(cwd, name) if "/" in name else name, path=env.get("PATH")):
        return path
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


async def readiness(sandbox: Sandbox | str = "nono") -> SandboxReadiness:
    """Whether this backend works here, found by running a program in it, and if not, why not."""
    from tempfile import TemporaryDirectory

    sandbox = Sandbox.of(sandbox)
    sandbox, backend = Sandbox(sandbox.backend, require=sandbox.require), backend_of(sandbox)
    try:
        with TemporaryDirectory(prefix="turnkit-") as cwd:
            env = environment(cwd)
            async with aclosing(await confine(sandbox, cwd, env)) as confinement:
                child = await confinement.spawn(["/bin/sh", "-c", ":"], cwd=cwd, env=env)
                try:
                    if await asyncio.wait_for(child.wait(), PROBE_TIMEOUT):
                        raise SandboxError(child.stderr_tail.strip() or "a trial run failed")
                finally:
                    await child.kill()
    except (SandboxError, OSError) as error:
        return SandboxReadiness(False, (), str(error) or "a trial run did not end")
    enforced = tuple(name for name in GUARANTEES if name in backend.enforces())
    return SandboxReadiness(True, enforced, f"{backend.name} enforces {', '.join(enforced)}")
