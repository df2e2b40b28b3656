"""The drivers by name, and whether their CLIs can run here."""

import asyncio
import os
import re
from collections.abc import Mapping
from importlib import import_module

from turnkit.core.errors import ProtocolError, UsageError
from turnkit.core.value import Value
from turnkit.process import environment, spawn
from turnkit.runtime.driver import Driver

VERSION_TIMEOUT = 10.0
"""Seconds that a CLI gets to print its version."""

_drivers: dict[str, type[Driver] | str] = {
    "claude": "turnkit.runtime.drivers.claude:ClaudeDriver",
    "codex": "turnkit.runtime.drivers.codex:CodexDriver",
    "opencode": "turnkit.runtime.drivers.opencode:OpenCodeDriver",
}


def register_driver(name: str, driver: type[Driver] | str) -> None:
    """Make a provider known. A string, `module:Class`, is imported when it is first used."""
    if not (isinstance(driver, str) or (isinstance(driver, type) and issubclass(driver, Driver))):
        raise UsageError('a driver is a subclass of Driver, or its place as "module:Class"')
    _drivers[name] = driver


def provider_names() -> list[str]:
    return list(_drivers)


def driver_for(name: str) -> type[Driver]:
    if name not in _drivers:
        raise UsageError(f"unknown provider {name!r}: choose from {', '.join(_drivers)}")
    if isinstance(driver := _drivers[name], str):
        module, _, attribute = driver.partition(":")
        loaded: type[Driver] = getattr(import_module(module), attribute)
        driver = _drivers[name] = loaded
    return driver


def child_environment(
    driver: type[Driver], cwd: str, extra: Mapping[str, str | None]
) -> dict[str, str]:
    own = driver.provider.variables
    prefixes = [name[:-1] for name in own if name.endswith("*")]
    laid_over = {**dict.fromkeys(driver.provider.withheld), **extra}
    env = environment(cwd, names=own, prefixes=prefixes, extra=laid_over)
    named = (name for name in driver.named_variables(env) if name not in laid_over)
    return env | {name: os.environ[name] for name in named if name in os.environ}


def locate(executable: str, env: Mapping[str, str]) -> str | None:
    """Relative entries of PATH are skipped: they would find a program in the repository."""
    from shutil import which

    folders = filter(os.path.isabs, env.get("PATH", os.defpath).split(os.pathsep))
    found = which(os.path.expanduser(executable), path=os.pathsep.join(folders))
    return found and os.path.abspath(found)


class Readiness(Value, frozen=True, omit_defaults=False):
    provider: str
    installed: bool
    version: str | None
    ready: bool
    """Whether it runs, and is not known to lack a login."""
    detail: str
    """What to do next, if anything."""
    logged_in: bool | None = None
    """None if only a turn can tell."""


async def readiness(name: str, executable: str, extra: Mapping[str, str | None]) -> Readiness:
    driver = driver_for(name)
    provider, env = driver.provider, child_environment(driver, os.sep, extra)
    executable = executable or provider.executable
    if (path := locate(executable, env)) is None:
        detail = f'{executable} was not found: run "{provider.install}"'
        return Readiness(name, False, None, False, detail)
    try:
        version = await _version(path, env)
    except (OSError, ProtocolError) as error:
        cause = str(error) or f"it gave no version in {VERSION_TIMEOUT:g} s"
        detail = f'{path} does not work ({cause}): run "{provider.install}"'
        return Readiness(name, True, None, False, detail)
    if (logged_in := driver.logged_in(env)) is False:
        detail = f'not logged in: run "{provider.login}"'
        return Readiness(name, True, version, False, detail, logged_in)
    detail = "ready" if logged_in else "installed, login not checked"
    if provider.tested_version and _numbers(version) < _numbers(provider.tested_version):
        detail += f', but older than the tested {provider.tested_version}: run "{provider.install}"'
    return Readiness(name, True, version, True, detail, logged_in)


async def _version(path: str, env: dict[str, str]) -> str:
    child = await spawn([path, "--version"], cwd=os.sep, env=env)
    try:
        async with asyncio.timeout(VERSION_TIMEOUT):
            while lines := await child.read_lines():
                if found := re.search(rb"\d{1,9}(\.\d{1,9})+", b" ".join(lines)):
                    return found[0].decode()
            raise ProtocolError(f"it exited with status {await child.wait()} and no version")
    finally:
        await child.kill()


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
