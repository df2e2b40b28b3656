"""Posts a task to its webhooks whenever its status changes.

A task's webhooks are on a tape of their own, which keeps their credentials out of every
conversation. Whichever process holds that tape's lease does the posting.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from a2a.compat.v0_3.conversions import to_compat_task
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import InvalidParamsError, PushNotificationNotSupportedError
from google.protobuf.json_format import MessageToDict

from turnkit.a2a.dispatch import Dispatcher
from turnkit.a2a.errors import Refusal
from turnkit.a2a.register import Task, append, digest, record_of
from turnkit.a2a.settings import absolute_url, origin_of
from turnkit.a2a.status import Status
from turnkit.core.errors import NotFound, UsageError
from turnkit.core.value import encode
from turnkit.tape import Marked, MarkTaken
from turnkit.tape.entry import draft
from turnkit.tape.records import TaskPush
from turnkit.turn.chores import Chores

if TYPE_CHECKING:
    from aiohttp import ClientSession

MAX_WEBHOOKS = 10
"""For one task."""
MAX_FIELD_LENGTH = 4_096
"""The characters of a webhook's URL, token or credentials."""
POST_TIMEOUT = 10.0
"""Seconds for one post."""
RETRY_DELAYS = (0.5, 2.0, 8.0, 30.0)
"""Seconds before each repeat of a post that failed. After the last it is given up."""
DRAIN_TIMEOUT = 0.5
"""Seconds that posts get at shutdown. The next server sends those that are cut off."""

_PLAIN_PATH = re.compile(r"(?!.*(\.\.|\\|%2e|%2f|%5c)).*", re.IGNORECASE | re.DOTALL)

log = logging.getLogger("turnkit")


class Pusher:
    def __init__(
        self, dispatcher: Dispatcher, show: Callable[[Task, Status], Awaitable[pb.Task]]
    ) -> None:
        self._dispatcher, self._tapes, self._show = dispatcher, dispatcher.tapes, show
        self._settings = dispatcher.settings
        self._allowed = dispatcher.settings.push_allow
        self._due = f"a2a/due/{dispatcher.register.scope}/"
        """Marks each webhook until it has been posted its task's final status."""
        self._chores = Chores()
        self._posting: set[str] = set()
        self._session: ClientSession | None = None
        if self._allowed:
            dispatcher.steward.also.append(self._sweep)

    async def drain(self) -> None:
        await self._chores.finish(DRAIN_TIMEOUT)
        session, self._session = self._session, None
        if session:
            await session.close()

    def require(self) -> None:
        if not self._allowed:
            raise PushNotificationNotSupportedError("This server allows no push targets.")

    def checked(self, config: pb.TaskPushNotificationConfig, version: str) -> TaskPush:
        self.require()
        auth = config.authentication
        fields = (config.url, config.token, auth.scheme, auth.credentials)
        for text in (config.id, *fields):
            if len(text) > MAX_FIELD_LENGTH or not text.isprintable():
                limit = f"{MAX_FIELD_LENGTH:,}"
                raise InvalidParamsError(f"A webhook's fields are up to {limit} plain characters.")
        if not self._allows(config.url):
            raise InvalidParamsError("The webhook's URL is not on this server's allow-list.")
        return TaskPush(config.id or digest(config.url), *fields, version)

    def _allows(self, text: str) -> bool:
        try:
            url = absolute_url("url", text)
        except UsageError:
            return False
        return bool(_PLAIN_PATH.fullmatch(url.raw_path)) and any(
            origin_of(url) == origin_of(allowed)
            and f"{url.raw_path}/".startswith(allowed.raw_path.rstrip("/") + "/")
            for allowed in self._allowed
        )

    async def webhooks(self, task_id: str) -> list[TaskPush]:
        return [record_of(each, TaskPush) for each in await self._tapes.marks(_mark(task_id))]

    async def add(self, task: Task, webhook: TaskPush) -> None:
        others = [each for each in await self.webhooks(task.id) if each.id != webhook.id]
        if len(others) >= MAX_WEBHOOKS:
            raise InvalidParamsError(f"A task has at most {MAX_WEBHOOKS} webhooks.")
        marks = [_mark(task.id, webhook.id), self._due_mark(task.id, webhook.id)]
        with suppress(MarkTaken):  # The same webhook came to another process at the same time.
            await append(
                self._tapes, self._settings.push_tape(task.id), draft(webhook, None, marks, marks)
            )
        self._watch(task.id)

    async def remove(self, task: Task, id: str) -> None:
        if await self._tapes.marked(mark := _mark(task.id, id)):
            clears = [mark, self._due_mark(task.id, id)]
            await self._tapes.append(self._settings.push_tape(task.id), TaskPush(id), clears=clears)

    def _due_mark(self, task_id: str, id: str) -> str:
        return f"{self._due}{task_id}/{digest(id)}"

    async def _sweep(self, _: set[str]) -> None:
        for marked in await self._tapes.marks(self._due):
            self._watch(marked.mark.removeprefix(self._due).partition("/")[0])

    def _watch(self, task_id: str) -> None:
        if task_id not in self._posting and not self._dispatcher.draining:
            self._posting.add(task_id)
            job = self._chores.add(self._serve(task_id))
            job.add_done_callback(lambda _: self._posting.discard(task_id))

    async def _serve(self, task_id: str) -> None:
        writer = await self._tapes.hold(self._settings.push_tape(task_id), wait=False)
        if writer is None:
            return
        try:
            with suppress(Refusal):  # The server is shutting down, and the next one goes on.
                writer.add(TaskPush(), clears=[each.mark for each in await self._follow(task_id)])
        finally:
            await writer.release()

    async def _follow(self, task_id: str) -> list[Marked]:
        """Post each status up to the final one. Gives the webhooks that are then due nothing."""
        prefix = f"{self._due}{task_id}/"
        due = await self._tapes.marks(prefix)
        with suppress(NotFound):  # The task's tape has been deleted.
            if task := await self._dispatcher.register.find(task_id):
                status = await self._dispatcher.status(task)
                while due:
                    shown = await self._show(task, status)
                    ids = [record_of(each, TaskPush).id for each in due]
                    await asyncio.gather(*(self._deliver(shown, id) for id in ids))
                    if status.final:
                        break
                    status = await self._dispatcher.change(task, status)
                    due = await self._tapes.marks(prefix)
        return due

    async def _deliver(self, task: pb.Task, id: str) -> None:
        for delay in (0, *RETRY_DELAYS):
            await asyncio.sleep(delay)
            marked = await self._tapes.marked(_mark(task.id, id))
            webhook = record_of(marked, TaskPush) if marked else None
            # It may have been deleted, or stored under an allow-list that has since shrunk.
            if not (webhook and self._allows(webhook.url)) or await self._post(webhook, task):
                return
        log.warning("a webhook of A2A task %s did not take its notification", task.id)

    async def _post(self, webhook: TaskPush, task: pb.Task) -> bool:
        """Whether there is no use in trying again."""
        import aiohttp

        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(POST_TIMEOUT),
        )
        if webhook.version == "0.3":
            headers = {"Content-Type": "application/json"}
            body = to_compat_task(task).model_dump_json(by_alias=True, exclude_none=True).encode()
        else:
            headers = {"Content-Type": "application/a2a+json"}
            body = encode({"task": MessageToDict(task)})
        if webhook.token:
            headers["X-A2A-Notification-Token"] = webhook.token
        if webhook.scheme:
            headers["Authorization"] = f"{webhook.scheme} {webhook.credentials}".strip()
        try:
            async with self._session.post(
                webhook.url.strip(), data=body, headers=headers, allow_redirects=False
            ) as response:
                return response.status < 500 and response.status not in (408, 429)
        except (aiohttp.ClientError, TimeoutError):
            return False


def _mark(task_id: str, id: str | None = None) -> str:
    return f"a2a/push/{task_id}/{'' if id is None else digest(id)}"


def as_config(task: Task, webhook: TaskPush) -> pb.TaskPushNotificationConfig:
    config = pb.TaskPushNotificationConfig(
        id=webhook.id, task_id=task.id, url=webhook.url, token=webhook.token
    )
    if webhook.scheme:
        config.authentication.scheme = webhook.scheme
        config.authentication.credentials = webhook.credentials
    return config
