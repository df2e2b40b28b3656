"""Any history as rounds that every API accepts, each encoded once it can no longer change."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from turnkit.chat.body import COPIED_BYTES, Base64, Body, Piece, pieces
from turnkit.core.messages import Attachment, File, History, Image, Message, ToolUse

NO_OUTPUT = "(no output)"
NO_RESULT = "The call has no result. It may not have run."
GO_ON = "Continue."

_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")
_check_object = msgspec.json.Decoder(dict[str, Any]).decode


class Round(msgspec.Struct, frozen=True):
    """What the assistant said, and all that followed before it spoke again."""

    said: list[Message]
    """Empty only in the first round. Calls have valid ids, names and arguments."""
    results: list[Message]
    """Exactly one for each call, in the calls' order, and never empty."""
    user: Message | None
    """Present whenever there are no results."""


class Ids(set[str]):
    """The call ids in use."""

    def claim(self, wanted: str, valid: bool) -> str:
        """`wanted` if it will do. Otherwise nine letters and digits, which every API takes."""
        while not valid or wanted in self:
            seed = f"{len(self)} {wanted}".encode(errors="replace")
            wanted, valid = hashlib.sha256(seed).hexdigest()[:9], True
        self.add(wanted)
        return wanted


class Transcript:
    """A history as one wire's JSON array. Only the last round may be encoded more than once."""

    def __init__(self, call_id: re.Pattern[str], unsigned: int = 0) -> None:
        self.ids = Ids()
        self._call_id = call_id
        self._unsigned = unsigned
        """How many of the first messages go without their native fields."""
        self._closed: list[Piece] = []
        """The rounds that cannot change: small ones gathered, and large ones as they are."""
        self._start = 0
        """Where the last round starts."""
        self._open: list[ToolUse] = []
        """The last round's calls, made valid."""
        self._last: tuple[int, list[Piece]] | None = None
        """Where the last round ended, and its JSON, if the assistant's next words close it so."""

    def encode(
        self,
        history: History,
        items: Callable[[Round], list[Any]],
        mark: Callable[[list[Any]], None] | None,
    ) -> Body:
        """The array's inside, in pieces. `mark` changes the items of the last round."""
        if self._last:
            (end, last), self._last = self._last, None
            if end < len(history) and history[end].role == "assistant" and _speaks(history[end]):
                self._close(last)
                self._start, self._open = end, []
        said: list[Message] = []
        heard: list[Message] = []
        closed: list[Any] = []
        fresh = history[self._start :]
        for index, message in enumerate(fresh, self._start):
            if message.role != "assistant":
                if message.role == "tool" or message.attachments or message.text.strip():
                    heard.append(message)
            elif _speaks(message):
                if heard or not (said or closed or self._closed):  # A user must speak first.
                    closed += items(self._round(said, heard))
                    self._start, self._open, said, heard = index, [], [], []
                said.append(replace(message, native=None) if index < self._unsigned else message)
        if closed:
            self._close(pieces(closed, fresh))
        final = items(self._round(said, heard))
        if mark:
            mark(final)
        last = pieces(final, fresh)
        self._last = (len(history), last) if heard and not mark else None
        return (*self._closed, *last)

    def _close(self, rounds: list[Piece]) -> None:
        for piece in (*rounds, b","):
            if isinstance(piece, Base64) or len(piece) > COPIED_BYTES:
                self._closed.append(piece)
            elif self._closed and isinstance(gathered := self._closed[-1], bytearray):
                gathered.extend(piece)
                if len(gathered) > COPIED_BYTES:  # So that sending it needs no copy from now on.
                    self._closed[-1] = bytes(gathered)
            else:
                self._closed.append(bytearray(piece))

    def _round(self, said: list[Message], heard: list[Message]) -> Round:
        if len(said) == len(heard) == 1 and not self._open:  # Most rounds need no repair.
            calls, [answer] = said[0].calls, heard
            if not calls and answer.role == "user" and not answer.attachments:
                return Round(said, [], answer)
            if len(calls) == 1 and answer.role == "tool" and answer.call_id == calls[0].id:
                self._open.append(self._valid(calls[0]))
                if self._open[0] == calls[0] and answer.text.strip():
                    return Round(said, heard, None)
        answers: dict[str | None, list[Message]] = {}
        for message in heard:
            if message.role == "tool":
                answers.setdefault(message.call_id, []).append(message)
        results: list[Message] = []
        paired = set()
        for position, message in enumerate(said):
            first = len(results)
            for call in message.calls:
                if len(results) == len(self._open):
                    self._open.append(self._valid(call))
                if waiting := answers.get(call.id):
                    paired.add(id(result := waiting.pop(0)))
                else:
                    result = Message("tool", NO_RESULT, is_error=True)
                text = result.text if result.text.strip() else NO_OUTPUT
                results.append(replace(result, text=text, call_id=self._open[len(results)].id))
            said[position] = replace(message, calls=tuple(self._open[first : len(results)]))
        rest = [message for message in heard if id(message) not in paired]
        return Round(said, results, _merged(rest) if rest or not results else None)

    def _valid(self, call: ToolUse) -> ToolUse:
        arguments = call.arguments
        try:
            _check_object(arguments)
        except (ValueError, RecursionError):
            arguments = "{}"
        call_id = self.ids.claim(call.id, bool(self._call_id.fullmatch(call.id)))
        return ToolUse(call_id, _NOT_IN_NAMES.sub("_", call.name)[:64] or "unnamed", arguments)


def _speaks(message: Message) -> bool:
    return bool(message.calls or message.text.strip())


def _merged(messages: Sequence[Message]) -> Message:
    """One user message, since many chat templates insist that roles alternate."""
    texts = (m.text if m.role == "user" else f"A tool returned:\n{m.text}" for m in messages)
    text = "\n\n".join(text for text in texts if text.strip())
    attachments = tuple(attachment for m in messages for attachment in m.attachments)
    return Message("user", text if text or attachments else GO_ON, attachments)


def contents(message: Message) -> Iterator[str | Attachment]:
    """A message's text, images and files. Text files become text, which every model reads."""
    if message.text:
        yield message.text
    for attachment in message.attachments:
        kind = attachment.media_type.lower()
        if isinstance(attachment, Image) or kind == "application/pdf":
            yield attachment
        elif kind.startswith("image/"):
            yield Image(attachment.data, kind)
        else:
            yield _as_text(attachment)


def _as_text(file: File) -> str:
    # No API takes other binary files, and a refusal would fail every later request of the tape.
    text = file.data.decode("utf-8-sig", "replace")
    if "\0" in text:
        return f"[The file {file.name} ({file.media_type}) is binary, and cannot be shown.]"
    return f'<file name="{file.name}">\n{text}\n</file>'
