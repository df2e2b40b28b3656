"""A model's reply."""

import sys

import turnkit as tk
from tests.chat.frames import delta, piece, read, sse
from tests.limits.case import MIB, Case, agent_of, written
from turnkit.process import spawn
from turnkit.testing import Fail


def replied(*frames, wire="completions"):
    try:
        message = read(sse(*frames, "[DONE]"), wire=wire).message
    except Exception as fault:
        return getattr(fault, "text", repr(fault))
    return f"{len(message.calls)} calls"


async def reply(size):
    """Served by a child, so that only the client's memory counts."""
    server = f"""import socket
s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1], flush=True)
c = s.accept()[0]; c.recv(9999); c.sendall(b"HTTP/1.1 200 OK\\r\\n\\r\\n")
for _ in range({size} >> 16): c.sendall({sse(delta(content="x" * 65_000))})
c.sendall({sse(delta("stop"), "[DONE]")}); c.recv(1)"""
    child = await spawn([sys.executable, written("server.py", server).name], cwd=".", env={})
    try:
        url = f"http://127.0.0.1:{int((await child.read_lines())[0])}"
        async with tk.ChatClient("m", base_url=url) as client:
            return f"{len(await client.chat('Go.'))} characters"
    finally:
        await child.kill()


async def complaint(size):
    async with agent_of(Fail(400, "x" * size)) as (agent, _):
        try:
            return (await agent.run("Go.")).text
        except tk.ModelError as error:
            return f"{str(error).count('x') == size=}"


CASES = {
    "chat: reply": Case(
        reply, 128 * MIB, r"^\d+ characters", "ModelError.*more than", True, margin=MIB
    ),
    "chat: calls": Case(
        lambda n: replied(*(piece(0, f"c{i}", "f", "{}") for i in range(n))), 20_000, r"^\d+ calls"
    ),
    "chat: signed calls": Case(
        lambda n: replied(
            *(piece(i, f"c{i}", "f", "{}", extra_content={"a": 1}) for i in range(n))
        ),
        20_000,
        r"^\d+ calls",
    ),
    "chat: calls with one id": Case(
        lambda n: replied(*(piece(i, "c", "f", "{}") for i in range(n))), 20_000, r"^\d+ calls"
    ),
    "chat: pieces of a call": Case(
        lambda n: replied(piece(0, "c", "f", "["), *[piece(0, "c", "f", "1,")] * n),
        20_000,
        "1 calls",
    ),
    "chat: complaint": Case(complaint, 500, "True", "False", margin=101),
    "chat: pieces like whole calls": Case(
        lambda n: replied(
            piece(0, "c", "f", '{"a":"'), *[piece(0, "c", "f", f"{{{'x' * 400}}}")] * n
        ),
        30_000,
        "1 calls",
    ),
    "chat: pieces of a name": Case(
        lambda n: replied(piece(0, "c", "f"), *[piece(0, None, "g" * 400)] * n),
        100_000,
        "1 calls",
        heavy=True,
    ),
}
