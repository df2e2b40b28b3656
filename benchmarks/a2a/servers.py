"""`python -m benchmarks.a2a.servers NAME DESCRIPTOR STORE` serves one small agent on uvicorn."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator

import uvicorn

from benchmarks import job
from benchmarks.loops.base import Setup

PACE = 0.001
"""Seconds before each delta, so that each is sent by itself."""


async def deltas(prompt: str) -> AsyncIterator[str]:
    """The agent. Unless it is told to say something, it echoes."""
    match prompt.split(maxsplit=2):
        case ["say", count]:
            for piece in job.pieces(int(count)):
                await asyncio.sleep(PACE)
                yield piece
        case ["sleep", seconds]:
            await asyncio.sleep(float(seconds))
            yield prompt
        case _:
            yield prompt


def turnkit(store: str, _: str) -> object:
    import turnkit as tk
    from turnkit import a2a
    from turnkit.turn import options

    class Echo(tk.Agent):
        async def drive(self, turn) -> None:
            said = []
            async for piece in deltas(turn.ledger.prompt.text):
                said.append(piece)
                await turn.emit(tk.TextDelta(piece))
            await turn.say(tk.Message("assistant", "".join(said)))

    agent = Echo("echo", tk.Tapes(store or None), options.Setup.of(".", {}))
    return a2a.app(agent, auth={job.endpoint()["api_key"]: "load"})


def a2a_sdk(store: str, url: str) -> object:
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
    from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore
    from a2a.types import a2a_pb2 as pb
    from sqlalchemy.ext.asyncio import create_async_engine
    from starlette.applications import Starlette

    class Echo(AgentExecutor):
        async def execute(self, context, queue) -> None:
            ids, append = {"task_id": context.task_id, "context_id": context.context_id}, False
            working = pb.TaskStatus(state=pb.TASK_STATE_WORKING)
            task = pb.Task(id=context.task_id, context_id=context.context_id, status=working)
            task.history.append(context.message)
            await queue.enqueue_event(task)
            async for piece in deltas(context.get_user_input()):
                answer = pb.Artifact(artifact_id="answer", parts=[pb.Part(text=piece)])
                update = pb.TaskArtifactUpdateEvent(artifact=answer, append=append, **ids)
                await queue.enqueue_event(update)
                append = True
            done = pb.TaskStatus(state=pb.TASK_STATE_COMPLETED)
            await queue.enqueue_event(pb.TaskStatusUpdateEvent(status=done, **ids))

        async def cancel(self, context, queue) -> None:
            raise NotImplementedError

    tasks = InMemoryTaskStore()
    if store.startswith("sqlite:"):
        # With the default of 5 s, its writers fail on a busy machine with "database is locked".
        address = store.replace("sqlite:", "sqlite+aiosqlite:")
        tasks = DatabaseTaskStore(create_async_engine(address, connect_args={"timeout": 120}))
    elif store:
        tasks = DatabaseTaskStore(create_async_engine(Setup([], store).sqlalchemy_url))
    card = pb.AgentCard(name="echo", capabilities=pb.AgentCapabilities(streaming=True))
    card.supported_interfaces.add(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    routes = create_jsonrpc_routes(DefaultRequestHandler(Echo(), tasks, card), "/invoke")
    return Starlette(routes=[*routes, *create_agent_card_routes(card)])


if __name__ == "__main__":
    _, name, descriptor, store = sys.argv
    listener = socket.socket(fileno=int(descriptor))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/invoke"
    app = {"turnkit": turnkit, "a2a-sdk": a2a_sdk}[name](store, url)
    uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_keep_alive=600)).run([listener])
