"""A reply whose tools have been chosen, ready for any wire."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from turnkit.core.results import Usage
from turnkit.testing.actions import Fail, Hang, Raw, Say, Think


def new_id(prefix: str) -> str:
    """An id that is unique across models and processes, as a resumed tape needs."""
    return prefix + secrets.token_hex(12)


@dataclass(frozen=True)
class Call:
    """A tool call. Text as `arguments` is the input of a free-form tool."""

    name: str
    arguments: dict[str, object] | str
    namespace: str | None = None
    id: str = field(default_factory=lambda: new_id("call_"))


Part = Say | Think | Call


@dataclass(frozen=True)
class Reply:
    """What the model says, and the `fault` that then takes the place of a proper ending."""

    parts: list[Part]
    usage: Usage = field(default_factory=Usage)
    fault: Fail | Hang | Raw | None = None

    @property
    def stop(self) -> Literal["end", "calls", "length", "filter"]:
        for part in self.parts:
            if isinstance(part, Say) and part.stop:
                return part.stop
        return "calls" if any(isinstance(part, Call) for part in self.parts) else "end"

    def breaks_off(self, index: int) -> bool:
        """Whether a part is left unfinished. A fault interrupts text, but a call is complete."""
        last = index == len(self.parts) - 1
        return self.fault is not None and last and isinstance(self.parts[index], Say)


def pieces(say: Say) -> Iterator[str]:
    """The text of each delta."""
    size = say.chunk or len(say.text) or 1
    return (say.text[start : start + size] for start in range(0, len(say.text), size))


def halves(text: str) -> tuple[str, str]:
    """Arguments come in two deltas, so that a client which fails to join them is found out."""
    return text[: len(text) // 2], text[len(text) // 2 :]
