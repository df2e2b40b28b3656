"""The process that holds a sandbox's namespaces, and is its only way to the network.

One thread lives inside the namespaces and the others outside, so that it can make sockets in both
networks. It reads a plan from stdin, and answers with the folder in /proc of the inner thread, or
with what went wrong. Then it reports each refused host. When stdin closes it goes on for as long as
anything runs in the sandbox, such as a dev server that a turn kept.
"""

# ruff: noqa: SIM105  # contextlib is not built in.

import _socket
import _thread
import marshal
import posix
import select
import sys
import time
from _queue import SimpleQueue

from turnkit.process.sandboxes.nono import mounts, relay
from turnkit.process.sandboxes.nono.kernel import NAMESPACES, call, packed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

WATCH_INTERVAL = 0.2
"""Seconds between looks at which ports are listened on, and whether anything still runs."""

_SIOCSIFFLAGS, _UP = 0x8914, 1
_LISTENING = b"0A"


class Inside:
    """Runs functions in the thread that is in the sandbox's namespaces."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        _thread.start_new_thread(self._work, ())
        self.proc = f"/proc/{posix.getpid()}/task/{self.run(_thread.get_native_id)}"

    def run(self, function: "Callable[..., Any]", *arguments: object) -> "Any":
        reply: SimpleQueue[Any] = SimpleQueue()
        self._jobs.put((function, arguments, reply))
        if isinstance(result := reply.get(), Exception):
            raise result
        return result

    def _work(self) -> None:
        while True:
            self._do(*self._jobs.get())

    def _do(self, function: "Any", arguments: "Any", reply: "SimpleQueue[Any]") -> None:
        try:
            reply.put(function(*arguments))
        except Exception as error:
            reply.put(error)


class Holder:
    def __init__(self, plan: "dict[str, Any]", placeholders: mounts.Placeholders) -> None:
        self.ports: tuple[int, ...] = plan["ports"]
        self.published: dict[int, _socket.socket] = {}
        self.member = ""
        _become_own_user()
        for path, access, _ in plan["mounts"]:
            if access == "protected":
                placeholders.hold(path)
        self.inside = Inside()
        self.inside.run(_separate, plan["mounts"])
        self.network = posix.readlink(f"{self.inside.proc}/ns/net")

        self.proxy, self.dial_proxy = relay.to_hosts(plan["library"], plan["hosts"])
        self.lead_out("127.0.0.1", relay.PROXY_PORT, self.dial_host)
        self.key_proxies: list[relay.Proxy] = []
        for port in {route["port"] for route in plan["routes"]}:
            routes = [route for route in plan["routes"] if route["port"] == port]
            proxy, dial = relay.to_origin(plan["library"], routes)
            self.key_proxies.append(proxy)
            self.lead_out("127.0.0.1", port, dial)
        for (host, port), targets in plan["forwards"].items():
            self.forward(host, port, targets)
        for port in plan["control_ports"]:
            self.publish(port)

    def lead_out(self, host: str, port: int, dial: "relay.Dial") -> None:
        relay.serve(self.inside.run(relay.listen, host, port), dial)

    def forward(self, host: str, port: int, targets: tuple[str, ...]) -> None:
        self.lead_out(host, port, lambda _: relay.connect(targets, port))

    def dial_host(self, client: _socket.socket) -> _socket.socket:
        server = self.dial_proxy(client)
        # A refusal comes at once, and is reported before the program can learn of it.
        select.select([server, client], [], [], relay.CONNECT_TIMEOUT)
        for host in self.proxy.refused():
            _say("refused", host)
        return server

    def publish(self, port: int) -> None:
        def dial(_: _socket.socket) -> _socket.socket:
            return relay.connect(
                relay.LOOPBACK, port, lambda host: self.inside.run(relay.tcp, host)
            )

        self.published[port] = relay.listen("127.0.0.1", port)
        relay.serve(self.published[port], dial)

    def follow_ports(self) -> None:
        listening = self.listening() if self.ports else set()
        for port in self.ports:
            if port in listening and port not in self.published:
                try:
                    self.publish(port)
                except OSError:
                    pass  # Something on the host has the port, and may yet let it go.
            elif port not in listening and port in self.published:
                self.published.pop(port).shutdown(_socket.SHUT_RDWR)

    def listening(self) -> set[int]:
        ports = set()
        for name in ("tcp", "tcp6"):
            if posix.access(path := f"{self.inside.proc}/net/{name}", posix.R_OK):
                with open(path, "rb") as table:
                    rows = (row.split() for row in table)
                    ports |= {int(row[1][-4:], 16) for row in rows if row[3] == _LISTENING}
        return ports

    def inhabited(self) -> bool:
        if not self.is_member(self.member):
            self.member = next(filter(self.is_member, posix.listdir("/proc")), "")
        return bool(self.member)

    def is_member(self, pid: str) -> bool:
        try:
            return pid.isdigit() and posix.readlink(f"/proc/{pid}/ns/net") == self.network
        except OSError:
            return False

    def run(self) -> None:
        _say("ready", self.inside.proc)
        for proxy in self.key_proxies:  # While the program starts, which need not wait for them.
            _thread.start_new_thread(proxy.handle, ())
        while not select.select([0], [], [], WATCH_INTERVAL if self.ports else None)[0]:
            self.follow_ports()
        self.follow_ports()
        if self.inhabited():
            _say("staying", "")
        while self.inhabited():
            time.sleep(WATCH_INTERVAL)
            self.follow_ports()


def _become_own_user() -> None:
    user, group = posix.geteuid(), posix.getegid()
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    try:
        call("unshare", NAMESPACES["user"])
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
    except OSError as error:
        raise _no_namespaces(error) from None


def _separate(plan: list[tuple[str, str, bytes]]) -> None:
    try:
        call("unshare", NAMESPACES["net"] | NAMESPACES["ipc"] | NAMESPACES["mnt"])
    except OSError as error:
        raise _no_namespaces(error) from None
    any_socket = _socket.socket()
    request = (b"lo".ljust(16, b"\0") + packed(2, _UP)).ljust(40, b"\0")
    call("ioctl", any_socket.fileno(), _SIOCSIFFLAGS, request)
    mounts.build(plan)


def _no_namespaces(error: OSError) -> OSError:
    return OSError(
        f"this user may not create namespaces ({error.strerror}): see the sysctls "
        "user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns, or the "
        "container's seccomp profile"
    )


def _say(word: str, text: str) -> None:
    try:
        posix.write(1, f"{word} {text}\n".encode(errors="replace")[-select.PIPE_BUF :])
    except OSError:
        pass  # The host has gone, or has not read the reports before this one.


def main() -> None:
    plan = marshal.load(sys.stdin.buffer)
    posix.set_blocking(1, False)
    _thread.stack_size(relay.THREAD_STACK)
    placeholders = mounts.Placeholders()
    try:
        Holder(plan, placeholders).run()
    except Exception as error:
        _say("failed", str(error))
    placeholders.release()
    _say("ended", "")
    posix._exit(0)
