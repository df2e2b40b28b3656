"""Claude Code fixes bugs, live on a web page. Its push waits for approval, even over a redeploy.

REMOTE=git@host:app.git PASSWORD=... uvicorn fix_bot:app --timeout-graceful-shutdown 5

Log in with any name and the password. Keep this folder and ~/.claude across redeploys.
"""

import asyncio
import os
import secrets
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, responses
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from fastapi.sse import EventSourceResponse, ServerSentEvent

import turnkit as tk

REMOTE, PASSWORD = os.environ["REMOTE"], os.environ["PASSWORD"].encode()
runtime = tk.Runtime(store="sqlite:///tapes.db")
unasked = ["shell(git add *)", "shell(git commit *)"]  # Reads and edits too. The rest waits.
policy = tk.Policy("edit", allow=unasked, deny=["tool(ask_user)"])
bot = runtime.agent("claude", policy=policy, instructions="Fix the bug, commit and push.")


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with runtime, tk.Steward(bot):  # Resumes turns after a decision, a redeploy or a crash.
        yield


def user(login: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> str:
    if not (PASSWORD and secrets.compare_digest(login.password.encode(), PASSWORD)):
        raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})
    return login.username


app = FastAPI(lifespan=lifespan, dependencies=[Depends(user)], openapi_url=None)
app.add_exception_handler(tk.UsageError, lambda _, e: responses.PlainTextResponse(str(e), 400))


@app.get("/")
def page():
    return responses.FileResponse(Path(__file__).with_suffix(".html"))


@app.post("/fixes")
async def fix(bug: Annotated[str, Body(embed=True)]) -> str:
    clone = tempfile.mkdtemp(prefix="fix-", dir=".")  # So an approved push holds this fix alone.
    await asyncio.to_thread(subprocess.check_call, ["git", "clone", REMOTE, clone], timeout=600)
    turn = await bot.start(bug, cwd=clone, interactions=tk.Defer())
    return turn.id


async def attach(id: str) -> tk.TurnHandle:
    return await bot.attach(id)


@app.get("/fixes/{id}", response_class=EventSourceResponse)
async def follow(
    turn: Annotated[tk.TurnHandle, Depends(attach)], last_event_id: Annotated[int, Header()] = 0
):
    async for event in turn.events(after=last_event_id):  # Until it waits. The page reconnects.
        yield ServerSentEvent(raw_data=tk.to_json(event), id=str(turn.cursor), retry=1000)


@app.post("/approvals/{id}")
async def decide(
    id: str, allow: Annotated[bool, Body(embed=True)], by: Annotated[str, Depends(user)]
):
    await bot.tapes.decide(id, tk.Allow() if allow else tk.Deny(), by=by)
