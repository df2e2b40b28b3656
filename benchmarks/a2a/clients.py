"""`RemoteAgent` and a2a-sdk's client, each calling a2a-sdk's server."""

import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from benchmarks import job
from benchmarks.a2a.load import DELTAS, TEXT, serving
from benchmarks.job import Clock, Text, expect
from benchmarks.loops.base import OnText

Send = Callable[[str, OnText], Awaitable[bool]]
"""Streams a task's text, and says whether the task completed."""


@asynccontextmanager
async def _turnkit(url: str, token: str) -> AsyncIterator[Send]:
    import turnkit as tk
    from turnkit.a2a import RemoteAgent

    async def send(prompt: str, on_text: OnText) -> bool:
        async def sink(event: tk.Event) -> None:
            if isinstance(event, tk.TextDelta):
                on_text(event.text)

        return (await remote.run(prompt, sink=sink)).status == "completed"

    async with RemoteAgent(url, token=token) as remote:
        yield send


@asynccontextmanager
async def _a2a_sdk(url: str, token: str) -> AsyncIterator[Send]:
    import httpx
    from a2a.client import ClientConfig, create_client
    from a2a.types import a2a_pb2 as pb

    async def send(prompt: str, on_text: OnText) -> bool:
        parts = [pb.Part(text=prompt)]
        message = pb.Message(message_id=uuid.uuid4().hex, role=pb.ROLE_USER, parts=parts)
        async for update in client.send_message(pb.SendMessageRequest(message=message)):
            for part in update.artifact_update.artifact.parts:
                on_text(part.text)
        return update.status_update.status.state == pb.TASK_STATE_COMPLETED

    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http:
        client = await create_client(url, ClientConfig(httpx_client=http))
        yield send


async def tasks(name: str) -> dict[str, float]:
    async def mean(prompt: str, wanted: str, deltas: int, count: int) -> float:
        texts = [Text() for _ in range(count)]
        with Clock() as clock:
            completed = [await send(prompt, text.append) for text in texts]
        found = [("".join(text), len(text)) for text in texts]
        expect("the tasks", (set(completed), set(found)), ({True}, {(wanted, deltas)}))
        return clock.cpu / count

    figures, client = {}, {"turnkit": _turnkit, "a2a-sdk": _a2a_sdk}[name]
    async with serving("a2a-sdk") as server, client(server.url, job.endpoint()["api_key"]) as send:
        await mean("hello", "hello", 1, 5)
        for scale in (1, 10):
            text, deltas = job.prose(TEXT * scale // job.DELTA), DELTAS * scale
            figures[f"echo {scale}"] = await mean(text, text, 1, 50)
            figures[f"say {scale}"] = await mean(
                f"say {deltas}", job.prose(deltas), deltas, 30 // scale
            )
    return figures
