"""A remote task as its updates tell it, and the text in them that is new. No I/O."""

import msgspec
from a2a.types import a2a_pb2 as pb

from turnkit.a2a.parts import as_text, read_part
from turnkit.core.errors import ProtocolError
from turnkit.core.interactions import Question
from turnkit.core.schema import codec
from turnkit.tape.records import Part

FINAL = (
    pb.TASK_STATE_COMPLETED,
    pb.TASK_STATE_FAILED,
    pb.TASK_STATE_CANCELED,
    pb.TASK_STATE_REJECTED,
)
_ASKS = pb.TASK_STATE_INPUT_REQUIRED


class _Plain(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    pass


class _Text(_Plain):
    text: str


class _Artifact(_Plain):
    parts: tuple[_Text]
    artifact_id: str = ""
    name: str = ""


class Chunk(_Plain):
    """An artifact update with one text and nothing else, as most of a stream's updates are."""

    artifact: _Artifact
    task_id: str = ""
    context_id: str = ""
    append: bool = False
    last_chunk: bool = False


Update = pb.StreamResponse | Chunk


class Mirror:
    def __init__(self, task_id: str = "", context_id: str = "") -> None:
        self.task_id, self.context_id = task_id, context_id
        self.status = pb.TaskStatus()
        self.answered: pb.TaskStatus | None = None
        """The question that has had its reply. A server may show it for a while yet."""
        self.artifacts: dict[str, tuple[str, list[Part]]] = {}
        """The name and parts of each, by id."""
        self._shown: dict[str, list[str]] = {}
        """The text of each artifact that has been given out."""
        self._replayed: dict[str, str] = {}
        """For an artifact that has begun again: how far it has repeated what was given out."""

    @property
    def at_rest(self) -> bool:
        state = self.status.state
        return state in FINAL or (state == _ASKS and self.status != self.answered)

    def apply(self, update: Update) -> str:
        """Gives the text to show for it."""
        if isinstance(update, Chunk):
            self._identify(update.task_id, update.context_id)
            piece = update.artifact
            parts = [Part(piece.parts[0].text)]
            return self._add(piece.artifact_id, piece.name, parts, update.append)
        match update.WhichOneof("payload"):
            case "message":
                self.context_id = update.message.context_id or self.context_id
                self.status = pb.TaskStatus(state=pb.TASK_STATE_COMPLETED)
                return self._take(pb.Artifact(parts=update.message.parts), append=False)
            case "task":
                self._identify(update.task.id, update.task.context_id)
                self.status = update.task.status
                if self.status.state in FINAL and update.task.artifacts:
                    self.artifacts.clear()
                return "".join(self._take(each, append=False) for each in update.task.artifacts)
            case "status_update":
                self._identify(update.status_update.task_id, update.status_update.context_id)
                self.status, self.answered = update.status_update.status, None
            case "artifact_update":
                change = update.artifact_update
                self._identify(change.task_id, change.context_id)
                return self._take(change.artifact, change.append)
        return ""

    def _identify(self, task_id: str, context_id: str) -> None:
        if not task_id or self.task_id not in ("", task_id):
            raise ProtocolError("the remote agent sent an update for another task")
        self.task_id, self.context_id = task_id, context_id or self.context_id

    def _take(self, artifact: pb.Artifact, append: bool) -> str:
        return self._add(artifact.artifact_id, artifact.name, _parts(artifact), append)

    def _add(self, id: str, name: str, parts: list[Part], append: bool) -> str:
        if append and id in self.artifacts:
            self.artifacts[id][1].extend(parts)
        else:
            self.artifacts[id], self._replayed[id] = (name, parts), ""
        text = "".join(part.text or "" for part in parts)
        gap = "\n\n" if self._shown and id not in self._shown else ""
        if id in self._replayed:  # A stream that is opened again sends the same text again.
            text, before = self._replayed.pop(id) + text, "".join(self._shown.get(id, ()))
            if before.startswith(text):
                self._replayed[id] = text
                return ""
            if text.startswith(before):
                text = text[len(before) :]
            else:
                self._shown[id], gap = [], "\n\n"
        if text:
            self._shown.setdefault(id, []).append(text)
        return text and gap + text

    @property
    def remark(self) -> str:
        """The text of the status."""
        return "\n".join(part.text for part in _parts(self.status.message) if part.text)

    @property
    def streamed(self) -> str:
        texts = ("".join(p.text or "" for p in parts) for _, parts in self.artifacts.values())
        return "\n\n".join(filter(None, texts))

    @property
    def others(self) -> list[Part]:
        """The files and data among the artifacts or, if there are none, in the status."""
        found = [part for _, parts in self.artifacts.values() for part in parts]
        return [part for part in found or _parts(self.status.message) if part.text is None]

    @property
    def text(self) -> str:
        """The answer. Some agents give theirs in the final status, and in no artifact."""
        return "\n\n".join(filter(None, (self.streamed or self.remark, *map(as_text, self.others))))

    def questions(self) -> tuple[Question, ...]:
        for part in _parts(self.status.message):
            if isinstance(part.data, dict) and (asked := part.data.get("questions")):
                try:
                    found: tuple[Question, ...] = codec(tuple[Question, ...]).convert(asked)
                except ValueError:  # Another server's own form.
                    continue
                return found
        return (Question(self.remark or "The remote agent needs more input."),)


def _parts(holder: pb.Artifact | pb.Message) -> list[Part]:
    return list(filter(None, map(read_part, holder.parts)))
