"""The least that gets a first delta out of each CLI: no gate, no tape, a process a turn."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from subprocess import DEVNULL, PIPE
from typing import Any

from benchmarks.hosts.base import OnText, Say

MAX_LINE = 1024 * 1024

_PRINT = {
    "claude": ["--print", "--verbose", "--output-format=stream-json", "--include-partial-messages"],
    "opencode": ["run", "--format=json"],
}


@asynccontextmanager
async def connect(provider: str, executable: str) -> AsyncIterator[Say]:
    async def say(prompt: str, on_text: OnText) -> None:
        def send(method: str, **params: Any) -> None:
            frame = {"id": method, "method": method, "params": params}
            cli.stdin.write(json.dumps(frame).encode() + b"\n")

        serves = provider == "codex"  # `codex exec` prints no deltas.
        cli = await asyncio.create_subprocess_exec(
            executable,
            *(["app-server"] if serves else [*_PRINT[provider], prompt]),
            stdin=PIPE if serves else DEVNULL,
            stdout=PIPE,
            limit=MAX_LINE,
        )
        if serves:
            send("initialize", clientInfo={"name": "bare", "version": "1"})
        async for line in cli.stdout:
            match json.loads(line):
                case (
                    {"event": {"delta": {"text": text}}}
                    | {"method": "item/agentMessage/delta", "params": {"delta": text}}
                    | {"type": "text", "part": {"text": text}}
                ):
                    await on_text(text)
                case {"id": "initialize"}:
                    send("thread/start", approvalPolicy="never", sandbox="danger-full-access")
                case {"id": "thread/start", "result": {"thread": {"id": thread}}}:
                    send("turn/start", threadId=thread, input=[{"type": "text", "text": prompt}])
                case {"method": "turn/completed"} | {"id": _, "error": _} if serves:
                    cli.stdin.close()
        await cli.wait()

    yield say
