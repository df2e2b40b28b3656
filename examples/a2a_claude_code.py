"""Claude Code served over A2A, and called as a tool by the embedded agent.

Both halves run here, in the current folder. They could as well be on two machines.

OPENAI_API_KEY=... python examples/a2a_claude_code.py "Have a README written."
"""

import asyncio
import secrets
import socket
import sys

import uvicorn

import turnkit as tk
from turnkit import a2a


async def lead(url: str, token: str, prompt: str) -> str:
    async with a2a.RemoteAgent(url, token=token) as coder:
        tool = coder.as_tool("code", "Read or change the repository.")
        async with tk.build("openai:gpt-5", tools=[tool]) as kit:
            return (await kit.agent.run(prompt)).text


async def main(prompt: str) -> None:
    token, listener = secrets.token_urlsafe(), socket.create_server(("127.0.0.1", 0))
    async with tk.Runtime() as runtime:
        claude = runtime.agent("claude", cwd=".", policy=tk.Policy("edit"))
        # Nobody is here to approve, so what the policy asks about is denied after a second.
        app = a2a.app(claude, auth={token: "lead"}, expires_in=1)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            print(await lead(f"http://127.0.0.1:{listener.getsockname()[1]}", token, prompt))
        finally:
            server.should_exit = True
            await serving


if __name__ == "__main__":
    asyncio.run(main(" ".join(sys.argv[1:]) or "Have this repository's main modules explained."))
