"""Where a person types a prompt: history, several lines, and completion of slash commands."""

import os
import sys
import termios
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.styles import Style

from turnkit.app.display.text import has_colour

MAX_HISTORY = 1_000
"""The earlier prompts that Up and Ctrl-R reach."""
MAX_REMEMBERED = 20_000
"""Characters in a prompt that the history keeps."""

Choices = Callable[[str], Mapping[str, str]]
"""From the words before the cursor's, to what may come next, each with a description."""

_STYLE = Style.from_dict(
    {
        "name": "ansicyan bold",
        "hint": "ansibrightblack",
        "auto-suggestion": "ansibrightblack",
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion.current": "bg:default fg:ansicyan reverse",
        "completion-menu.meta.completion": "bg:default fg:ansibrightblack",
        "completion-menu.meta.completion.current": "bg:default fg:default",
    }
)


class Editor:
    def __init__(self, history: Path, choices: Choices) -> None:
        depth = ColorDepth.DEPTH_4_BIT if has_colour(sys.stderr) else ColorDepth.DEPTH_1_BIT
        self._session: PromptSession[str] = PromptSession(
            multiline=True,
            history=_History(history),
            auto_suggest=AutoSuggestFromHistory(),
            completer=_Commands(choices),
            # Room for the menu is kept whenever this holds.
            complete_while_typing=Condition(lambda: self._session.default_buffer.text[:1] == "/"),
            key_bindings=_keys(),
            prompt_continuation=lambda width, *_: " " * width,
            style=_STYLE,
            color_depth=depth,
        )

    async def read(self, name: str, hint: str) -> str:
        """Raises `EOFError` for Ctrl-D. Ctrl-C on an empty line gives an empty prompt."""
        session = self._session
        return await session.prompt_async(
            [("class:name", f"{name} > ")],
            placeholder=lambda: [
                ("class:hint", "" if session.app.is_done or is_searching() else hint)
            ],
            handle_sigint=False,
        )


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif buffer.text.strip():
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    @keys.add("c-j")
    def break_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-c", filter=~is_searching)
    def clear(event: KeyPressEvent) -> None:
        if event.current_buffer.text:
            event.current_buffer.reset()
        else:
            event.app.exit(result="")

    return keys


class _Commands(Completer):
    def __init__(self, choices: Choices) -> None:
        self._choices = choices

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        if document.text.startswith("/"):
            before, _, typed = document.text_before_cursor.rpartition(" ")
            for word, description in self._choices(before.strip()).items():
                if word.startswith(typed):
                    yield Completion(word, -len(typed), display_meta=description)


class _History(FileHistory):
    """Readable by its user alone, and cut back once it is twice as long as it need be."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)

    def load_history_strings(self) -> Iterable[str]:
        newest_first = list(islice(super().load_history_strings(), 2 * MAX_HISTORY))
        if len(newest_first) == 2 * MAX_HISTORY:
            os.truncate(self.filename, 0)
            for prompt in reversed(newest_first[:MAX_HISTORY]):
                self.store_string(prompt)
        return newest_first[:MAX_HISTORY]

    def store_string(self, string: str) -> None:
        if len(string) <= MAX_REMEMBERED:
            with suppress(OSError):  # A full disk must not cost the prompt itself.
                super().store_string(string)


@contextmanager
def keys_held() -> Iterator[None]:
    """What is typed meanwhile is not echoed into the transcript: it waits for the next prompt."""
    before = termios.tcgetattr(sys.stdin)
    quiet = [*before]
    quiet[3] &= ~(termios.ECHO | termios.ICANON)
    termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal may have hung up.
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
