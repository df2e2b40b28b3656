"""Commands that run other commands."""

import os
import re
from collections.abc import Iterator

from turnkit.policy.effects import Words

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash", "fish"}
_KEYWORDS = {"!", "{", "if", "then", "else", "elif", "do", "while", "until", "coproc"}
_TAKE_SCRIPTS = _SHELLS | {"eval", "su", "watch", "trap", "alias", "ssh", "parallel", "script"}
_TAKE_SCRIPTS |= {"env", "flock", "npx"}
_WRAPPERS = frozenset(
    """sudo doas xargs nohup setsid exec stdbuf ionice chrt taskset chroot unshare nsenter strace
    ltrace busybox timeout nice time command builtin caffeinate noglob uvx bunx""".split()  # noqa: SIM905
).union(_KEYWORDS, _TAKE_SCRIPTS)
_RUNNERS = {"uv", "poetry", "pdm", "pipenv", "pipx", "conda", "npm", "pnpm", "yarn", "bundle"}
_TRANSPARENT = {
    "command": r"(--\0)?",
    "builtin": r"",
    "env": r"(--\0)?",
    "time": r"(-p\0)?",
    "nice": r"(-n\0\d+\0)?",
    "timeout": r"[\d.]+[smh]?\0",
}
"""Wrappers that add no effect of their own, and the arguments with which that holds."""


def program_of(words: Words) -> str:
    """The program's name if it is the system's own. `./ls` is not `ls`."""
    return re.sub(r"^(/usr)?/bin/(?=[^/]+$)", "", words[0] or "")


def looked_through(words: Words) -> Words:
    """The command inside a harmless wrapper, or nothing."""
    if (own := _TRANSPARENT.get(program_of(words))) is None:
        return ()
    found = re.match(own, "".join(f"{word}\0" for word in words[1:3]))
    inner = words[1 + found[0].count("\0") :] if found else ()
    return () if inner and (inner[0] or "").startswith("-") else inner


def script_of(words: Words) -> str | None:
    """The line that `sh -c` or `eval` runs, if that is all it does."""
    program, known = program_of(words), [word for word in words[1:] if word is not None]
    if None in words:
        return None
    if program == "eval" and not (known and known[0].startswith("-")):
        return " ".join(known)
    if program in ("sh", "bash", "dash", "zsh") and len(known) == 2:
        plain = re.fullmatch(r"-[leux]*c", known[0]) and not known[1].startswith(("-", "+"))
        return known[1] if plain else None
    return None


def wraps(words: Words) -> bool:
    """Whether a command may start at any of these words."""
    name = _name(words[0])
    return name in _WRAPPERS or (name in _RUNNERS and ("run" in words or "exec" in words))


def possible_scripts(words: Words) -> Iterator[str]:
    """The arguments of a wrapper that may be shell lines."""
    if wraps(words) and any(_name(word) in _TAKE_SCRIPTS for word in words):
        for word in words[1:]:
            if word and re.search(r"[\s;&|<>$`]", word):
                yield re.sub(r"^(-S|[\w-]+=)", "", word)


def hides_script(words: Words) -> bool:
    """Whether a shell is given its script on stdin or by expansion."""
    if words[0] in ("source", "."):
        return any(word is None or word.startswith("/dev/") for word in words[1:2])
    if not wraps(words):
        return False
    for at, word in enumerate(words):
        if _name(word) in _SHELLS or word == "eval":
            rest = words[at + 1 :]
            script = next((w for w in rest if w is None or not w.startswith("-")), None)
            piped = script is None or script.startswith("/dev/") or "-s" in rest
            return piped and rest != ("--version",)
    return False


def found_commands(words: Words) -> Iterator[Words]:
    """The commands that `find` runs."""
    inner: list[str | None] | None = None
    for word in (*words, ";") if _name(words[0]) == "find" else ():
        if inner is None:
            inner = [] if word in ("-exec", "-execdir", "-ok", "-okdir") else None
        elif word == ";" or (word == "+" and inner[-1:] == [None]):
            yield tuple(inner)
            inner = None
        else:
            inner.append(None if word == "{}" else word)


def _name(word: str | None) -> str:
    return os.path.basename(word or "").lower()
