"""What every contender is asked to do, and the checks that it did all of it.

Contenders import this, so it loads nothing that would count against them.
"""

import os
import time
from collections.abc import Iterator

STEPS = 10
"""Model requests in the standard turn: nine that call a tool, and one that answers."""
DELTA = 4
"""Characters in a delta, about one token."""

_PROSE = "The tests pass now, as the parser skips blank lines and keeps its place in the stream. "


def pieces(count: int, size: int = DELTA) -> Iterator[str]:
    """Deltas of prose, with the usual share that end like the start of a key."""
    text = _PROSE * (size // len(_PROSE) + 2)
    for n in range(count):
        start = n * size % len(_PROSE)
        yield text[start : start + size] if n < count - 1 else "." * size


def prose(deltas: int) -> str:
    return "".join(pieces(deltas))


def report(sections: int) -> str:
    """Markdown, about 500 characters a section."""
    return "".join(
        f"## Finding {n}.\n\n{_PROSE}It is in `parse_{n}`, and **must** stay. {_PROSE}\n\n"
        f"- {_PROSE}\n- See *line {n}*.\n\n"
        f"```python\ndef parse_{n}(lines):\n    return [line for line in lines if line]\n```\n\n"
        f"| Case | Lines |\n| --- | --- |\n| Blank | {n} |\n| Other | 12 |\n\n"
        for n in range(sections)
    )


def findings(count: int) -> dict[str, object]:
    each = {"text": prose(20), "labels": ["bug", "parser"]}
    return {"findings": [{"line": n, **each} for n in range(count)]}


def answer(messages: int) -> str:
    """A turn's last reply. It says how much the model was shown, so a cut history is found out."""
    return f"I was shown {messages:07} messages. {prose(12)}"


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: wanted {wanted!r:.200}, found {found!r:.200}")


class Text(list[str]):
    """The deltas that reached a sink."""

    def check(self, wanted: str) -> None:
        expect("the streamed text", "".join(self), wanted)
        expect("deltas", len(self), -(-len(wanted) // DELTA))


class Clock:
    """Seconds that a block took: `cpu` in all threads of this process, and `wall`."""

    def __enter__(self) -> "Clock":
        self.cpu, self.wall = time.process_time(), time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.cpu, self.wall = time.process_time() - self.cpu, time.perf_counter() - self.wall


def memory(field: str = "VmHWM", pid: int | str = "self") -> int:
    """A process's peak resident bytes. `ru_maxrss` would start from its parent's."""
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))


def endpoint(name: str = "OPENAI") -> dict[str, str]:
    return {"base_url": os.environ[f"{name}_BASE_URL"], "api_key": os.environ[f"{name}_API_KEY"]}
