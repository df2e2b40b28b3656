"""What one program does with its arguments."""

import os
import re
from collections.abc import Iterator

from turnkit.policy.calls import host_of
from turnkit.policy.effects import Access, Command, Effect, Fetch, Words
from turnkit.policy.paths import MAX_PATH, accesses
from turnkit.policy.readonly import reads_of
from turnkit.policy.wrappers import program_of, wraps

HARMLESS_FILES = frozenset({"/dev/null", "/dev/stdout", "/dev/stderr", "/dev/fd/63"})
"""The last one stands for a process substitution."""

_PRINTERS = {"echo", "printf"}
_WRITERS = {"rm", "rmdir", "mv", "cp", "ln", "tee", "touch", "mkdir", "chmod", "truncate", "patch"}


def described(words: Words, assignments: Words, cwd: str | None) -> Command:
    program, wrapping = program_of(words), wraps(words)
    arguments = [word for word in words[1:] if word is not None]
    reads = None if None in words else reads_of(program, arguments, cwd)
    open_ended = wrapping and any(word and os.path.basename(word) == "xargs" for word in words)
    touches: list[Effect] = []
    if reads is None:
        if program not in _PRINTERS:
            touches += _mentioned((*words, None) if open_ended else words, cwd)
        if _WRITERS.intersection(words if wrapping else [program]):
            touches.append(Effect("edit", guessed=True))
    else:
        touches += [r for r in reads if getattr(r, "path", None) not in HARMLESS_FILES]
    return Command(
        "shell",
        words=words,
        assignments=assignments,
        wraps=wrapping,
        open_ended=open_ended,
        read_only=reads is not None and not assignments,
        touches=tuple(touches),
    )


def _mentioned(words: Words, cwd: str | None) -> Iterator[Effect]:
    """A program that is not known may read or change whatever its arguments name."""
    for word in dict.fromkeys(words[1:]):
        if word and re.match(r"https?://", word, re.IGNORECASE):
            yield Fetch("fetch", guessed=True, host=host_of(word))
            continue
        names: set[str | None] = {word}
        if word is not None:
            if len(word) > MAX_PATH or "\n" in word:
                continue
            # A path may trail an option: of=x, --output=x, -ox, @x, HEAD:x.
            names.add(os.path.expanduser(re.sub(r"^([^=:]*[=:]@?|-\w|@)", "", word)))
        for name in names - {""}:
            for access in accesses("read", name, cwd, guessed=True):
                yield access
                yield Access("edit", guessed=True, path=access.path, real=access.real)
