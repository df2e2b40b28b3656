"""One JSON object a line on stderr, with no prompt, tool data or token in it."""

import logging
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

import turnkit as tk

MAX_FRAMES = 12
"""The innermost frames of a traceback that are logged."""

log = logging.getLogger("turnkit")


def note(message: str, level: int = logging.INFO, **fields: object) -> None:
    log.log(level, message, extra={"fields": fields})


class _Lines(logging.Formatter):
    """Other libraries' messages and exceptions' texts quote data, so only their places are kept."""

    def format(self, record: logging.LogRecord) -> str:
        ours = record.name.partition(".")[0] == log.name
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage() if ours else f"{record.name} reported a problem",
            **getattr(record, "fields", {}),
        }
        if not ours:
            line["source"] = f"{record.filename}:{record.lineno}"
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__, -MAX_FRAMES)
            line["error"] = type(error).__name__
            line["frames"] = [f"{each.filename}:{each.lineno} {each.name}" for each in frames]
        if os.environ.get("TURNKIT_DEBUG") and (record.exc_info or not ours):
            line["text"] = super().format(record)
        return tk.to_json({name: value for name, value in line.items() if value is not None})


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    # It calls every refusal an error. The request's own line has the status.
    logging.getLogger("a2a.utils.error_handlers").disabled = True


class TurnLog(tk.Hooks):
    @contextmanager
    def around_turn(self, ctx: tk.Context[Any]) -> Iterator[None]:
        note("turn resumed" if ctx.turn.resumed else "turn started", **_whose(ctx))
        yield

    async def after_call(self, ctx: tk.Context[Any], call: tk.ToolCall) -> None:
        note("call ended", turn=ctx.turn_id, kind=call.kind, status=call.status)

    async def after_turn(self, ctx: tk.Context[Any], result: tk.TurnResult[Any]) -> None:
        if any(turn.stopped == "suspended" for turn in ctx.turn.lineage):
            note("turn suspended", **_whose(ctx))
            return
        note(
            "turn ended",
            logging.WARNING if result.error else logging.INFO,
            **_whose(ctx),
            status=result.status,
            error=result.error and result.error.code,
            tokens=result.usage.total_tokens,
            cost=result.usage.cost,
            pending=[request.id for request in result.pending] or None,
        )


def _whose(ctx: tk.Context[Any]) -> dict[str, Any]:
    agent = ctx.turn.agent.name
    return {"agent": agent, "turn": ctx.turn_id, "tape": ctx.tape, "caller": ctx.caller}


class AccessLog:
    """Names the route that matched. The path and the query are whatever a client typed."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()

        async def watch(message: Message) -> None:
            status, method = message.get("status"), scope["method"]
            polling = method in ("GET", "HEAD") or scope["path"].startswith("/console/")
            if status and (status >= 400 or not polling):
                route = getattr(scope.get("route"), "path", None) or None
                ms = round(1000 * (time.monotonic() - began), 1)
                client = scope["client"] and scope["client"][0]
                note("request", method=method, route=route, status=status, ms=ms, client=client)
            await send(message)

        await self._app(scope, receive, watch)
