"""The contract of a `SandboxBackend`, as tests for pytest with pytest-asyncio in auto mode.

Subclass `SandboxContract` under a name that starts with `Test`, and give it a `backend` fixture.
What the backend declares must hold, and what it does not declare must be refused before a start.
"""

import asyncio
import os
import shlex
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

import pytest

from turnkit.process import spawn
from turnkit.process.sandboxes import (
    Api,
    Confinement,
    Guarantee,
    Needs,
    Sandbox,
    SandboxBackend,
    SandboxError,
    State,
    confine,
)

DECOY = "decoy-content"

COMMAND_TIMEOUT = 60.0
"""Seconds for one command in a sandbox."""


class Scene(AsyncExitStack):
    """A workspace, and a home folder with a decoy in it."""

    def __init__(self, backend: SandboxBackend, folder: Path) -> None:
        super().__init__()
        self.backend, self.work, self.home = backend, folder / "work", folder / "home"
        self.decoy = put(self.home / "decoy")
        put(self.work / ".git/config", "")
        put(self.work / ".git/HEAD", "")
        self.env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin"}

    async def open(self, needs: Needs | None = None, **options: Any) -> Confinement:
        sandbox = Sandbox(self.backend, **options)
        self.inside = await confine(sandbox, str(self.work), self.env, needs or Needs())
        return await self.enter_async_context(aclosing(self.inside))

    async def offers(self, name: Guarantee, needs: Needs | None = None, **options: Any) -> bool:
        """Open a sandbox that relies on a guarantee, or see that it is refused."""
        if name in self.backend.enforces():
            await self.open(needs, **options)
            return True
        with pytest.raises(SandboxError, match=name):
            await self.open(needs, **options)
        return False

    async def run(self, line: str) -> tuple[int, str]:
        argv, cwd = ["sh", "-c", line], str(self.work)
        child = await self.inside.spawn(argv, cwd=cwd, env=self.env, merge_stderr=True)
        output = b""
        try:
            async with asyncio.timeout(COMMAND_TIMEOUT):
                while chunk := await child.read():
                    output += chunk
                return await child.wait(), output.decode()
        finally:
            await child.kill()

    async def does(self, line: str) -> str:
        status, output = await self.run(line)
        assert status == 0, output
        return output

    async def cannot(self, *lines: str) -> None:
        """Each line fails, in a sandbox that does run them."""
        script = "".join(f"({line}) >/dev/null 2>&1 && echo {n}; " for n, line in enumerate(lines))
        *succeeded, last = (await self.does(script + "echo done")).split()
        assert ([lines[int(n)] for n in succeeded], last) == ([], "done")


def put(path: Path, text: str = DECOY) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def python(code: str) -> str:
    """A shell line that runs `code`."""
    return shlex.join([sys.executable, "-I", "-S", "-c", f"from socket import *; {code}"])


def get(url: str, headers: str = "{}") -> str:
    """A shell line that prints a page, by way of any proxy that the environment names."""
    request = f"u.Request({url!r}, headers={headers})"
    return python(f"import os, urllib.request as u; print(u.urlopen({request}).read().decode())")


@contextmanager
def web(host: str = "127.0.0.1", port: int = 0, tls: Any = None) -> Iterator[tuple[int, list[Any]]]:
    """A server's port, and the requests that it has had."""
    requests: list[Any] = []

    class Page(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            requests.append(self)
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nserved")

    with HTTPServer((host, port), Page) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port, requests
        finally:
            server.shutdown()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class SandboxContract:
    @pytest.fixture
    async def scene(self, backend: SandboxBackend, tmp_path: Path) -> AsyncIterator[Scene]:
        async with Scene(backend, tmp_path.resolve()) as scene:
            yield scene

    async def test_a_program_has_its_folder_variables_and_status(self, scene: Scene) -> None:
        scene.env["WORDS"] = "a 'b'\nc"
        await scene.open()
        line = 'printf %s "$WORDS" > out; yes | head -1; mktemp > /dev/null && exit 7'
        assert await scene.run(line) == (7, "y\n")
        assert (scene.work / "out").read_text() == "a 'b'\nc"

    async def test_files_outside_are_out_of_reach(self, scene: Scene) -> None:
        decoy, shown = scene.decoy, put(scene.home / "shown/file")
        before = decoy.stat(), shown.stat()
        await scene.open(read=[shown.parent])
        assert await scene.does(f"cat {shown}") == DECOY
        await scene.cannot(
            *(f"{verb} {decoy}" for verb in ("cat", "stat", "chmod 777", "rm", "echo >")),
            *(f"{verb} {shown}" for verb in ("chmod 777", "touch", "rm", "echo >")),
            f"ln -s {decoy} link && cat link",
            f"ln {shown} hard",
            "echo > ../beside",
        )
        after = decoy.stat(), shown.stat()
        assert [each.st_ctime_ns for each in after] == [each.st_ctime_ns for each in before]

    async def test_temporary_files_are_its_own(self, scene: Scene) -> None:
        await scene.open()
        name = (await scene.does("mktemp")).strip()
        await scene.open()
        await scene.cannot(f"test -e {name}")
        assert not os.path.exists(name)

    async def test_no_settings_or_hooks_can_be_planted(self, scene: Scene) -> None:
        put(scene.work / ".gitmodules", "[submodule]\n\tpath = deep/module\n")
        put(scene.work / "deep/module/.git", "gitdir: elsewhere")
        await scene.open()
        await scene.cannot(
            *("echo > .git/config", "mkdir .git/hooks", "mv .git old", "echo > .mcp.json"),
            *("mkdir -p .claude && echo > .claude/settings.json", "rmdir .claude"),
            *("echo > deep/module/.git", "mv deep old"),
        )
        await scene.inside.aclose()
        assert sorted(os.listdir(scene.work)) == [".git", ".gitmodules", "deep"]

    async def test_settings_that_the_user_writes_meanwhile_stay(self, scene: Scene) -> None:
        await scene.open()
        written = put(scene.work / ".mcp.json"), put(scene.work / ".claude/settings.json")
        await scene.inside.aclose()
        assert [file.read_text() for file in written] == [DECOY, DECOY]

    async def test_only_the_kept_part_of_a_state_folder_lasts(self, scene: Scene) -> None:
        folder = put(scene.home / ".cli/settings").parent
        copied = put(folder / "copied")
        await scene.open(Needs(state=(State(str(folder), ("talks",)),), copies=(str(copied),)))
        await scene.cannot(f"echo > {folder}/settings", f"rm {folder}/settings")
        line = f"cd {folder}; cat copied && echo > copied && echo > hook && echo > talks/1"
        assert await scene.does(line) == DECOY
        assert sorted(p.name for p in folder.rglob("*")) == ["1", "copied", "settings", "talks"]
        assert copied.read_text() == DECOY

    async def test_what_is_hidden_in_the_workspace_stays_hidden(self, scene: Scene) -> None:
        store = put(scene.work / "data/store/tapes.db").parent
        put(scene.work / ".env")
        await scene.open(Needs(private=(str(store),)), hide=[".env"])
        put(store / "later")
        await scene.cannot(
            *("cat .env", "chmod 600 .env", "mv .env other", "mv data other"),
            *(f"cat {store}/tapes.db", f"cat {store}/later", f"echo > {store}/new"),
        )

    async def test_nothing_outside_answers(self, scene: Scene) -> None:
        with (
            web() as (port, requests),
            socket.socket(type=socket.SOCK_DGRAM) as udp,
            socket.socket(socket.AF_UNIX) as named,
            socket.socket(socket.AF_UNIX) as abstract,
        ):
            udp.bind(("127.0.0.1", 0))
            home = os.open(scene.home, os.O_PATH)  # Its path may be too long for a socket's.
            named.bind(f"/proc/self/fd/{home}/socket")
            os.close(home)
            abstract.bind(name := f"\0turnkit-{port}")
            named.listen()
            abstract.listen()
            await scene.open()
            await scene.cannot(
                get(f"http://127.0.0.1:{port}"),
                f"cd {scene.home} && " + python("socket(AF_UNIX).connect('socket')"),
                python(f"socket(AF_UNIX).connect({name!r})"),
            )
            await scene.run(python(f"socket(type=SOCK_DGRAM).sendto(b'x', {udp.getsockname()})"))
            with pytest.raises(BlockingIOError):
                udp.recv(1, socket.MSG_DONTWAIT)
        assert not requests

    async def test_other_processes_are_out_of_reach(self, scene: Scene) -> None:
        other = await spawn(["/bin/sleep", "600"], cwd="/", env={"SECRET": DECOY})
        scene.push_async_callback(other.kill)
        await scene.open()
        proc = f"/proc/{other.pid}"
        await scene.cannot(f"grep {DECOY} {proc}/environ", f"cat {proc}/root{scene.decoy}")
        assert int((await scene.does("grep CapEff /proc/self/status")).split()[1], 16) == 0
        if await scene.offers("signals", require=["signals"]):
            await scene.cannot(f"kill {other.pid}")

    async def test_a_listed_host_answers_and_no_other(self, scene: Scene) -> None:
        with web("127.0.0.2") as (port, _), web("127.0.0.3", port) as (_, unlisted):
            if await scene.offers("hosts", hosts=[f"127.0.0.2:{port}"]):
                assert await scene.does(get(f"http://127.0.0.2:{port}")) == "served\n"
                direct = python(f"create_connection(('127.0.0.3', {port}))")
                await scene.cannot(get(f"http://127.0.0.3:{port}"), direct)
        assert not unlisted

    async def test_a_listed_port_answers_even_after_the_close(self, scene: Scene) -> None:
        if not await scene.offers("ports", ports=[port := free_port()]):
            return
        line = python(
            f"s = create_server(('127.0.0.1', {port})); print(flush=True)\n"
            "while True: s.accept()[0].sendall(b'served')"
        )
        server = await scene.inside.spawn(["sh", "-c", line], cwd=str(scene.work), env=scene.env)
        scene.push_async_callback(server.kill)
        assert await server.read()
        await scene.inside.aclose()
        with socket.create_connection(("127.0.0.1", port), COMMAND_TIMEOUT) as client:
            assert client.recv(6) == b"served"

    async def test_a_key_is_added_outside(self, scene: Scene) -> None:
        with web() as (port, requests):
            scene.env |= {"URL": (url := f"http://127.0.0.1:{port}/v1"), "KEY": DECOY}
            if not await scene.offers("keys", Needs(apis=(Api(url, DECOY, "x-api-key"),))):
                return
            assert DECOY not in await scene.does("env; cat /proc/$$/environ /proc/$$/cmdline")
            inside = (await scene.does("printf %s $URL")) + "/models"
            assert await scene.does(get(inside, "{'x-api-key': os.environ['KEY']}")) == "served\n"
            await scene.cannot(get(inside, "{'x-api-key': 'wrong'}"))
        assert [(r.path, r.headers["x-api-key"]) for r in requests] == [("/v1/models", DECOY)]
