"""The host's side of the nono backend."""

import asyncio
import marshal
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec

from turnkit.core.errors import MissingExtra
from turnkit.process.pipes import Reader, Writer
from turnkit.process.sandboxes.backend import GUARANTEES, Guarantee, Plan, SandboxError
from turnkit.process.sandboxes.nono import kernel
from turnkit.process.sandboxes.nono.launcher import DISGUISE
from turnkit.process.sandboxes.nono.relay import LOOPBACK, PROXY_PORT
from turnkit.process.sandboxes.sandbox import is_loopback
from turnkit.process.variables import bare_environment

HOLDER_TIMEOUT = 30.0
"""Seconds for a sandbox to be set up, or taken down."""
MAX_REFUSALS = 64
"""The latest refused hosts that are remembered until someone asks."""

_LANDLOCK_CREATE_RULESET, _SCOPES_SIGNALS = 444, 6
_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_PROXY = {
    "HTTP_PROXY": f"http://127.0.0.1:{PROXY_PORT}",
    "HTTPS_PROXY": f"http://127.0.0.1:{PROXY_PORT}",
    "NO_PROXY": "localhost,127.0.0.1,::1",
}
_NETWORK = {**_PROXY, **{k.lower(): v for k, v in _PROXY.items()}, "NODE_USE_ENV_PROXY": "1"}
_FEW_HEAPS = {"MALLOC_ARENA_MAX": "2"}  # Else glibc reserves 64 MiB a thread, up to 8 a core.


class Nono:
    name = "nono"

    def enforces(self) -> list[Guarantee]:
        if sys.platform != "linux" or os.uname().machine not in kernel.MACHINES:
            raise SandboxError("the nono sandbox needs Linux on x86-64 or ARM64")
        _library()
        try:
            version = kernel.call("syscall", _LANDLOCK_CREATE_RULESET, None, 0, 1)
        except OSError as error:
            raise SandboxError(
                f"the nono sandbox needs Landlock ({os.strerror(error.errno or 0)}): use Linux "
                '5.19 or later, with "landlock" in its lsm= boot option'
            ) from None
        return [name for name in GUARANTEES if name != "signals" or version >= _SCOPES_SIGNALS]

    async def open(self, plan: Plan) -> "Namespaces":
        namespaces = Namespaces(plan)
        try:
            await namespaces.ready()
        except BaseException:
            await namespaces.close()
            raise
        return namespaces


class Namespaces:
    def __init__(self, plan: Plan) -> None:
        writable = (m.path for m in plan.mounts if m.access in ("write", "temporary", "copy"))
        self._writable = ["/dev", *writable]
        self._refused: deque[str] = deque(maxlen=MAX_REFUSALS)
        self._inbox = b""
        self._proc = ""
        self._failure = ""
        self._answered, self._done = asyncio.Event(), asyncio.Event()
        orders, reports = os.pipe(), os.pipe()
        self._orders, self._reports = Writer(orders[1]), Reader(reports[0], self._receive)
        try:
            holder = subprocess.Popen(
                _python("holder"),
                stdin=orders[0],
                stdout=reports[1],
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=bare_environment() | _certificates() | _FEW_HEAPS,
                start_new_session=True,
            )
        except OSError as error:
            self._orders.abort()
            self._reports.close()
            raise SandboxError(f"the nono sandbox cannot be set up: {error}") from error
        finally:
            os.close(orders[0])
            os.close(reports[1])
        self._holder = holder
        self._orders.write(marshal.dumps(_orders(plan)))

    async def ready(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(HOLDER_TIMEOUT):
                await self._answered.wait()
        if not self._proc:
            raise SandboxError(f"the nono sandbox cannot be set up: {self._failure or 'no answer'}")

    def wrap(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        grants = [str(len(self._writable)), *self._writable]
        command = [*_python("launcher"), _library(), self._proc, os.path.realpath(cwd), *grants]
        inside = {name: value for name, value in env.items() if name.upper() != "ALL_PROXY"}
        disguised = {DISGUISE + name: value for name, value in (inside | _NETWORK).items()}
        return [*command, *argv], disguised | bare_environment()

    def refused_hosts(self) -> list[str]:
        self._reports.flush()
        refused = list(self._refused)
        self._refused.clear()
        return refused

    async def close(self) -> None:
        self._orders.abort()
        # Only now may it be reaped: a launcher must never find another process under its pid.
        threading.Thread(target=self._holder.wait, name="turnkit-sandbox", daemon=True).start()
        try:
            async with asyncio.timeout(HOLDER_TIMEOUT):
                await self._done.wait()
        except TimeoutError:
            self._holder.kill()
        finally:
            self._reports.close()

    def _receive(self, data: bytes) -> None:
        *lines, self._inbox = (self._inbox + data).split(b"\n")
        for line in lines if data else [b"ended"]:
            match line.decode(errors="replace").partition(" "):
                case "ready", _, folder:
                    self._proc = folder
                case "failed", _, reason:
                    self._failure = reason
                case "refused", _, host:
                    self._refused.append(host)
                case "staying" | "ended", _, _:
                    self._done.set()
            self._answered.set()


def _orders(plan: Plan) -> dict[str, object]:
    forwards: dict[tuple[str, int], tuple[str, ...]] = {}
    for host, _, port in (each.rpartition(":") for each in plan.hosts):
        if is_loopback(host):  # At the same address inside, for clients that know no proxy.
            targets = LOOPBACK if host == "localhost" else (host.strip("[]"),)
            forwards[targets[0], int(port)] = targets
    return {
        "library": _library(),
        "mounts": [(mount.path, mount.access, mount.content) for mount in plan.mounts],
        "hosts": plan.hosts,
        "forwards": forwards,
        "routes": [asdict(route) for route in plan.routes],
        "ports": plan.ports,
        "control_ports": plan.control_ports,
    }


@cache
def _library() -> str:
    package = find_spec("nono_py")
    native = package and PathFinder.find_spec("_nono_py", package.submodule_search_locations)
    if not native or not native.origin:
        raise SandboxError(str(MissingExtra("sandbox", "the nono sandbox")))
    return native.origin


def _python(module: str) -> list[str]:
    """An empty package stands in for those that it uses, whose import would load all of turnkit."""
    packages = ("turnkit", "turnkit.process", __package__)
    code = (
        f"import sys; p = type(sys)({__package__!r}); sys.modules |= dict.fromkeys({packages}, p); "
        f"p.__path__ = sys.argv[1], sys.argv[1] + '/../..'; "
        f"from {__package__}.{module} import main; main()"
    )
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code, os.path.dirname(__file__)]


def _certificates() -> dict[str, str]:
    """Unless it is told of the bundle, nono reads each certificate again from a file of its own."""
    return next(({"SSL_CERT_FILE": path} for path in _BUNDLES if os.path.isfile(path)), {})
