"""The sandbox, and the proxies that lead out of it to a server on loopback."""

import sys
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from tests.limits.case import MIB, Case, agent_of, numbered, written
from turnkit import Notice
from turnkit.plugins import Workspace
from turnkit.process.sandboxes import Api, Needs
from turnkit.process.sandboxes.nono.backend import Nono
from turnkit.testing import Shell
from turnkit.testing.sandboxes import DECOY, Scene, put, python

KEY_PORT = 901


@asynccontextmanager
async def scene_with_server():
    """The server says how many bytes it was sent."""

    async def count(request):
        return web.Response(text=f"{sum([len(c) async for c in request.content.iter_any()])} bytes")

    await (runner := web.ServerRunner(web.Server(count, max_field_size=MIB))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    async with Scene(Nono(), Path.cwd()) as scene:
        yield scene, runner.addresses[0][1]


async def script(scene, text):
    put(scene.work / "script.py", "from socket import *\n" + text)
    return (await scene.run(f"{sys.executable} -I -S script.py"))[1]


async def connections(count):
    async with scene_with_server() as (scene, port):
        await scene.open(hosts=[f"127.0.0.1:{port}"])
        return await script(
            scene,
            f"""
def answers(s):
    try:
        s.sendall(b"GET / HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n")
        return b"200" in s.recv(999)
    except ConnectionError:
        return False
held = []
for _ in range({count}):
    if answers(s := create_connection(("127.0.0.1", {port}), 20)):
        held.append(s)
print(len(held), "carried,", {count} - len(held), "closed")""",
        )


def through_key_proxy(header=0, body=0):
    async def job(size):
        async with scene_with_server() as (scene, port):
            scene.env["KEY"] = DECOY
            await scene.open(Needs(apis=(Api(f"http://127.0.0.1:{port}", DECOY),)))
            return await script(
                scene,
                f"""
import http.client, os
c = http.client.HTTPConnection("127.0.0.1", {KEY_PORT}, 20)
headers = {{"Authorization": "Bearer " + os.environ["KEY"], "A": "a" * {header * size}}}
try:
    c.request("POST", "/", bytes({body * size}), headers)
    print((reply := c.getresponse()).status, reply.read())
except ConnectionError as error:
    print("cut off:", error)""",
            )

    return job


async def temporary_files(size):
    """Asked of the file system, as filling it would take that much of the machine's memory."""
    async with Scene(Nono(), Path.cwd()) as scene:
        await scene.open()
        room = "(s := os.statvfs('/tmp')).f_blocks * s.f_frsize"
        return await scene.does(python(f"import os; print('fits:', {size} <= {room})"))


async def settings_file(size):
    async with Scene(Nono(), Path.cwd()) as scene:
        path = written(scene.home / "settings", "", size)
        await scene.open(Needs(copies=(str(path),)))
        return await scene.does(f"wc -c < {path}")


async def git_file(size):
    async with Scene(Nono(), Path.cwd()) as scene:
        put(scene.work / "module/.git", "gitdir: elsewhere")
        written(scene.work / ".gitmodules", "[submodule]\npath = module".rjust(size, "\n"))
        await scene.open()
        return "written" if (await scene.run("echo > module/.git"))[0] == 0 else "protected"


async def refusals(count):
    Path("work").mkdir()
    paths = [written(name, "") for name in numbered(count, "{}.txt")]
    steps = [Shell(f"cat {' '.join(map(str, paths[n : n + 8]))}") for n in range(0, count, 8)]
    notices = []

    async def sink(event):
        if isinstance(event, Notice) and "sandbox refused" in event.text:
            notices.append(event)

    options = {"hooks": [Workspace()], "sandbox": "nono", "cwd": "work", "store": None}
    async with agent_of(*steps, **options) as (agent, _):
        await agent.run("Go.", sink=sink)
    return f"{len(notices)} reported, {count - len(notices)} not"


CASES = {
    "sandbox: connections": Case(connections, 256, ", 0 closed", "^256 carried, [1-9]"),
    "sandbox: body": Case(through_key_proxy(body=1), 16 * MIB, "^200", "^413.*16 MiB"),
    "sandbox: headers": Case(through_key_proxy(header=1), 64 * MIB, "^cut off", heavy=True),
    "sandbox: temporary files": Case(temporary_files, 4096 * MIB, "True", "False", True),
    "sandbox: settings file": Case(settings_file, 64 * MIB, r"^\d+$", "over 64 MiB", True),
    "sandbox: git file": Case(git_file, MIB, "protected", "written", True),
    "sandbox: refusals": Case(refusals, 32, ", 0 not", "^32 reported, [1-9]", True),
}
