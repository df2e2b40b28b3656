import asyncio
import os

import pytest

from turnkit.chat import ChatClient
from turnkit.testing import ScriptedModel


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if not name.startswith("PYTEST"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("turnkit.chat.model.FIRST_DELAY", 0.001)


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(params=["completions", "responses", "messages"])
def wire(request):
    return request.param


@pytest.fixture
def connect(model):
    def connect(wire="completions", name=None, **options):
        name = name or ("anthropic:test" if wire == "messages" else "openai:test")
        options = {"base_url": model.base_url, "api_key": "dummy-key-0123456789"} | options
        return ChatClient(name, wire=wire, **options)

    return connect


class Events(list):
    async def __call__(self, event):
        self.append(event)

    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]


@pytest.fixture
def sink():
    return Events()


@pytest.fixture
async def serve():
    """Start a server that calls `answer(head, writer)` for each request, and give its port."""
    servers, tasks = [], []

    async def serve(answer, ssl=None):
        async def connected(reader, writer):
            tasks.append(asyncio.current_task())
            try:
                while not writer.is_closing():
                    head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                    await reader.readexactly(int(head.split("content-length: ")[1].split()[0]))
                    await answer(head, writer)
            except (OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                pass
            finally:
                writer.close()

        servers.append(await asyncio.start_server(connected, "127.0.0.1", 0, ssl=ssl, backlog=512))
        return servers[-1].sockets[0].getsockname()[1]

    yield serve
    for server in servers:
        server.close()
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
