"""The messages that a model is shown, derived from a tape.

The tape stores what happened. The view repairs it (every call gets a result, straight after the
message that made it) and shortens it (a huge result is cut, with a way to read on).
"""

from typing import TYPE_CHECKING

from turnkit.core.calls import Call
from turnkit.core.messages import History, Message, ToolUse
from turnkit.core.value import to_json
from turnkit.tape.records import Anchor, Called, Finished, Record, Spent

if TYPE_CHECKING:
    from turnkit.tape import Tapes

MAX_SHOWN_RESULT = 40_000
"""The characters of one tool result that a model is shown at a time."""
MAX_BRIEFING = 200_000
"""The characters of a briefing. Older messages past this are left out, and the briefing says so."""
MAX_BRIEFED_RESULT = 4_000
"""The characters of one tool result, or of one call's arguments, in a briefing."""

CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_ATTACHMENT = 1_500

UNKNOWN_OUTCOME = (
    "This call was started but its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)
NOT_RUN = "This call was not run."


def shorten(text: str, limit: int, advice: str = "") -> str:
    """Keep the start and the end, where commands put what matters."""
    if len(text) <= limit:
        return text
    head, tail = limit * 3 // 4, limit // 4
    return f"{text[:head]}\n[{len(text) - head - tail:,} characters cut{advice}]\n{text[-tail:]}"


def estimate_tokens(message: Message) -> int:
    size = len(message.text)
    for use in message.calls:
        size += len(use.arguments)
    return size // CHARACTERS_PER_TOKEN + len(message.attachments) * _TOKENS_PER_ATTACHMENT + 4


class View:
    """Folds records into a `History`, one at a time."""

    def __init__(self) -> None:
        self.history = History()
        self.open: dict[str, ToolUse] = {}
        """The calls of the last assistant message that have no result yet."""
        self.has_cut_results = False
        self.tokens = 0
        """The API's count for the last request and its reply, plus a guess at what came since."""
        self.summaries = 0
        """How many messages at the start of `history` stand for what came before an anchor."""
        self._started: dict[str, Call] = {}

    def apply(self, record: Record | None) -> None:
        if isinstance(record, Message):
            if record.parent is None:
                if self.open:
                    self.close_calls()
                self._add(record)
                for use in record.calls:
                    self.open[use.id] = use
        elif isinstance(record, Called):
            if record.call.parent is None:
                self._started[record.call.id] = record.call
        elif isinstance(record, Finished):
            self._add_result(record)
        elif isinstance(record, Spent):
            if record.usage.input_tokens and not record.delegated:
                self.tokens = record.usage.total_tokens
        elif isinstance(record, Anchor):
            summary = f"A summary of the conversation so far:\n\n{record.summary}"
            first = [Message("user", summary)] if record.summary else []
            self.history = History([*first, *record.kept])
            self.open, self.summaries = {}, len(first)
            self.tokens = sum(map(estimate_tokens, self.history))
            results = (message.text for message in record.kept if message.role == "tool")
            self.has_cut_results |= any(len(text) > MAX_SHOWN_RESULT for text in results)

    def _add(self, message: Message) -> None:
        self.history.append(message)
        self.tokens += estimate_tokens(message)

    def close_calls(self) -> None:
        """Answer the calls that the tape leaves without a result."""
        for call_id in self.open:
            text = UNKNOWN_OUTCOME if self._started.pop(call_id, None) else NOT_RUN
            self._add(Message("tool", text, call_id=call_id, is_error=True))
        self.open = {}

    def _add_result(self, result: Finished) -> None:
        call = self._started.pop(result.call_id, result.call)
        if self.open.pop(result.call_id, None) is None:
            if call is None or call.parent is not None:
                return
            # A CLI reports its calls apart from its messages.
            self.close_calls()
            use = ToolUse(call.id, call.name, to_json(call.input))
            self._add(Message("assistant", calls=(use,)))
        text = result.output
        if len(text) > MAX_SHOWN_RESULT:
            self.has_cut_results = True
            offset = MAX_SHOWN_RESULT * 3 // 4
            advice = f"; read on with read_result(call_id={result.call_id!r}, offset={offset})"
            text = shorten(text, MAX_SHOWN_RESULT, advice)
        failed = result.status != "completed"
        self._add(Message("tool", text, result.attachments, (), result.call_id, failed))


async def load_view(tapes: "Tapes", name: str) -> View:
    """The view of a tape as it stands, read from its last anchor."""
    view = View()
    for entry in await tapes.read(name, anchor=True):
        view.apply(entry.record())
    return view


def transcript(messages: list[Message], limit: int = MAX_BRIEFING) -> str:
    """Messages as text, newest kept first. Each is a JSON line, so none can pose as another."""
    lines: list[str] = []
    for message in reversed(messages):
        line = to_json(_briefed(message, limit // 2))
        limit -= len(line)
        if limit < 0 and lines:
            lines.append(f"[{len(messages) - len(lines)} earlier messages are left out]")
            break
        lines.append(line)
    return "\n".join(reversed(lines))


def _briefed(message: Message, limit: int) -> dict[str, object]:
    most = MAX_BRIEFED_RESULT if message.role == "tool" else max(limit, MAX_BRIEFED_RESULT)
    fields = {
        "role": message.role,
        "text": shorten(message.text, most),
        "calls": [
            {"tool": use.name, "arguments": shorten(use.arguments, MAX_BRIEFED_RESULT)}
            for use in message.calls
        ],
        "failed": message.is_error,
        "attachments": len(message.attachments),
    }
    return {name: value for name, value in fields.items() if value}
