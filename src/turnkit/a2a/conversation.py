"""One turn of a remote agent: send the prompt once, follow the task, and answer its questions."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import cast

from a2a.client import Client
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import A2AError
from google.protobuf.json_format import Error as JsonError

from turnkit.a2a.artifacts import part_of
from turnkit.a2a.connection import failure, quoted
from turnkit.a2a.direct import DirectClient
from turnkit.a2a.mirror import Mirror, Update
from turnkit.a2a.parts import write_parts
from turnkit.a2a.register import artifact_mark, digest
from turnkit.core.errors import ModelError, RateLimited, StepLimit, TurnCancelled, TurnError
from turnkit.core.events import Notice, TextDelta
from turnkit.core.interactions import Answer, Defer
from turnkit.core.messages import Message
from turnkit.core.value import to_json
from turnkit.tape import records as r
from turnkit.tape.view import load_view, transcript
from turnkit.turn.desk import NO_ANSWER
from turnkit.turn.turn import Turn

RETRY_DELAYS = (0.1, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0)
"""Seconds before each try at finding a task again, once the connection to its server is lost."""
POLL_DELAYS = (0.05, 0.1, 0.25, 0.5, 1.0)
"""Seconds between looks at a task that is not streamed. The last one repeats."""
MAX_UNANSWERED = 3
"""Questions in a row that a remote agent may be told nobody answers."""

_BRIEFING = "The conversation before my request, one JSON message a line:\n"

SDK_ERRORS = (A2AError, JsonError, ValueError, TypeError, KeyError, AttributeError, OverflowError)
"""What the SDK's client raises for a failure, or for a reply that it cannot read."""


class Conversation:
    def __init__(
        self, turn: Turn, provider: str, client: Client | DirectClient, streams: bool
    ) -> None:
        self._turn, self._provider, self._client, self._streams = turn, provider, client, streams
        self._name = turn.agent.name
        self._mirror = Mirror()
        self._sent = 0
        """The messages that the server is known to have taken in this turn."""
        self._noted = ""

    async def run(self) -> None:
        turn, handle = self._turn, self._turn.ledger.handle
        if handle and handle.provider == self._provider and handle.state["task"]:
            self._mirror, self._sent = Mirror(handle.state["task"], handle.id), handle.state["sent"]
        else:
            await self._send(await self._opening())
        while await self._settle():
            await self._say()
            if not turn.ledger.inbox and turn.expected and (mistake := self._offer()):
                turn.record(Message("user", mistake))
                more = [mistake]
            elif not (more := [message.text for message in turn.take_steering()]):
                turn.answered = True
                return
            self._mirror = Mirror(context_id=self._mirror.context_id)
            await self._send([r.Part(text) for text in more])

    async def _opening(self) -> list[r.Part]:
        turn, earlier, prompt = self._turn, self._turn.ledger.earlier, self._turn.ledger.prompt
        assert prompt
        parts = [part_of(each) for each in (prompt.text, *prompt.attachments) if each]
        # A fork must not add to its source's context.
        if earlier and earlier.provider == self._provider and not turn.ledger.handle_owner:
            self._mirror.context_id = earlier.id
        if not self._mirror.context_id:
            await turn.writer.flush()
            fresh = turn.writer.head == 2  # The tape has this turn's start and prompt alone.
            if not fresh and (history := (await load_view(turn.tapes, turn.tape)).history[:-1]):
                await turn.note(Notice("briefing", f"{self._name} is briefed from the tape."))
                parts.insert(0, r.Part(_BRIEFING + transcript(history)))
        if turn.expected:
            schema = to_json(turn.expected.shape.schema)
            parts.append(r.Part(f"Answer with one JSON object of this schema: {schema}"))
        return parts

    async def _send(self, parts: list[r.Part]) -> None:
        """Never twice: a server need not tell a repeat from a new message."""
        turn, mirror, number = self._turn, self._mirror, self._sent + 1
        message = pb.Message(
            message_id=digest(turn.id, number),
            task_id=mirror.task_id,
            context_id=mirror.context_id,
            role=pb.ROLE_USER,
            parts=write_parts(parts),
        )
        await turn.commit()
        delivered, turn.delivered = turn.delivered, True
        try:
            request = pb.SendMessageRequest(message=message)
            await self._read(self._client.send_message(request), number)
        except TurnError as error:
            if self._sent == number and error.retryable:
                return
            turn.delivered = delivered or error.delivered or self._sent == number
            raise
        if self._sent != number:
            raise ModelError(f"{self._name} closed the stream without a word", retryable=True)

    async def _read(self, updates: AsyncIterator[Update], number: int = 0) -> None:
        """`number` is that of the message which the updates answer, if they answer one."""
        stream, mirror = cast(AsyncGenerator[Update], updates), self._mirror
        async with aclosing(stream):
            while True:
                try:
                    update = await anext(stream)
                except StopAsyncIteration:
                    return
                except SDK_ERRORS as error:
                    raise failure(self._name, error) from None
                text = mirror.apply(update)
                if number > self._sent:
                    self._sent = number
                    state = {"task": mirror.task_id, "sent": number}
                    self._turn.record(r.Handle(self._provider, mirror.context_id, state))
                    await self._turn.commit()
                await self._show(text)
                if mirror.at_rest:
                    return

    async def _show(self, text: str) -> None:
        mirror = self._mirror
        if text:
            await self._turn.emit(TextDelta(text))
        if mirror.status.state == pb.TASK_STATE_AUTH_REQUIRED:
            notice = f"{self._name} waits for an approval on its side. {mirror.remark}".strip()
            if notice != self._noted:
                self._noted = notice
                await self._turn.note(Notice("auth_required", notice))

    async def _get(self) -> AsyncIterator[pb.StreamResponse]:
        request = pb.GetTaskRequest(id=self._mirror.task_id, history_length=0)
        yield pb.StreamResponse(task=await self._client.get_task(request))

    async def _follow(self) -> None:
        """Wait for the task to come to rest, through broken streams and restarts."""
        mirror, failures, polls = self._mirror, 0, 0
        while not mirror.at_rest:
            try:
                await self._read(self._get())
            except TurnError as error:
                if not error.retryable or failures == len(RETRY_DELAYS):
                    raise
                await asyncio.sleep(RETRY_DELAYS[failures])
                failures += 1
                continue
            failures = 0
            if self._streams and not mirror.at_rest:
                with suppress(ModelError, RateLimited):  # The next look tells if it matters.
                    request = pb.SubscribeToTaskRequest(id=mirror.task_id)
                    await self._read(self._client.subscribe(request))
            if not mirror.at_rest:
                await asyncio.sleep(POLL_DELAYS[min(polls, len(POLL_DELAYS) - 1)])
                polls += 1

    async def _settle(self) -> bool:
        """See the task to its completion. False means that the turn must wait for an answer."""
        mirror, unanswered = self._mirror, 0
        while True:
            await self._follow()
            if (state := mirror.status.state) == pb.TASK_STATE_COMPLETED:
                return True
            if state == pb.TASK_STATE_CANCELED:
                raise TurnCancelled(f"the task was cancelled at {self._name}")
            if state != pb.TASK_STATE_INPUT_REQUIRED:
                verb = "failed" if state == pb.TASK_STATE_FAILED else "rejected the task"
                raise ModelError(f"{self._name} {verb}: {quoted(mirror.remark)}")
            reply = await self._turn.desk.ask(f"message-{self._sent}", mirror.questions())
            if isinstance(reply, Defer):
                self._turn.parked = True
                return False
            unanswered = 0 if isinstance(reply, Answer) else unanswered + 1
            if unanswered > MAX_UNANSWERED:
                raise StepLimit(f"{self._name} keeps asking: pass interactions= to answer it")
            mirror.answered = mirror.status
            texts = reply.each if isinstance(reply, Answer) else [NO_ANSWER.reason]
            await self._send([r.Part(text) for text in texts])

    async def _say(self) -> None:
        turn, mirror = self._turn, self._mirror
        text = mirror.text
        if rest := text[len(mirror.streamed) :]:
            await turn.emit(TextDelta(rest))
        if others := mirror.others:
            turn.record(r.TaskArtifact(tuple(others)), [artifact_mark(turn.id)])
        await turn.say(Message("assistant", text))

    def _offer(self) -> str | None:
        assert self._turn.expected
        mirror, expected = self._mirror, self._turn.expected
        data = [part.data for part in mirror.others if part.raw is None and part.url is None]
        if not data:
            return expected.offer(mirror.streamed or mirror.remark)
        try:  # A server with an output type of its own sends the value bare.
            expected.value, expected.met = expected.shape.restore(data[0]), True
        except ValueError:
            return expected.offer(to_json(data[0]))
        return None
