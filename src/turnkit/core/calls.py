"""A tool call in provider-neutral terms."""

from typing import Any, Literal

from turnkit.core.value import Value

MAX_NESTING = 100
"""Lists and objects inside each other, in a call's arguments. Python's recursion is bounded."""
MAX_COMPARED = 1000 * 1000
"""Old lines times new lines that a diff compares, since `difflib` takes up to cubic time."""

TOO_DEEP = f"The arguments are nested more than {MAX_NESTING} deep."

Kind = Literal["read", "search", "edit", "shell", "fetch", "delegate", "other"]
FinalStatus = Literal["completed", "failed", "denied", "interrupted"]

Standing = Literal["judged", "bookkeeping", "trusted", "approval"]
"""How a call fares when no rule names it.

- `judged`: as the mode says for its kind.
- `bookkeeping`: it runs in every mode (to-do lists, tool search, starting a subagent).
- `trusted`: it is a function that the program passed in `tools`, and runs unasked.
- `approval`: it is such a function, and asks.
"""


class Call(Value, frozen=True):
    """What a model wants to do. `input` is the provider's own; the rest is read from it."""

    _sensitive = ("input", "command", "paths", "url", "diff")

    id: str
    name: str
    kind: Kind = "other"
    input: dict[str, Any] = {}  # noqa: RUF012  # msgspec copies an empty default.
    command: str | None = None
    """The shell line, for kind `shell`."""
    cwd: str | None = None
    """Where the command runs or the paths start, if that is not the turn's folder."""
    paths: tuple[str, ...] = ()
    """Every file or folder that is read, searched or edited."""
    url: str | None = None
    diff: str | None = None
    """The edit as a unified diff. The same change to the same file gives the same text."""
    parent: str | None = None
    """The id of the `delegate` call whose subagent makes this call."""
    standing: Standing = "judged"

    def same_effect(self, other: "Call") -> bool:
        """Whether both calls do the same, whatever their ids and descriptions say."""
        if self.kind != other.kind:
            return False
        if self.command is not None:
            return (self.command, self.cwd) == (other.command, other.cwd)
        if self.diff is not None:
            return (self.paths, self.diff, self.cwd) == (other.paths, other.diff, other.cwd)
        return (self.name, self.input) == (other.name, other.input)


def is_too_deep(input: dict[str, Any], limit: int = MAX_NESTING) -> bool:
    level: list[Any] = [input]
    for _ in range(limit):
        values = (v for each in level for v in (each.values() if type(each) is dict else each))
        if not (level := [value for value in values if type(value) in (dict, list)]):
            return False
    return True


def unified_diff(path: str, old: str, new: str) -> str:
    """The `diff` of a call that replaces `old` with `new` in `path`."""
    import difflib

    before, after = old.splitlines(True), new.splitlines(True)
    if len(before) * len(after) <= MAX_COMPARED:
        lines = list(difflib.unified_diff(before, after, path, path))
    else:
        lines = [f"--- {path}\n", f"+++ {path}\n", f"@@ -1,{len(before)} +1,{len(after)} @@\n"]
        lines += [f"-{line}" for line in before] + [f"+{line}" for line in after]
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )
