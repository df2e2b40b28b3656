"""Tells a webhook of each request that waits, signed as Standard Webhooks are.

Nothing is queued. What is due follows from the pending requests and from one mark for each,
`webhook/REQUEST/ATTEMPTS`, on a tape whose lease the process that posts holds.
"""

import asyncio
import base64
import hmac
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Self

import aiohttp
from yarl import URL

import turnkit as tk
from turnkit.app.config import Secret
from turnkit.app.config.server import WebhookConfig
from turnkit.app.server.logs import log, note
from turnkit.app.server.mistakes import at_key
from turnkit.core.interactions import Request
from turnkit.tape import Marked, Writer
from turnkit.tape import records as r

LOOK_INTERVAL = 1.0
"""Seconds between looks for pending requests, for every thousand of them."""
RETRY_DELAYS = (1.0, 10.0, 60.0, 300.0, 1800.0, 7200.0, 18_000.0, 36_000.0)
"""Seconds before each repeat of a post that failed. After the last it is given up."""
POST_TIMEOUT = 15.0
"""Seconds for one post."""
MAX_POSTS = 32
"""Posts at a time."""
MIN_KEY_BYTES = 24
"""The size of the signing key."""

TAPE = "server:webhook"
_MARK = "webhook/"
_DONE = "done"


class Webhook:
    """An address and its key."""

    def __init__(self, settings: WebhookConfig) -> None:
        self.include_input = settings.include_input
        with at_key("webhook.url"):
            url = settings.url.reveal() if isinstance(settings.url, Secret) else settings.url
            self._url = _address(url)
        with at_key("webhook.secret"):
            self._key = _key(settings.secret.reveal())

    async def post(self, id: str, body: bytes) -> int | str:
        """The reply's status, or the kind of failure."""
        sent = str(int(time.time()))
        signature = hmac.digest(self._key, f"{id}.{sent}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": sent,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        timeout = aiohttp.ClientTimeout(POST_TIMEOUT)
        try:
            async with aiohttp.request(
                "POST",
                self._url,
                data=body,
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
            ) as reply:
                return reply.status
        except (aiohttp.ClientError, TimeoutError) as error:
            return type(error).__name__


def _address(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and not (url.user or url.password):
            return url
    raise tk.UsageError("give an http:// or https:// address with no user name")


def _key(secret: str) -> bytes:
    with suppress(ValueError):
        key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
        if len(key) >= MIN_KEY_BYTES:
            return key
    raise tk.UsageError(
        f"give {MIN_KEY_BYTES} bytes or more in base64: echo whsec_$(openssl rand -base64 32)"
    )


class Notifier:
    """Posts inside `async with`. Any number may share a store."""

    def __init__(self, tapes: tk.Tapes, webhook: Webhook, console_url: str) -> None:
        self._tapes, self._webhook, self._console_url = tapes, webhook, console_url

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._keep())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _keep(self) -> None:
        count = 0
        while True:
            try:
                count = await self.look()
            except Exception as error:
                log.warning("cannot notify the webhook", exc_info=error)
            await asyncio.sleep(LOOK_INTERVAL * max(1, count / 1000))

    async def look(self) -> int:
        """Post what is due. Gives the number of pending requests."""
        due, stale, count = await self._survey()
        if (due or stale) and (writer := await self._tapes.hold(TAPE, wait=False)):
            try:
                due, stale, count = await self._survey()  # Another process may have posted since.
                if stale:
                    writer.add(_entry(f"{len(stale)} no longer wait"), clears=stale)
                queue = iter(due)
                async with asyncio.TaskGroup() as posters:
                    for _ in due[:MAX_POSTS]:
                        posters.create_task(self._post_from(queue, writer))
            finally:
                await writer.release()
        return count

    async def _post_from(self, queue: Iterator[tuple[Request, int]], writer: Writer) -> None:
        for request, earlier in queue:
            await self._attempt(writer, request, earlier)

    async def _survey(self) -> tuple[list[tuple[Request, int]], list[str], int]:
        """The requests that are due with their attempts so far, and the marks that are spent."""
        marks = {each.mark.split("/")[1]: each for each in await self._tapes.marks(_MARK)}
        pending = await self._tapes.pending()
        attempts = [(request, _attempts_if_due(marks.pop(request.id, None))) for request in pending]
        due = [(request, count) for request, count in attempts if count is not None]
        due.sort(key=lambda each: each[1])
        return due, [each.mark for each in marks.values()], len(pending)

    async def _attempt(self, writer: Writer, request: Request, earlier: int) -> None:
        def record(text: str, before: object, after: object) -> None:
            old, new = (f"{_MARK}{request.id}/{state}" for state in (before, after))
            writer.add(_entry(f"request {request.id}: {text}"), marks=[new], clears=[old])

        if (message := await self._message(request)) is None:
            record("not posted, as it is decided or its turn does not defer", earlier, _DONE)
            return
        # Counted first, so that a server that keeps dying does not post for ever.
        record(f"attempt {(attempt := earlier + 1)}", earlier, attempt)
        await writer.commit()
        outcome = await self._webhook.post(f"msg_{request.id}", tk.to_json(message).encode())
        facts: dict[str, Any] = {"request": request.id, "attempt": attempt, "outcome": outcome}
        if isinstance(outcome, int) and 200 <= outcome < 300:
            record("delivered", attempt, _DONE)
            note("webhook delivered", **facts)
        elif outcome == 410 or attempt > len(RETRY_DELAYS):
            record(f"given up ({outcome})", attempt, _DONE)
            note("webhook given up", logging.ERROR, **facts)
        else:
            note("webhook failed", logging.WARNING, **facts)

    async def _message(self, request: Request) -> dict[str, Any] | None:
        """None if it has been decided since, or someone is being asked, as at a terminal."""
        asked = await self._tapes.marked(r.PENDING + request.id)
        first = await self._tapes.marked(r.TURN + request.turn_id)
        started = first.entry.record() if first else None
        if not (asked and isinstance(started, r.Started) and "defer" in started.settings):
            return None
        data: dict[str, Any] = {
            "request_id": request.id,
            "agent": started.agent,
            "caller": started.settings.get("caller"),
            "tape": request.tape,
            "turn_id": request.turn_id,
            "console_url": self._console_url,
        }
        details: dict[str, Any]
        if isinstance(request, tk.ApprovalRequest):
            kind, details = "approval.requested", {"input": request.input}
            data |= {"tool": request.tool_name, "kind": request.kind}
        else:
            kind, details = "question.asked", {"questions": request.questions}
        if self._webhook.include_input:
            data |= details
        return {"type": kind, "timestamp": asked.entry.date, "data": data}


def _attempts_if_due(marked: Marked | None) -> int | None:
    if marked is None:
        return 0
    state = marked.mark.rpartition("/")[2]
    if state == _DONE or (attempts := int(state)) > len(RETRY_DELAYS):
        return None
    age = abs(datetime.now(UTC) - marked.entry.date)  # The clock may have been set back.
    return attempts if age.total_seconds() >= RETRY_DELAYS[attempts - 1] else None


def _entry(text: str) -> r.Noted:
    return r.Noted(tk.Notice("webhook", text))
