"""Checked requests to a server in another process, and what they cost that process."""

import asyncio
import json
import os
import random
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

import aiohttp

from benchmarks import job
from benchmarks.job import expect

TASKS, TEXT, DELTAS, PAGE = 100, 1000, 20, 50
"""The usual size of a store, of a message in characters, of an answer and of a list."""
TURNS = 5
"""Times that the servers take turns at each job."""
SETTLING = 0.3
"""Seconds for what a server does after its reply, such as closing the task."""
STREAMS, ACKNOWLEDGED = 1000, 900

_COMPLETED = "TASK_STATE_COMPLETED"


class Server:
    def __init__(self, process: subprocess.Popen, url: str, http: aiohttp.ClientSession) -> None:
        self.process, self.url, self._http = process, url, http
        self.tasks: list[tuple[str, str]] = []
        """The id and the answer of each task from `send`, oldest first."""

    def cpu(self) -> float:
        return time.clock_gettime(~self.process.pid << 3 | 2)  # As clock_getcpuclockid(3) has it.

    def _post(self, method: str, params: dict[str, Any]) -> Any:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self._http.post(f"{self.url}/invoke", json=body)

    async def call(self, method: str, **params: Any) -> Any:
        async with self._post(method, params) as response:
            return (await response.json())["result"]

    async def updates(self, text: str) -> AsyncIterator[Any]:
        async with self._post("SendStreamingMessage", {"message": _message(text)}) as response:
            async for line in response.content:
                if line.startswith(b"data:"):
                    yield json.loads(line[5:])["result"]

    async def send(self, size: int = TEXT) -> None:
        text = job.prose(size // job.DELTA)
        task = (await self.call("SendMessage", message=_message(text)))["task"]
        _check(task, text)
        self.tasks.append((task["id"], text))

    async def get(self) -> None:
        id, text = random.choice(self.tasks)
        _check(await self.call("GetTask", id=id), text)

    async def list(self) -> None:
        page = await self.call("ListTasks", pageSize=PAGE, historyLength=0)
        states = [task["status"]["state"] for task in page["tasks"]]
        expect("the list", (states, page["totalSize"]), ([_COMPLETED] * PAGE, len(self.tasks)))

    async def stream(self, deltas: int) -> None:
        _, *chunks, last = [update async for update in self.updates(f"say {deltas}")]
        expect("the last state", last["statusUpdate"]["status"]["state"], _COMPLETED)
        text = ""
        for chunk in (each["artifactUpdate"] for each in chunks):
            text = (text if chunk.get("append") else "") + chunk["artifact"]["parts"][0]["text"]
        expect("the streamed text", text, job.prose(deltas))
        # turnkit joins the deltas that a stream has fallen behind on, which would spare it work.
        expect("most deltas came by themselves", len(chunks) > deltas / 2, True)


def _message(text: str) -> dict[str, Any]:
    return {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}]}


def _check(task: dict[str, Any], text: str) -> None:
    found = task["status"]["state"], task["artifacts"][0]["parts"][0]["text"]
    expect("the task", found, (_COMPLETED, text))


@asynccontextmanager
async def serving(name: str, store: str = "") -> AsyncIterator[Server]:
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        descriptor, url = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}"
        argv = [sys.executable, "-m", "benchmarks.a2a.servers", name, str(descriptor), store]
        process = subprocess.Popen(argv, pass_fds=[descriptor])  # noqa: ASYNC220
    headers = {"A2A-Version": "1.0", "Authorization": f"Bearer {job.endpoint()['api_key']}"}
    try:
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, headers=headers) as http:
            yield Server(process, url, http)
    finally:
        process.kill()
        process.wait()


async def requests(*stores: str) -> dict[str, float]:
    """CPU seconds a request, as `"<server> <job> <scale>"`. The stores: turnkit's, a2a-sdk's."""
    figures = {}

    async def race(
        key: str, request: Callable[[Server], Awaitable[None]], count: int, at_once: int = 1
    ) -> None:
        before = {name: server.cpu() for name, server in servers.items()}
        for server in [*servers.values()] * TURNS:
            for _ in range(count // TURNS // at_once):
                await asyncio.gather(*(request(server) for _ in range(at_once)))
        await asyncio.sleep(SETTLING)
        for name, server in servers.items():
            figures[f"{name} {key}"] = (server.cpu() - before[name]) / count

    async def read(scale: int) -> None:
        expect("tasks", {len(server.tasks) for server in servers.values()}, {TASKS * scale})
        for server in servers.values():
            await server.get()
            await server.list()
        await race(f"get {scale}", Server.get, 200)
        await race(f"list {scale}", Server.list, 50)

    async with AsyncExitStack() as stack:
        servers = {
            name: await stack.enter_async_context(serving(name, store))
            for name, store in zip(("turnkit", "a2a-sdk"), stores, strict=False)
        }
        await race("warming", Server.send, TASKS)
        await read(1)
        await race("send 1", Server.send, 3 * TASKS)
        await race("send 10", partial(Server.send, size=10 * TEXT), 2 * TASKS)
        await race("crowd 10", Server.send, 4 * TASKS, at_once=10)
        await read(10)
        await race("warming", partial(Server.stream, deltas=DELTAS), TURNS)
        await race("stream 1", partial(Server.stream, deltas=DELTAS), 4 * TURNS)
        await race("stream 10", partial(Server.stream, deltas=10 * DELTAS), TURNS)
    return figures


async def open_streams(seconds: int = 10) -> dict[str, float]:
    opened = asyncio.Barrier(STREAMS + 1)

    async def client() -> str:
        await anext(updates := server.updates(f"sleep {seconds}"))
        await opened.wait()
        return [update async for update in updates][-1]["statusUpdate"]["status"]["state"]

    async with serving("turnkit", f"sqlite:///{os.environ['TMPDIR']}/streams.db") as server:
        await server.stream(DELTAS)
        empty = job.memory("VmRSS", server.process.pid)
        clients = [asyncio.create_task(client()) for _ in range(STREAMS)]
        await opened.wait()
        await asyncio.sleep(1)
        before = server.cpu()
        await asyncio.sleep(seconds / 4)
        idle, full = (
            (server.cpu() - before) / (seconds / 4),
            job.memory("VmRSS", server.process.pid),
        )
        expect("streams that had ended too soon", sum(each.done() for each in clients), 0)
        expect("the last states", set(await asyncio.gather(*clients)), {_COMPLETED})
    return {"memory": full - empty, "idle": idle}


async def kill() -> dict[str, float]:
    ids, store = [], f"sqlite:///{os.environ['TMPDIR']}/kill.db"

    async def client() -> None:
        with suppress(aiohttp.ClientError):
            while True:
                sent = {
                    "message": _message("sleep 0.5"),
                    "configuration": {"returnImmediately": True},
                }
                ids.append((await server.call("SendMessage", **sent))["task"]["id"])
                if len(ids) == ACKNOWLEDGED:
                    server.process.kill()

    async with serving("turnkit", store) as server:
        await asyncio.gather(*(client() for _ in range(32)))
    expect("the server lived until it was killed", len(ids) >= ACKNOWLEDGED, True)
    async with serving("turnkit", store) as server:
        left, deadline = ids, time.monotonic() + 60
        while left and time.monotonic() < deadline:
            await asyncio.sleep(0.5)
            tasks = [await server.call("GetTask", id=id) for id in left]
            left = [task["id"] for task in tasks if task["status"]["state"] != _COMPLETED]
    return {"acknowledged": len(ids), "completed": len(ids) - len(left)}
