"""What a caller is shown of a task. Nothing here can see a tool's input or output."""

from collections.abc import Iterable, Iterator

from a2a.types import a2a_pb2 as pb

from turnkit.a2a.parts import write_parts
from turnkit.a2a.register import Contents, Task
from turnkit.a2a.status import COMPLETED, Status
from turnkit.core.interactions import ApprovalRequest, QuestionRequest
from turnkit.tape.records import Part, TaskClosed

ANSWER = "answer"
"""The id of the artifact that holds the turn's last message, or its typed output."""

_STATES = {name.removeprefix("TASK_STATE_"): getattr(pb, name) for name, _ in pb.TaskState.items()}


def task(
    task: Task,
    status: Status,
    contents: Contents,
    typed: bool,
    history_length: int | None,
    with_artifacts: bool = True,
) -> pb.Task:
    shown = pb.Task(id=task.id, context_id=task.opened.context_id, status=_status(task, status))
    if with_artifacts:
        shown.artifacts.extend([*answer(status, typed), *artifacts(contents)])
    if history_length != 0:
        shown.history.extend(list(_history(task, contents))[-(history_length or 0) :])
    return shown


def completed(shown: pb.Task, closed: TaskClosed) -> None:
    """Fill in a completed task without its contents, for which its closing says enough."""
    shown.id, shown.context_id = closed.id, closed.context_id
    _stamp(shown.status, closed.state, closed.micros)


def answer(status: Status, typed: bool) -> list[pb.Artifact]:
    if status.state != COMPLETED or not (result := status.result) or not (typed or result.text):
        return []
    part = Part(data=result.output, media_type="application/json") if typed else Part(result.text)
    return [pb.Artifact(artifact_id=ANSWER, name=ANSWER, parts=write_parts([part]))]


def artifacts(contents: Contents) -> list[pb.Artifact]:
    return [
        pb.Artifact(artifact_id=f"artifact-{number}", name=each.name, parts=write_parts(each.parts))
        for number, each in enumerate(contents.artifacts, 1)
    ]


def status_update(task: Task, status: Status) -> pb.TaskStatusUpdateEvent:
    return pb.TaskStatusUpdateEvent(
        task_id=task.id, context_id=task.opened.context_id, status=_status(task, status)
    )


def artifact_update(task: Task, artifact: pb.Artifact) -> pb.TaskArtifactUpdateEvent:
    return pb.TaskArtifactUpdateEvent(
        task_id=task.id, context_id=task.opened.context_id, artifact=artifact, last_chunk=True
    )


def chunk(task: Task, text: str, *, append: bool) -> pb.TaskArtifactUpdateEvent:
    update = pb.TaskArtifactUpdateEvent(
        task_id=task.id, context_id=task.opened.context_id, append=append
    )
    artifact = update.artifact
    artifact.artifact_id = artifact.name = ANSWER
    artifact.parts.add(text=text)
    return update


def message(task: Task, id: str, parts: Iterable[Part], role: str = "ROLE_AGENT") -> pb.Message:
    return pb.Message(
        message_id=id,
        task_id=task.id,
        context_id=task.opened.context_id,
        role=role,
        parts=write_parts(parts),
    )


def question_text(request: QuestionRequest) -> str:
    return "\n".join(
        f"{each.text} ({' / '.join(each.options)})" if each.options else each.text
        for each in request.questions
    )


def _status(task: Task, status: Status) -> pb.TaskStatus:
    _stamp(shown := pb.TaskStatus(), status.state, status.micros)
    if parts := _explanation(status):
        id = status.requests[0].id if status.requests else f"{task.id}-status"
        shown.message.CopyFrom(message(task, id, parts))
    return shown


def _stamp(shown: pb.TaskStatus, state: str, micros: int) -> None:
    shown.state, time = _STATES[state], shown.timestamp
    time.seconds, time.nanos = divmod(micros * 1000, 1_000_000_000)


def _explanation(status: Status) -> list[Part]:
    match status.requests:
        case []:
            return [Part(status.reason)] if status.reason else []
        case [QuestionRequest() as request]:
            return [Part(question_text(request)), Part(data={"questions": request.questions})]
    tools = {each.id: each.tool_name for each in status.requests if type(each) is ApprovalRequest}
    text = f"Waiting for an approver to decide on a call of {', '.join(tools.values())}."
    approvals = [{"id": id, "tool": tool} for id, tool in tools.items()]
    return [Part(text), Part(data={"approvals": approvals})]


def _history(task: Task, contents: Contents) -> Iterator[pb.Message]:
    for each in contents.messages:
        if each.request_id:
            yield message(task, each.request_id, [Part(each.question)])
        yield message(task, each.message_id, each.parts, "ROLE_USER")
