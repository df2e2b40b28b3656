"""What `turnkit serve` adds to its agents: the webhook and schedules."""

import asyncio
import base64
from contextlib import asynccontextmanager, suppress

from aiohttp import web

import turnkit as tk
from tests.limits.case import MIB, Case, agent_of, echo, written
from turnkit.app.config import Secret
from turnkit.app.config.server import WebhookConfig
from turnkit.app.server.webhook import Notifier, Webhook
from turnkit.testing import Use


def webhook(url, key_size=24):
    key = written("key", base64.b64encode(bytes(key_size)).decode())
    return Webhook(WebhookConfig(url, Secret(file=key), True))


@asynccontextmanager
async def notifying(calls, receive):
    """Posts the requests of `calls` to `receive`, once."""
    await (runner := web.ServerRunner(web.Server(receive))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    hook = webhook(f"http://127.0.0.1:{runner.addresses[0][1]}/")
    async with agent_of(calls, tools=[tk.tool(echo, approval=True)]) as (agent, _):
        await agent.run("Go.", interactions=tk.Defer())
        await Notifier(agent.tapes, hook, "http://localhost").look()
        yield [each.mark.rpartition("/")[2] for each in await agent.tapes.marks("webhook/")]


async def posts(count):
    """None is answered until as many are open as may be."""
    now, most, full = 0, 0, asyncio.Event()

    async def receive(_):
        nonlocal now, most
        most = max(most, now := now + 1)
        if now == min(count, 32):
            full.set()
        await full.wait()
        now -= 1
        return web.Response()

    async with notifying([Use("echo", a=a) for a in range(count)], receive) as states:
        return f"{states == ['done'] * count=}, {most} at a time"


async def input_posted(size):
    sizes = []

    async def receive(request):
        sizes.append(len(await request.content.read()))
        return web.Response()

    async with notifying(Use("echo", a="x" * size), receive) as states:
        return f"{states} {sizes[0] > size}"


async def reply_to_a_post(size):
    async def receive(request):
        await (response := web.StreamResponse()).prepare(request)
        with suppress(ConnectionError):
            for _ in range(size // MIB):
                await response.write(bytes(MIB))
        return response

    async with notifying(Use("echo"), receive) as states:
        return str(states)


def key(missing):
    return type(webhook("http://127.0.0.1/", max(48 - missing, 1))).__name__


def schedule(size):
    from turnkit.fleet.schedules import Schedule

    return Schedule("a" * size, "0 0 * * *", "Go.").name


CASES = {
    "webhook: posts": Case(posts, 32, "True", "True, 32 at a time", True),
    "webhook: many posts": Case(posts, 1000, "True, 32 at a time", heavy=True),
    "webhook: input": Case(input_posted, 16 * MIB, r"\['done'] True", heavy=True),
    "webhook: reply": Case(reply_to_a_post, 10_000 * MIB, r"\['done']", memory=100),
    "webhook: short key": Case(key, 24, "^Webhook", "24 bytes or more"),
    "schedule: name": Case(schedule, 64, "^a+$", "up to 64"),
}
