"""The interaction handler that asks the person at the terminal."""

import os
import re
import signal
import sys
import termios
from collections.abc import Callable
from contextlib import suppress

import turnkit as tk
from turnkit.app.display.lines import question_lines, request_lines
from turnkit.app.display.screen import Screen
from turnkit.app.display.text import bold, dim, safe
from turnkit.core.interactions import Question
from turnkit.policy import suggest_rule

_REFUSAL = re.compile(r"no?(?:[\s,:]+(.*))?", re.IGNORECASE | re.DOTALL)


def can_ask() -> bool:
    """Whether stderr is a terminal that this process may read. A background job may not."""
    with suppress(OSError):
        return sys.stderr.isatty() and os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    return sys.stderr.isatty()


def chosen(question: Question, reply: str) -> str:
    """The options that a reply names by number, or else the reply itself."""
    options = {str(number): option for number, option in enumerate(question.options, 1)}
    numbers = reply.replace(",", " ").split() if question.multiple else [reply]
    if reply not in question.options and numbers and all(each in options for each in numbers):
        return ", ".join(options[number] for number in numbers)
    return reply


class Prompts:
    """Asks about one request at a time. A prompt goes away when the turn stops waiting for it."""

    def __init__(self, screen: Screen, cwd: str) -> None:
        self._screen, self._cwd = screen, cwd

    async def approve(self, request: tk.ApprovalRequest) -> tk.Decision:
        rule = suggest_rule(request.call, self._cwd)

        def decision(reply: str) -> tk.Decision | None:
            if reply.lower() in ("y", "yes"):
                return tk.Allow()
            if rule and reply.lower() in ("a", "always"):
                return tk.Allow(rule=rule)
            if refusal := _REFUSAL.fullmatch(reply):
                return tk.Deny(refusal[1] or "The user refused this call.")
            return None

        choices = [
            f"{bold('y')} allow",
            f"{bold('n')} deny",
            f"{bold('n REASON')} deny and say why",
        ]
        if rule:
            choices.append(f"{bold('a')} always allow {safe(rule)}")
        async with self._screen.taken():
            await self._screen.print(*request_lines(request, self._cwd), dim(" · ").join(choices))
            reply = await _read("Allow? ", lambda reply: decision(reply) is not None)
        return decision(reply) or tk.Deny()

    async def answer(self, request: tk.QuestionRequest) -> tk.Answer | None:
        replies = []
        async with self._screen.taken():
            for question in request.questions:
                numbers = "Numbers" if question.multiple else "A number"
                how = f"{numbers}, or your own words" if question.options else "Your answer"
                await self._screen.print(*question_lines(question), dim(f"{how} · Enter skips"))
                replies.append(chosen(question, await _read("Answer: ")))
        return tk.Answer(replies) if any(replies) else None


async def _read(label: str, is_valid: Callable[[str], bool] = lambda _: True) -> str:
    """A line from the terminal. Ctrl-D gives an empty one."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output.vt100 import Vt100_Output
    from prompt_toolkit.validation import Validator

    keyboard = create_input(sys.stdin if sys.stdin.isatty() else sys.stderr)
    # What was typed before the request was shown must not decide it.
    termios.tcflush(keyboard.fileno(), termios.TCIFLUSH)
    clear_typeahead(keyboard)
    output = Vt100_Output.from_pty(sys.stderr, os.environ.get("TERM"))
    output.enable_cpr = False  # A late report of the cursor's place would be typed at the shell.
    keys = KeyBindings()
    keys.add("c-c")(lambda _: signal.raise_signal(signal.SIGINT))  # Raw mode sends no signal.
    session: PromptSession[str] = PromptSession(
        [("bold", label)],
        validator=Validator.from_callable(
            lambda text: is_valid(text.strip()), "Type one of the choices.", move_cursor_to_end=True
        ),
        validate_while_typing=False,
        key_bindings=keys,
        input=keyboard,
        output=output,
    )
    try:
        return (await session.prompt_async(handle_sigint=False)).strip()
    except EOFError:
        return ""
