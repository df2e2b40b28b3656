"""Markdown that arrives in pieces. Each finished block is rendered once."""

import re
from collections.abc import Iterator
from functools import cache

from markdown_it import MarkdownIt
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown
from rich.padding import Padding
from rich.syntax import Syntax
from rich.theme import Theme

from turnkit.app.display.text import safe

MAX_BLOCK = 8_000
"""Characters after which a block is rendered in parts, so that no redraw costs more."""

_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
_THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none"})


class Blocks:
    """Splits a stream of Markdown where what follows cannot change what came before."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._size = 0
        self._partial = ""
        self._fence: re.Match[str] | None = None

    @property
    def unfinished(self) -> str:
        return "".join(self._lines) + self._partial

    def feed(self, delta: str) -> Iterator[str]:
        text, start = self._partial + delta, 0
        while True:
            limit = start + MAX_BLOCK
            end = text.find("\n", start, limit) + 1
            if not end and len(text) >= limit:
                end = text.rfind(" ", start, limit) + 1 or limit
            if not end:
                break
            yield from self._add(text[start:end])
            start = end
        self._partial = text[start:]

    def _add(self, line: str) -> Iterator[str]:
        lines, fence = self._lines, self._fence
        closes = fence and line.strip().startswith(fence[1]) and not line.strip().strip(fence[1])
        if not fence and lines and lines[-1].isspace() and not line[0].isspace():
            yield self._take([])
        elif self._size > MAX_BLOCK and not closes:
            is_table = len(lines) > 2 and {*"|-"} <= set(lines[1]) <= {*"|-: \r\n"}
            opening = [fence.string] if fence else lines[:2] if is_table else []
            yield self._take(opening if sum(map(len, opening)) < MAX_BLOCK // 2 else [])
        self._lines.append(line)
        self._size += len(line)
        self._fence = None if closes else fence or _FENCE.match(line)

    def _take(self, opening: list[str]) -> str:
        block, self._lines, self._size = "".join(self._lines), opening, 0
        return block


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        # The terminal's own colours read well on a light background and on a dark one.
        syntax = Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True)
        yield Padding(syntax, (0, 0, 0, 2))


class _Markdown(Markdown):
    elements = Markdown.elements | {"heading_open": _Heading, "fence": _Code, "code_block": _Code}

    def __init__(self, source: str) -> None:
        self.markup, self.parsed = source, _parser().parse(source)
        self.code_theme = self.inline_code_theme = "ansi_dark"
        self.justify, self.style, self.inline_code_lexer = None, "none", None
        self.hyperlinks = False


@cache
def _parser() -> MarkdownIt:
    """Without HTML, which rich would drop: `List<String>` is text."""
    return MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


def render(source: str, width: int) -> list[str]:
    """Styled lines, with no blank one at either end."""
    console = Console(width=width, theme=_THEME, color_system="standard", force_terminal=True)
    lines = []
    for segments in console.render_lines(_Markdown(safe(source)), pad=False):
        line = ""
        for text, style, _ in segments:
            text = safe(text)  # Again, as an entity such as `&#13;` has been decoded.
            if style and text.strip():
                text = style.render(text, color_system=ColorSystem.STANDARD)
            line += text
        lines.append(line.rstrip())
    text = "\n".join(lines).strip("\n")
    return text.split("\n") if text else []
