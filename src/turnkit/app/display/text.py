"""Text from models and tools, made safe for a terminal, and the command's few styles."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import TextIO

import click

import turnkit as tk

bold = partial(click.style, bold=True)
dim = partial(click.style, dim=True)
red = partial(click.style, fg="red")
green = partial(click.style, fg="green")
yellow = partial(click.style, fg="yellow")
cyan = partial(click.style, fg="cyan")

# Beside the controls: what reorders text or breaks a line, and what cannot be encoded.
_ACTIVE = r"\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE = re.compile(rf"[\x00-\x08\x0b-\x1f{_ACTIVE}]")
_UNSAFE_IN_JSON = re.compile(f"[{_ACTIVE}]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def safe(text: str) -> str:
    """Spell out each character that a terminal would act on, but for newline and tab."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """Safe text without line breaks, cut to `width` characters."""
    line = safe(" ".join(text.split(maxsplit=width or -1)))
    return line if width is None or len(line) <= width else f"{line[: width - 1]}…"


def inert_json(line: str) -> bytes:
    """The same JSON, with escapes for the controls that the format lets through."""
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", line).encode()


def json_line(value: object) -> bytes:
    return inert_json(tk.to_json(value)) + b"\n"


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def has_colour(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def columns() -> int:
    return shutil.get_terminal_size((120, 24)).columns


def echo(*lines: str, err: bool = False) -> None:
    """Print lines whose untrusted parts have been through `safe` or `one_line`."""
    colour = has_colour(sys.stderr if err else sys.stdout)
    click.echo("\n".join(lines), err=err, color=colour)


def echo_json(values: Iterable[object]) -> None:
    for value in values:
        click.echo(json_line(value), nl=False)


def echo_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Aligned columns of plain text. The last is cut to fit the terminal."""
    table = [header, *([*map(one_line, row[:-1]), row[-1]] for row in rows)]
    widths = [max(len(row[i]) for row in table) for i in range(len(header) - 1)]
    room = max(columns() - sum(widths) - 2 * len(widths), 24)
    lines = [
        "  ".join([*map(str.ljust, row, widths), one_line(row[-1], room)]).rstrip() for row in table
    ]
    echo(bold(lines[0]), *lines[1:])


def local_time(date: datetime) -> str:
    return f"{date.astimezone():%Y-%m-%d %H:%M}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def verb(decision: tk.Allow | tk.Deny | tk.Answer) -> str:
    return {tk.Allow: "Allowed", tk.Deny: "Denied", tk.Answer: "Answered"}[type(decision)]
