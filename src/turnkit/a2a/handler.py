"""The protocol's operations. The SDK's routes bring each binding and version here."""

import logging
from collections.abc import AsyncGenerator
from types import TracebackType

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import (
    A2AError,
    InternalError,
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from starlette.datastructures import QueryParams

from turnkit.a2a import listing, render
from turnkit.a2a.card import Cards
from turnkit.a2a.dispatch import Dispatcher
from turnkit.a2a.errors import Refusal
from turnkit.a2a.intake import Intake
from turnkit.a2a.push import Pusher, as_config
from turnkit.a2a.register import Contents, Task
from turnkit.a2a.status import CANCELED, COMPLETED, INPUT_REQUIRED, Status
from turnkit.a2a.streams import updates
from turnkit.core.errors import NotFound, StoreError

_NO_STATE = (None, "", 0, "0", "TASK_STATE_UNSPECIFIED", "UNRECOGNIZED")
"""The last is what the official JavaScript client sends for a filter that is left out."""

log = logging.getLogger("turnkit")


class _Acting:
    """Gives the caller's name, and words any failure: the SDK would send its text to the caller."""

    def __init__(self, context: ServerCallContext) -> None:
        self._state = context.state

    def __enter__(self) -> str:
        name: str = self._state["caller"].name
        return name

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, StoreError):
            log.error("an A2A request failed: %s", error)
            error = Refusal(503, "The server's store is unavailable.")
        if isinstance(error, Refusal):
            self._state["refusal"] = error  # The SDK has no way to a status of our choice.
            raise error from None
        if isinstance(error, NotFound):
            raise TaskNotFoundError from None
        if isinstance(error, Exception) and not isinstance(error, A2AError):
            log.error("an A2A request failed", exc_info=error)
            raise InternalError from None


class Handler(RequestHandler):
    def __init__(self, dispatcher: Dispatcher, cards: Cards) -> None:
        self._dispatcher, self._register, self._cards = dispatcher, dispatcher.register, cards
        self._intake = Intake(dispatcher, cards.input_modes)
        self._typed = dispatcher.settings.output is not None
        self.pusher = Pusher(dispatcher, self._show)

    async def _show(
        self, task: Task, status: Status, history: int | None = None, artifacts: bool = True
    ) -> pb.Task:
        contents = Contents()
        if artifacts or history != 0:
            contents = await self._register.contents(task, messages=history != 0)
        return render.task(task, status, contents, self._typed, history, artifacts)

    async def _take(
        self, params: pb.SendMessageRequest, caller: str, version: str, waits: bool = False
    ) -> Task:
        webhook = None
        if params.configuration.HasField("task_push_notification_config"):
            config = params.configuration.task_push_notification_config
            webhook = self.pusher.checked(config, version)
        task = await self._intake.take(params.message, caller, waits)
        if webhook:
            await self.pusher.add(task, webhook)
        return task

    async def on_message_send(
        self, params: pb.SendMessageRequest, context: ServerCallContext
    ) -> pb.Task | pb.Message:
        with _Acting(context) as caller:
            history = _history_length(params.configuration)
            waits = not params.configuration.return_immediately
            task = await self._take(params, caller, _version(context), waits)
            if not waits:
                await self._dispatcher.begun(task)
                return await self._show(task, await self._dispatcher.status(task), history)
            status = await self._dispatcher.rest(task)
            contents = status.contents or await self._register.contents(task)
            for artifact in contents.artifacts:
                if artifact.direct and status.state == COMPLETED:
                    return render.message(task, f"{task.id}-reply", artifact.parts)
            return render.task(task, status, contents, self._typed, history)

    async def on_message_send_stream(
        self, params: pb.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _Acting(context) as caller:
            history = _history_length(params.configuration)
            task = await self._take(params, caller, _version(context))
            await self._dispatcher.begun(task)
            status = await self._dispatcher.status(task)
            contents = await self._register.contents(task)
            yield render.task(task, status, contents, self._typed, history)
            if status.final or status.state == INPUT_REQUIRED:
                yield render.status_update(task, status)  # Some clients wait for one.
                return
            async for update in updates(self._dispatcher, task, status, len(contents.artifacts)):
                yield update

    async def on_subscribe_to_task(
        self, params: pb.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _Acting(context) as caller:
            task = await self._intake.find(params.id, caller)
            if (status := await self._dispatcher.status(task)).final:
                raise UnsupportedOperationError("The task has ended: get it instead.")
            yield (shown := await self._show(task, status))
            async for update in updates(self._dispatcher, task, status, len(shown.artifacts)):
                yield update

    async def on_get_task(self, params: pb.GetTaskRequest, context: ServerCallContext) -> pb.Task:
        with _Acting(context) as caller:
            history = _history_length(params)
            task = contents = None
            if history != 0:
                task, contents = await self._register.find_whole(params.id, caller)
            task = task or await self._intake.find(params.id, caller)
            status = await self._dispatcher.status(task)
            if contents:
                return render.task(task, status, contents, self._typed, history)
            return await self._show(task, status, history)

    async def on_list_tasks(
        self, params: pb.ListTasksRequest, context: ServerCallContext
    ) -> pb.ListTasksResponse:
        with _Acting(context) as caller:
            history = _history_length(params) or 0  # A page of histories can hold many files.
            # The SDK reads a state that it does not know as none, which would list every task.
            body, query = context.state["body"], context.state["scope"]["query_string"]
            named = (body.get("params") or {}) if body else QueryParams(query)
            if not params.status and named.get("status") not in _NO_STATE:
                raise InvalidParamsError("status is not a state of a task.")
            closings, response = await listing.page(self._register, caller, params)
            bare = not (history or params.include_artifacts)
            for id, closed in closings.items():
                if bare and closed and closed.state == COMPLETED:
                    render.completed(response.tasks.add(), closed)
                elif task := await self._register.find(id, caller):
                    status = await self._dispatcher.status(task)
                    shown = await self._show(task, status, history, params.include_artifacts)
                    response.tasks.append(shown)
            return response

    async def on_cancel_task(
        self, params: pb.CancelTaskRequest, context: ServerCallContext
    ) -> pb.Task:
        with _Acting(context) as caller:
            task = await self._intake.find(params.id, caller)
            if not (status := await self._dispatcher.status(task)).final:
                status = await self._dispatcher.cancel(task, status)
            if status.state != CANCELED:
                raise TaskNotCancelableError("The task has ended.")
            return await self._show(task, status)

    async def _pushed(self, task_id: str, caller: str) -> Task:
        self.pusher.require()
        return await self._intake.find(task_id, caller)

    async def on_create_task_push_notification_config(
        self, params: pb.TaskPushNotificationConfig, context: ServerCallContext
    ) -> pb.TaskPushNotificationConfig:
        with _Acting(context) as caller:
            task = await self._pushed(params.task_id, caller)
            webhook = self.pusher.checked(params, _version(context))
            await self.pusher.add(task, webhook)
            return as_config(task, webhook)

    async def on_get_task_push_notification_config(
        self, params: pb.GetTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> pb.TaskPushNotificationConfig:
        with _Acting(context) as caller:
            task = await self._pushed(params.task_id, caller)
            for webhook in await self.pusher.webhooks(task.id):
                if webhook.id == params.id or (not params.id and _version(context) == "0.3"):
                    return as_config(task, webhook)
            raise TaskNotFoundError("Push notification config not found")

    async def on_list_task_push_notification_configs(
        self, params: pb.ListTaskPushNotificationConfigsRequest, context: ServerCallContext
    ) -> pb.ListTaskPushNotificationConfigsResponse:
        with _Acting(context) as caller:
            task = await self._pushed(params.task_id, caller)
            configs = [as_config(task, each) for each in await self.pusher.webhooks(task.id)]
            return pb.ListTaskPushNotificationConfigsResponse(configs=configs)

    async def on_delete_task_push_notification_config(
        self, params: pb.DeleteTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> None:
        with _Acting(context) as caller:
            await self.pusher.remove(await self._pushed(params.task_id, caller), params.id)

    async def on_get_extended_agent_card(
        self, params: pb.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> pb.AgentCard:
        with _Acting(context):
            if self._cards.extended is None:
                raise UnsupportedOperationError("This agent has no extended card.")
            return self._cards.addressed(self._cards.extended, context.state["scope"])


def _version(context: ServerCallContext) -> str:
    version: str = context.state["headers"]["a2a-version"]
    return version


def _history_length(
    params: pb.SendMessageConfiguration | pb.GetTaskRequest | pb.ListTasksRequest,
) -> int | None:
    if params.history_length < 0:
        raise InvalidParamsError("historyLength must not be negative.")
    return params.history_length if params.HasField("history_length") else None
