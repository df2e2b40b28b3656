"""The plan for one sandbox: its files, its network and the stand-ins for its keys."""

import os
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import urlsplit

from turnkit.process.sandboxes.backend import Guarantee, Plan, Route, SandboxError
from turnkit.process.sandboxes.layout import Layout
from turnkit.process.sandboxes.needs import Api, Needs
from turnkit.process.sandboxes.sandbox import Sandbox, is_loopback

MAX_COPY = 64 * 1024 * 1024
"""The bytes of one settings file that is copied into a sandbox."""

_FIRST_ROUTE_PORT = 901  # Below 1024, where no program inside can have a server of its own.
_CA_VARIABLES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "SSL_CERT_FILE")
_LISTED = {
    "write": "Read and write",
    "protected": "Cannot be changed or created",
    "read": "Read",
    "temporary": "Writable, but thrown away",
    "copy": "A copy, thrown away",
    "hidden": "Hidden, but for what is listed above",
}


def make_plan(sandbox: Sandbox, cwd: str, env: Mapping[str, str], needs: Needs) -> Plan:
    routes = tuple(_routes(needs.apis, next(filter(None, map(env.get, _CA_VARIABLES)), None)))
    hosts = [*sandbox.hosts, *needs.hosts, *(address(a.url) for a in needs.apis if not a.key)]
    try:
        copies = {path: _copy(path, routes) for path in filter(os.path.isfile, needs.copies)}
        mounts = Layout(sandbox, cwd, env, needs).mounts(copies)
    except OSError as error:
        raise SandboxError(f"the sandbox cannot be laid out: {error}") from error
    plan = Plan(mounts, _with_ports(hosts), sandbox.ports, needs.control_ports, routes)
    for port in plan.ports:
        if {f"127.0.0.1:{port}", f"localhost:{port}"} & set(plan.hosts):
            raise SandboxError(f"port {port} is in both hosts and ports: it can lead only one way")
    return plan


def required(sandbox: Sandbox, plan: Plan) -> list[Guarantee]:
    used: dict[Guarantee, object] = {
        "hosts": plan.hosts,
        "ports": plan.ports or plan.control_ports,
        "keys": plan.routes,
    }
    return ["files", "network", "processes", *sandbox.require, *filter(used.get, used)]


def disguise(text: str, routes: Iterable[Route]) -> str:
    """Put each route's stand-ins where `text` is, or quotes, its key or a URL at its origin."""
    quoted = f'"{text}"'  # Only whole values, as the key of a local server may be any short word.
    for route in routes:
        for quote in "\"'":
            quoted = quoted.replace(quote + route.key + quote, quote + route.stand_in + quote)
            for end in (quote, "/"):
                inside = f"http://127.0.0.1:{route.port}"
                quoted = quoted.replace(quote + route.origin + end, quote + inside + end)
    return quoted[1:-1]


def describe(plan: Plan) -> Iterator[tuple[str, list[str]]]:
    """Each heading, with what the plan has under it."""
    for access, heading in _LISTED.items():
        yield heading, [mount.path for mount in plan.mounts if mount.access == access]
    yield "Hosts", list(plan.hosts)
    yield "With the key added outside", list(dict.fromkeys(route.origin for route in plan.routes))
    yield "Ports open to this machine", list(map(str, plan.ports))


def address(url: str) -> str:
    """The `host:port` of a URL."""
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        if host := parts.hostname:
            return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    except (ValueError, KeyError):
        pass
    raise SandboxError("the address of a model or an MCP server is not an http or https URL")


def listed(target: str, hosts: Iterable[str]) -> bool:
    """Whether a `host:port` is among a sandbox's hosts."""
    return any(
        target.endswith(host[1:]) if host.startswith("*.") else target == host
        for host in _with_ports(hosts)
    )


def _routes(apis: Iterable[Api], ca_file: str | None) -> Iterator[Route]:
    ports: dict[str, int] = {}
    stand_ins: dict[str, str] = {}
    for api in dict.fromkeys(apis):
        if api.key:
            host, origin = address(api.url).rpartition(":")[0], "/".join(api.url.split("/")[:3])
            if not origin.lower().startswith("https:") and not is_loopback(host):
                raise SandboxError(f"the sandbox sends a key to {host} only over https")
            port = ports.setdefault(origin, _FIRST_ROUTE_PORT + len(ports))
            stand_in = stand_ins.setdefault(api.key, f"stand-in-{os.urandom(16).hex()}")
            yield Route(port, origin, api.header, api.key, stand_in, ca_file)


def _with_ports(hosts: Iterable[str]) -> tuple[str, ...]:
    found: list[str] = []
    for host in hosts:
        has_port = ":" in host and not host.endswith("]")
        found += [host] if has_port else [f"{host}:443", f"{host}:80"]
    return tuple(dict.fromkeys(found))


def _copy(path: str, routes: Iterable[Route]) -> bytes:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_COPY:
            raise SandboxError(f"{path} has over {MAX_COPY >> 20} MiB, too much for settings")
        return os.fsencode(disguise(os.fsdecode(file.read()), routes))
