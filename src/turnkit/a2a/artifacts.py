"""How a tool or a hook hands files and data to the caller of its task."""

from typing import Any

import msgspec

from turnkit.a2a.register import artifact_mark
from turnkit.core.errors import UsageError
from turnkit.core.messages import MAX_PROMPT_BYTES, File, Image
from turnkit.core.value import encode
from turnkit.tape.records import Part, TaskArtifact
from turnkit.turn.context import Context

__all__ = ["Part", "publish"]


async def publish(
    ctx: Context[Any], *content: object, name: str = "", direct: bool = False
) -> None:
    """Add an artifact to the task: of strings, `tk.File`, `tk.Image`, `Part`, or values as data.

    With `direct`, a caller who waits for the end gets these parts as a message, not as a task.
    """
    if not content:
        raise UsageError("an artifact needs at least one part")
    artifact = TaskArtifact(tuple(map(part_of, content)), name, direct)
    if len(encode(artifact)) > MAX_PROMPT_BYTES:
        raise UsageError(f"an artifact has at most {MAX_PROMPT_BYTES:,} bytes as JSON")
    turn = ctx.turn
    while turn.parent:
        turn = turn.parent
    turn.record(artifact, [artifact_mark(turn.id)])
    await turn.commit()


def part_of(content: object) -> Part:
    match content:
        case Part():
            return content
        case str():
            return Part(content)
        case File():
            return Part(raw=content.data, filename=content.name, media_type=content.media_type)
        case Image():
            return Part(raw=content.data, media_type=content.media_type)
    return Part(data=msgspec.json.decode(encode(content)), media_type="application/json")
