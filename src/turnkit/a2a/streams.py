"""A task's updates as they happen. Each follower reads the tape at its own pace."""

from collections.abc import AsyncIterator

from a2a.types import a2a_pb2 as pb

from turnkit.a2a import render
from turnkit.a2a.dispatch import Dispatcher
from turnkit.a2a.register import Task
from turnkit.a2a.status import INPUT_REQUIRED, WORKING, Status
from turnkit.core.events import Retrying, TextDelta, ToolCall, TurnEnded
from turnkit.turn.handle import TurnHandle

Update = pb.TaskStatusUpdateEvent | pb.TaskArtifactUpdateEvent


async def updates(
    dispatcher: Dispatcher, task: Task, status: Status, artifacts: int
) -> AsyncIterator[Update]:
    """What follows a status and so many artifacts, until the task ends or next asks a question.

    The answer streams as one artifact, and each new message of the model's replaces it. So does
    the last chunk, with the whole answer: some clients keep nothing else.
    """
    typed = dispatcher.settings.output is not None
    while not status.final:
        if status.state == WORKING and status.result is None and not typed:
            handle, append = TurnHandle(dispatcher.agent, task.id, task.opened.tape), False
            async for event in handle.events(after=status.entry):
                match event:
                    case TextDelta(text, parent=None):
                        yield render.chunk(task, text, append=append)
                        append = True
                    case ToolCall(parent=None) | Retrying(parent=None):
                        append = False
                    case TurnEnded():
                        break
        earlier, status = status, await dispatcher.change(task, status)
        for answer in render.answer(status, typed):
            yield render.artifact_update(task, answer)
        if status.at_rest:
            published = render.artifacts(await dispatcher.register.contents(task, messages=False))
            for artifact in published[artifacts:]:
                yield render.artifact_update(task, artifact)
            artifacts = len(published)
        if status.at_rest or status.state != earlier.state:
            yield render.status_update(task, status)
        if status.state == INPUT_REQUIRED:
            return
