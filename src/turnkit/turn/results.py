"""The result of a turn that has ended, read back from its tape."""

from typing import Any

from msgspec.structs import replace

from turnkit.core.errors import TurnError, UsageError
from turnkit.core.results import TurnResult
from turnkit.core.schema import ShapeError
from turnkit.tape import Tapes
from turnkit.tape import records as r
from turnkit.turn.output import Expected


async def final_result(tapes: Tapes, id: str) -> TurnResult[Any] | None:
    marked = await tapes.marked(r.ENDED + id)
    record = marked.entry.record() if marked else None
    return record.result if isinstance(record, r.Ended) else None


def outcome(result: TurnResult[Any], expected: Expected | None) -> TurnResult[Any]:
    """A recorded result, returned or raised as `run` did at the time."""
    if result.error:
        raise TurnError.of(result, result.error)
    if not expected or result.status != "completed":
        return result
    try:
        return replace(result, output=expected.shape.restore(result.output))
    except ShapeError as mistake:
        raise UsageError(
            f"the turn on tape {result.tape!r} has ended, and its output is no {expected.name}: "
            f"{mistake}. Pass the type that it ran with, or run it afresh under a new id or name"
        ) from None
