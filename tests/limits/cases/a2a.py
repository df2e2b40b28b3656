"""Requests to the A2A server."""

import json
from contextlib import asynccontextmanager

import httpx

import turnkit as tk
from tests.limits.case import MIB, Case, agent_of, nested
from turnkit import a2a
from turnkit.testing import Hang, Use

MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Go."}]}


@asynccontextmanager
async def serving(*steps):
    """A function that posts to the server. Webhooks may lead only to the scripted model."""
    async with agent_of(*steps) as (agent, model):
        url = "http://127.0.0.1/invoke"
        app = a2a.app(
            agent, auth="none", public_invoke_url=url, push_allow=[model.url], drain_timeout=0
        )
        async with (
            app.router.lifespan_context(app),
            httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client,
        ):
            headers = {"A2A-Version": "1.0"}
            yield lambda path, body: client.post(url + path, json=body, headers=headers), model.url


def posted(fields):
    async def job(size):
        async with serving() as (post, _):
            response = await post("/message:send", {"message": MESSAGE | fields(size)})
            return f"{response.status_code} {response.text}"

    return job


def webhooks(listed):
    async def job(size):
        async with serving() as (post, target):
            task = (await post("/message:send", {"message": MESSAGE})).json()["task"]["id"]
            for fields in listed(size):
                path = f"/tasks/{task}/pushNotificationConfigs"
                response = await post(path, {"url": target, **fields})
            return f"{response.status_code} {response.text}"

    return job


async def unfinished(count):
    async with serving(Hang()) as (post, _):
        for number in range(count):
            message = MESSAGE | {"messageId": str(number), "contextId": "one"}
            body = {"message": message, "configuration": {"returnImmediately": True}}
            if (response := await post("/message:send", body)).is_error:
                break
        return f"{response.status_code} {response.headers}"


def data(value):
    return {"parts": [{"data": value}]}


async def artifact(size):
    async def report(ctx: tk.Context) -> str:
        """Publish much."""
        await a2a.publish(ctx, "x" * (size - 99))
        return "Published."

    async with agent_of(Use("report"), tools=[report]) as (agent, model):
        await agent.run("Go.")
        return model.requests[-1].results[0]


CASES = {
    "a2a: body": Case(
        posted(lambda n: {"parts": [{"text": "x" * (n - 99)}]}),
        16 * MIB,
        "^200",
        "^413",
        True,
        margin=99,
    ),
    "a2a: values": Case(posted(lambda n: data([0] * (n - 9))), 50_000, "^200", "^413", margin=9),
    "a2a: nesting": Case(
        posted(lambda n: data(json.loads(nested(n)))), 28, "^200", "^400.*nested more"
    ),
    "a2a: id": Case(posted(lambda n: {"messageId": "x" * n}), 256, "^200", "^400.*256"),
    "a2a: webhooks": Case(
        webhooks(lambda n: [{"id": f"w{i}"} for i in range(n)]),
        10,
        "^200",
        "^400.*at most 10",
        True,
    ),
    "a2a: webhook's token": Case(
        webhooks(lambda n: [{"token": "x" * n}]), 4096, "^200", "^400.*4,096", True
    ),
    "a2a: unfinished tasks": Case(unfinished, 1000, "^200", "^429.*retry-after", True),
    "a2a: artifact": Case(artifact, 32 * MIB, "Published", "at most 33,554,432", True, margin=99),
}
