"""The A2A server: CPU per SendMessage beside a2a-sdk's own handler, open streams, and a kill.

    python benchmarks/a2a_server.py [--peer-python PYTHON]

Each server is a process of its own on uvicorn, with an agent that echoes. The peer's interpreter
needs `a2a-sdk[http-server,sqlite]` and `uvicorn[standard]`.
"""

import argparse
import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

HEADERS = {"A2A-Version": "1.0", "Authorization": "Bearer benchmark"}


def turnkit_app(database):
    import turnkit as tk
    import turnkit.a2a
    from turnkit.turn.options import Setup

    class Echo(tk.Agent):
        async def drive(self, turn):
            text = turn.ledger.prompt.text
            await turn.emit(tk.TextDelta(text))
            if text.startswith("sleep "):
                await asyncio.sleep(float(text.split()[1]))
            await turn.say(tk.Message("assistant", text))

    tapes = tk.Tapes(f"sqlite:///{database}" if database else None)
    return turnkit.a2a.app(Echo("echo", tapes, Setup.of(".", {})), auth={"benchmark": "load"})


def sdk_app(database):
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_jsonrpc_routes
    from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore
    from a2a.types import a2a_pb2 as pb
    from sqlalchemy.ext.asyncio import create_async_engine
    from starlette.applications import Starlette

    class Echo(AgentExecutor):
        async def execute(self, context, queue):
            ids = {"task_id": context.task_id, "context_id": context.context_id}
            working = pb.TaskStatus(state=pb.TASK_STATE_WORKING)
            task = pb.Task(id=context.task_id, context_id=context.context_id, status=working)
            task.history.append(context.message)
            await queue.enqueue_event(task)
            answer = pb.Artifact(artifact_id="a", parts=[pb.Part(text=context.get_user_input())])
            await queue.enqueue_event(pb.TaskArtifactUpdateEvent(artifact=answer, **ids))
            done = pb.TaskStatus(state=pb.TASK_STATE_COMPLETED)
            await queue.enqueue_event(pb.TaskStatusUpdateEvent(status=done, **ids))

        async def cancel(self, context, queue):
            raise NotImplementedError

    store = InMemoryTaskStore()
    if database:
        # With the default of 5 s, its writers fail on a busy machine with "database is locked".
        url, patient = f"sqlite+aiosqlite:///{database}", {"timeout": 120}
        store = DatabaseTaskStore(create_async_engine(url, connect_args=patient))
    handler = DefaultRequestHandler(Echo(), store, pb.AgentCard(name="echo"))
    return Starlette(routes=create_jsonrpc_routes(handler, "/invoke"))


class Server:
    def __init__(self, process, url):
        self.process, self.url = process, url

    def cpu(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self):
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    def post(self, http, method, params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return http.post(self.url, json=body, headers=HEADERS)

    async def call(self, http, method, params):
        async with self.post(http, method, params) as response:
            return (await response.json())["result"]


@contextmanager
def serving(python, kind, database):
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        fd, url = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}/invoke"
        argv = [python, __file__, "--serve", kind, str(fd), database]
        process = subprocess.Popen(argv, pass_fds=[fd], env={"PATH": os.defpath})
    try:
        yield Server(process, url)
    finally:
        process.kill()
        process.wait()


def message(text, **configuration):
    sent = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}]}
    return {"message": sent, "configuration": configuration}


async def send_messages(http, server, count, clients):
    async def client(count):
        for _ in range(count):
            task = (await server.call(http, "SendMessage", message("hello")))["task"]
            assert task["status"]["state"] == "TASK_STATE_COMPLETED"
            assert task["artifacts"][0]["parts"][0]["text"] == "hello"

    await asyncio.gather(*(client(count // clients) for _ in range(clients)))


async def compare(http, folder, peer_python, rounds=10):
    """The servers take turns, so that a change in the machine's load falls on both."""
    for store, count in (("memory", 320), ("SQLite", 64)):
        ours, theirs = ("", "") if store == "memory" else (f"{folder}/a.db", f"{folder}/b.db")
        with (
            serving(sys.executable, "turnkit", ours) as a,
            serving(peer_python, "sdk", theirs) as b,
        ):
            for server in (a, b):
                await send_messages(http, server, 100, 1)
            for clients in (1, 16):
                before = {server: server.cpu() for server in (a, b)}
                for server in (a, b) * rounds:
                    await send_messages(http, server, count, clients)
                turnkit, sdk = ((s.cpu() - before[s]) / (rounds * count) * 1e6 for s in (a, b))
                print(
                    f"{store}, {clients} at a time: turnkit {turnkit:,.0f} µs, "
                    f"a2a-sdk {sdk:,.0f} µs, {sdk / turnkit:.1f} times less"
                )


async def streams(http, folder, count=1000, seconds=20):
    open_now = most = 0

    async def client(server):
        nonlocal open_now, most
        async with server.post(http, "SendStreamingMessage", message(f"sleep {seconds}")) as reply:
            lines = (line async for line in reply.content if line.startswith(b"data:"))
            await anext(lines)
            most = max(most, open_now := open_now + 1)
            last = [line async for line in lines][-1]
            open_now -= 1
        return json.loads(last[5:])["result"]["statusUpdate"]["status"]["state"]

    with serving(sys.executable, "turnkit", f"{folder}/streams.db") as server:
        await send_messages(http, server, 10, 1)
        empty = server.megabytes()
        clients = asyncio.gather(*(client(server) for _ in range(count)))
        await asyncio.sleep(seconds / 2)
        before = server.cpu()
        await asyncio.sleep(seconds / 4)
        idle, full = (server.cpu() - before) / (seconds / 4), server.megabytes()
        completed = (await clients).count("TASK_STATE_COMPLETED")
    print(
        f"{most:,} streams open at once, {completed:,} completed: {full - empty:.0f} MB more, "
        f"{idle:.0%} of a core while idle"
    )


async def kill_under_load(http, folder, clients=32):
    import aiohttp

    acknowledged, database = [], f"{folder}/kill.db"

    async def client(server):
        try:
            while True:
                sent = message("sleep 0.5", returnImmediately=True)
                acknowledged.append((await server.call(http, "SendMessage", sent))["task"]["id"])
                if len(acknowledged) == 900:
                    server.process.kill()
        except aiohttp.ClientError:
            return

    with serving(sys.executable, "turnkit", database) as server:
        await asyncio.gather(*(client(server) for _ in range(clients)))
    with serving(sys.executable, "turnkit", database) as server:
        began, completed = time.time(), 0
        for id in acknowledged:
            while True:
                state = (await server.call(http, "GetTask", {"id": id}))["status"]["state"]
                if state == "TASK_STATE_COMPLETED" or time.time() > began + 60:
                    break
                await asyncio.sleep(0.05)
            completed += state == "TASK_STATE_COMPLETED"
    print(f"killed with {len(acknowledged):,} tasks acknowledged: {completed:,} completed")


async def main(arguments):
    import resource

    import aiohttp

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        with tempfile.TemporaryDirectory() as folder:
            await compare(http, folder, arguments.peer_python)
            await streams(http, folder)
            await kill_under_load(http, folder)


def serve(kind, fd, database):
    import uvicorn

    app = (turnkit_app if kind == "turnkit" else sdk_app)(database)
    config = uvicorn.Config(app, log_level="error", timeout_keep_alive=600)
    uvicorn.Server(config).run([socket.socket(fileno=int(fd))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    serve(*arguments.serve) if arguments.serve else asyncio.run(main(arguments))
