"""What a caller's message does: it opens a task, or answers the question that one has asked."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import (
    ContentTypeNotSupportedError,
    InvalidParamsError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from msgspec.structs import replace

from turnkit.a2a.dispatch import Dispatcher
from turnkit.a2a.parts import as_prompt, as_text, media_type, read_part
from turnkit.a2a.register import Task
from turnkit.a2a.render import question_text
from turnkit.a2a.status import AUTH_REQUIRED
from turnkit.core.errors import AlreadyDecided, UsageError
from turnkit.core.interactions import Answer, QuestionRequest
from turnkit.core.messages import user_message
from turnkit.tape import MarkTaken
from turnkit.tape import records as r
from turnkit.turn.options import Demand
from turnkit.turn.redaction import redactor

MAX_ID_LENGTH = 256
"""The characters of a message's or a context's id."""

_OUR_CONTEXT = re.compile("context-([0-9a-f]{32})")


class Intake:
    def __init__(self, dispatcher: Dispatcher, input_modes: Sequence[str]) -> None:
        self._dispatcher, self._register = dispatcher, dispatcher.register
        self._agent, self._input_modes = dispatcher.agent, list(input_modes)

    async def find(self, id: str, caller: str) -> Task:
        if not id:
            raise InvalidParamsError("The task's id is missing.")
        if task := await self._register.find(id, caller):
            return task
        raise TaskNotFoundError

    async def take(self, sent: pb.Message, caller: str, waits: bool) -> Task:
        message = self._checked(sent)
        if not sent.task_id:
            return await self._open(message, sent.context_id, caller, waits)
        task = await self.find(sent.task_id, caller)
        if sent.context_id not in ("", task.opened.context_id):
            raise InvalidParamsError("The contextId is not that of the task.")
        await self._reply(task, message)
        return task

    def _checked(self, sent: pb.Message) -> r.TaskMessage:
        if not sent.message_id or max(len(sent.message_id), len(sent.context_id)) > MAX_ID_LENGTH:
            raise InvalidParamsError(
                f"messageId is required; ids have up to {MAX_ID_LENGTH} characters."
            )
        if sent.role != pb.ROLE_USER:
            raise InvalidParamsError("The message's role must be ROLE_USER.")
        parts = tuple(filter(None, map(read_part, sent.parts)))
        if not parts or len(parts) < len(sent.parts):
            raise InvalidParamsError("A message needs parts, each with text, raw, url or data.")
        for part in parts:
            kind = media_type(part)
            if (kind or part.raw is not None) and not any(
                fnmatchcase(kind, mode) for mode in self._input_modes
            ):
                modes = ", ".join(self._input_modes)
                raise ContentTypeNotSupportedError(f"A part's mediaType must be one of {modes}.")
        try:
            attachments = user_message(as_prompt(parts)).attachments
        except UsageError as error:
            raise InvalidParamsError(f"The message is no prompt: {error}.") from None
        agent = self._agent
        try:
            if attachments:
                agent.check(Demand(agent.setup.cwd, attachments=attachments))
        except UsageError:
            raise ContentTypeNotSupportedError("This agent cannot take such a file.") from None
        secrets = redactor(agent.secrets(), agent.keys(agent.setup.cwd))
        return r.TaskMessage(sent.message_id, secrets.value(parts) if secrets else parts)

    async def _open(
        self, message: r.TaskMessage, context_id: str, caller: str, waits: bool
    ) -> Task:
        # A context that the caller names itself is in a namespace of that caller's own.
        ours = _OUR_CONTEXT.fullmatch(context_id)
        if ours and not await self._register.find(ours[1], caller):
            raise TaskNotFoundError("Context not found")
        id = self._register.task_id(caller, context_id, message)
        settings = self._dispatcher.settings
        tape = settings.tape_name or settings.task_tape(id)
        opened = r.TaskOpened(id, context_id or f"context-{id}", caller, tape)
        return await self._dispatcher.accept(opened, message, first=not context_id, waits=waits)

    async def _reply(self, task: Task, message: r.TaskMessage) -> None:
        """Record, then decide: a retry then answers the same question, and never the next."""
        if (reply := await self._register.earlier_reply(task, message)) is None:
            request = await self._question(task)
            if any(part.raw is not None for part in message.parts):
                raise ContentTypeNotSupportedError("The reply to a question cannot hold a file.")
            reply = replace(message, request_id=request.id, question=question_text(request))
            with suppress(MarkTaken):
                await self._register.add_reply(task, reply)
        assert reply.request_id
        tapes = self._register.tapes
        asked = await tapes.marked(r.PENDING + reply.request_id)
        if asked:
            count = len(asked.entry.payload["request"]["questions"])
            texts = [as_text(part) for part in reply.parts]
            answer = Answer(texts if len(texts) == count else ["\n\n".join(texts)] * count)
            with suppress(AlreadyDecided):
                await tapes.decide(reply.request_id, answer, by=task.opened.caller or "caller")
        await self._dispatcher.steward.resume(task.id)

    async def _question(self, task: Task) -> QuestionRequest:
        status = await self._dispatcher.status(task)
        match status.requests:
            case [QuestionRequest() as request]:
                return request
        if status.final:
            raise UnsupportedOperationError("The task has ended: send its contextId alone.")
        if status.state == AUTH_REQUIRED:
            raise UnsupportedOperationError("The task waits for an approver, not for a message.")
        raise UnsupportedOperationError("The task has asked nothing: send its contextId alone.")
