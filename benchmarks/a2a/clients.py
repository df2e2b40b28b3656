"""`RemoteAgent` and a2a-sdk's client, each calling a2a-sdk's server."""

import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from benchmarks import job
from benchmarks.a2a.load import DELTAS, TEXT, TURNS, serving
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


async def _cpu(send: Send, prompt: str, wanted: str, deltas: int, count: int) -> float:
    texts = [Text() for _ in range(count)]
    with Clock() as clock:
        completed = [await send(prompt, text.append) for text in texts]
    found = {("".join(text), len(text)) for text in texts}
    expect("the tasks", (set(completed), found), ({True}, {(wanted, deltas)}))
    return clock.cpu / count


async def tasks() -> dict[str, float]:
    """CPU seconds a task, as `"<client> <job> <scale>"`. The clients take turns."""
    jobs, token = {}, job.endpoint()["api_key"]
    for scale in (1, 10):
        text, deltas = job.prose(TEXT * scale // job.DELTA), DELTAS * scale
        jobs[f"echo {scale}"] = text, text, 1, 30
        jobs[f"say {scale}"] = f"say {deltas}", job.prose(deltas), deltas, 10 // scale
    figures: dict[str, float] = defaultdict(float)
    async with (
        serving("a2a-sdk") as server,
        _turnkit(server.url, token) as ours,
        _a2a_sdk(server.url, token) as theirs,
    ):
        for key, task in [("warming", jobs["echo 1"]), *[*jobs.items()] * TURNS]:
            for name, send in (("turnkit", ours), ("a2a-sdk", theirs)):
                figures[f"{name} {key}"] += await _cpu(send, *task) / TURNS
    return figures
