"""The plugin that lets any agent search its history, and restart its context from a summary."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta

from turnkit.core.errors import UsageError
from turnkit.core.events import ToolCall
from turnkit.core.messages import Message
from turnkit.core.value import to_json
from turnkit.tape import records as r
from turnkit.tape.store import Found
from turnkit.turn.context import Context
from turnkit.turn.hooks import Hooks
from turnkit.turn.tools import BookkeepingTool, Tool, ToolError

Scope = Literal["tape", "caller", "all"]

MAX_CANDIDATES = 500
"""The newest matches that one search looks through for those that it may show."""

MAX_FOUND = 25
"""The most entries that one search returns."""

EXCERPT = 1_000
"""The characters that are shown of an entry."""

MAX_SUMMARY = 40_000
"""The characters of a hand-off's summary."""

_HEADING = "[Found on the tape, newest first.]"
_HANDED_OFF = "You have handed off, and the summary is what you kept. Go on from where it ends."


class TapeTools(Hooks):
    """Gives `search_tape` and `handoff`.

    `scope` is what a search covers: the turn's tape, also its caller's other tapes, or the store.
    """

    def __init__(self, *, scope: Scope = "tape") -> None:
        if scope not in get_args(Scope):
            raise UsageError(f"scope is one of {', '.join(get_args(Scope))}, not {scope!r}")
        self._scope = scope

    def tools(self) -> list[Tool]:
        return [BookkeepingTool(each, idempotent=True) for each in (self.search_tape, handoff)]

    async def search_tape(
        self,
        ctx: Context[Any],
        query: Annotated[str, "Whole words, all of which must occur."],
        limit: Annotated[int, Meta(ge=1, le=MAX_FOUND)] = 10,
    ) -> str:
        """Search earlier messages, tool calls and results, also those no longer in your context."""
        wide = self._scope == "all" or (self._scope == "caller" and ctx.caller is not None)
        tape, lines = None if wide else ctx.tape, []
        for found in await ctx.turn.tapes.search(query, tape=tape, limit=MAX_CANDIDATES):
            if (said := _said(found.entry.record())) and await self._may_show(ctx, found):
                kind, text = said
                date = found.entry.date.isoformat(timespec="seconds")
                where = {"tape": found.tape} if wide else {}
                lines.append(to_json(where | {"date": date, kind: _excerpt(text, query)}))
                if len(lines) == limit:
                    break
        return "\n".join((_HEADING, *(lines or ["Nothing."])))

    async def _may_show(self, ctx: Context[Any], found: Found) -> bool:
        turn_id, own = found.entry.turn_id, found.tape == ctx.tape
        if self._scope == "all":
            return True
        first = await ctx.turn.tapes.marked(r.TURN + turn_id) if turn_id else None
        if first is None:
            return own
        # An imported tape may repeat the id of another's turn.
        caller = first.entry.payload.get("settings", {}).get("caller")
        return caller == ctx.caller and (own or first.tape == found.tape)

    async def after_call(self, ctx: Context[Any], call: ToolCall) -> None:
        """Hand off once the step's last call has ended: an anchor before that would orphan it."""
        turn = ctx.turn
        ledger, view = turn.ledger, turn.ledger.view
        if ledger.ended or call.parent or (view and view.open):
            return
        ids = _last_step(view.history) if view else [call.id]
        summaries = [
            done.call.input["summary"]
            for done in filter(None, map(ledger.done.get, ids))
            if done.status == "completed" and done.call and done.call.name == handoff.__name__
        ]
        if summaries:  # The task itself is never paraphrased.
            kept = (*filter(None, [ledger.prompt]), Message("user", _HANDED_OFF))
            turn.record(r.Anchor("handoff", "\n\n".join(summaries), kept))


async def handoff(
    ctx: Context[Any],
    summary: Annotated[
        str,
        Meta(min_length=1, max_length=MAX_SUMMARY),
        "All you need to go on: goals, constraints, what is done, names, paths, what is left.",
    ],
) -> str:
    """Replace your context with a summary, when a phase of long work is over."""
    if ctx.turn.ledger.running[ctx.call_id].call.parent:
        raise ToolError("A subagent cannot hand off.")
    return "The summary is recorded."


def _last_step(history: list[Message]) -> Iterable[str]:
    last = next((message for message in reversed(history) if message.role != "tool"), None)
    return [use.id for use in last.calls] if last else []


def _said(record: r.Record | None) -> tuple[str, str] | None:
    """What kind of text an entry holds, and the text. Searches do not find themselves."""
    match record:
        case Message():
            return record.role, record.text
        case r.Called(call=call) if call.name not in ("search_tape", handoff.__name__):
            return "call", f"{call.name}({to_json(call.input)})"
        case r.Finished() if not record.output.startswith(_HEADING):
            return "result", record.output
        case r.Anchor():
            return "summary", record.summary
    return None


def _excerpt(text: str, query: str) -> str:
    longest = max(re.findall(r"\w+", query), key=len, default="")
    hit = re.search(re.escape(longest), text, re.IGNORECASE)
    start = max(0, min((hit.start() if hit else 0) - EXCERPT // 3, len(text) - EXCERPT))
    end = start + EXCERPT
    return f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"
