"""Real servers on loopback, and a client that speaks the wire format by hand."""

import asyncio
import copy
import json
import socket
import uuid
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import aiohttp
import uvicorn

import turnkit as tk
import turnkit.a2a
from turnkit.testing import Use

AUTH = {"ann-token": "ann", "bob-token": "bob", "ops-token": turnkit.a2a.Caller("ops", True)}


class Uvicorn(uvicorn.Server):
    capture_signals = staticmethod(nullcontext)

    async def main_loop(self):
        self.ready.set()
        await self.stop.wait()


@asynccontextmanager
async def listening(app, port=0):
    listener = socket.create_server(("127.0.0.1", port))
    server = Uvicorn(
        uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.01, ws="none")
    )
    server.ready, server.stop = asyncio.Event(), asyncio.Event()
    serving = asyncio.create_task(server.serve([listener]))
    await server.ready.wait()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.stop.set()
        await serving


def reply(request):
    """`use TOOL WORD` calls a tool and repeats its result. Anything else is echoed."""
    words = request.prompt.split()
    if words[:1] != ["use"]:
        return f"Echo: {request.prompt}"
    return f"Got: {request.results[-1]}" if request.step else Use(words[1], word=words[2])


class Rig(AsyncExitStack):
    def __init__(self, model, store):
        super().__init__()
        self.model, self.store = model, store
        self.entered, self.go = defaultdict(asyncio.Event), defaultdict(asyncio.Event)
        self.stopped, self.refunds = defaultdict(asyncio.Event), []
        model.play(otherwise=reply)

    async def __aenter__(self):
        self.http = await self.enter_async_context(aiohttp.ClientSession())
        return self

    def agent(self, **options):
        """Each has its own connection to the store, as if it were in another process."""

        @tk.tool(idempotent=True)
        async def hold(word: str) -> str:
            self.entered[word].set()
            try:
                await self.go[word].wait()
            finally:
                self.stopped[word].set()
            return "released"

        @tk.tool(idempotent=True)
        async def ask(ctx: tk.Context, word: str) -> str:
            return "+".join(
                [str(await ctx.ask(f"Which {w}?", ["a", "b"])) for w in word.split(",")]
            )

        @tk.tool(approval=True)
        async def refund(ctx: tk.Context, word: str) -> str:
            self.refunds.append((ctx.caller, word))
            return "refunded"

        async def report(ctx: tk.Context, word: str) -> str:
            file = tk.File(b"a,b\n", "text/csv", "report.csv")
            await turnkit.a2a.publish(ctx, file, {"rows": 1}, direct=word == "direct")
            return "sent"

        options["tools"] = [hold, ask, refund, report, *options.get("tools", ())]
        options = {"store": self.store, "name": "shop", **options}
        kit = tk.build("openai:gpt-5", base_url=self.model.base_url, api_key="dummy", **options)
        self.push_async_exit(kit)
        return kit.agent

    @asynccontextmanager
    async def serving(self, agent=None, port=0, **options):
        options = {"auth": AUTH, "drain_timeout": 0, **options}
        async with listening(turnkit.a2a.app(agent or self.agent(), **options), port) as url:
            yield Client(self.http, url)

    async def serve(self, agent=None, **options):
        return await self.enter_async_context(self.serving(agent, **options))


class Refused(Exception):
    def __init__(self, status, error):
        super().__init__(f"{status} {error['code']} {error['message']}")


def message(text, **fields):
    parts = [{"text": text}] if isinstance(text, str) else text
    return {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts, **fields}


def old_message(text, **fields):
    return message([{"kind": "text", "text": text}], kind="message", role="user", **fields)


def old(client):
    """The same caller as a client of version 0.3, which names no version."""
    client = copy.copy(client)
    client.headers = {"Authorization": client.headers["Authorization"]}
    return client


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def answer(task):
    return task["artifacts"][0]["parts"][0]["text"]


class Client:
    def __init__(self, http, origin, caller="ann", path="/invoke"):
        self.http, self.origin, self.url = http, origin, origin + path
        self.headers = {"Authorization": f"Bearer {caller}-token", "A2A-Version": "1.0"}

    def as_(self, caller):
        return Client(self.http, self.origin, caller)

    def post(self, method, params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.http.post(self.url, json=body, headers=self.headers)

    async def call(self, method, **params):
        async with self.post(method, params) as response:
            return _result(response, await response.json())

    async def stream(self, method, **params):
        async with self.post(method, params) as response:
            if response.content_type != "text/event-stream":
                _result(response, await response.json())
            async for line in response.content:
                if line.startswith(b"data:"):
                    yield _result(response, json.loads(line[5:]))

    async def rest(self, method, path, body=None):
        request = self.http.request(method, self.url + path, json=body, headers=self.headers)
        async with request as response:
            return response.status, await response.json(content_type=None)

    async def send(self, text, configuration=None, **fields):
        sent = message(text, **fields)
        return (await self.call("SendMessage", message=sent, configuration=configuration))["task"]

    async def start(self, text, **fields):
        return await self.send(text, {"returnImmediately": True}, **fields)

    async def reaches(self, task, wanted):
        async with asyncio.timeout(60):
            while state(task := await self.call("GetTask", id=task["id"])) != wanted:
                assert state(task) not in ("COMPLETED", "FAILED", "CANCELED", "REJECTED"), task
                await asyncio.sleep(0.02)
        return task


def _result(response, body):
    if "error" in body:
        raise Refused(response.status, body["error"])
    return body["result"]
