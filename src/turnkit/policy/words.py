"""A shell word's quoting, and its brace, tilde and glob expansion."""

import os
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from turnkit.policy.effects import Unclear
from turnkit.policy.paths import MAX_ENTRIES, MAX_PATH, listing

MAX_WORDS = 5000
"""The most words in one shell line, after expansion."""
MAX_BRACES = 16
"""The most opening braces in one word."""

_VARIABLE = r"\$(?:[\w@*#?$!-]|\{[^{}`'\"\\()\[@!]*\})"
_PIECE = re.compile(
    rf"""(?P<continuation>\\\n)
       | \\(?P<escaped>.)
       | '(?P<single>[^']*)'
       | \$'(?P<ansi>(?:[^'\\]|\\.)*+)'
       | \$?"(?P<double>(?:[^"\\`$]|\\.|{_VARIABLE}|\$(?![({{\[\\]))*+)"
       | (?P<variable>{_VARIABLE})
       | (?P<plain>[^ \t\n|&;<>()'"\\`$]+|\$(?![({{\[\\'"]))""",
    re.VERBOSE | re.DOTALL,
)
_NAMED = re.compile(r"(?<!\$)\$(?:(\w++)(?!\[|:[\w&])|\{(\w+)\})")  # zsh reads on at [ and :.
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_SPECIAL = re.compile(r"[\\*?[\]{},~=]")
_PORTABLE_ANSI = re.compile(r"(?:[ -\[\]-~]|\\[ntr\\'\"]|\\x[2-7][\da-fA-F]|\\1[0-7]{2})*")


def unquoted(raw: str) -> str | None:
    """The word with backslashes for quotes, or None if its value comes from the running shell."""
    pieces, at, known = [], 0, True
    while at < len(raw):
        if not (piece := _PIECE.match(raw, at)) or not (kind := piece.lastgroup):
            raise Unclear("it uses quoting or expansion that is not supported")
        at, text = piece.end(), piece[kind]
        if kind == "variable" or (kind == "ansi" and not _PORTABLE_ANSI.fullmatch(text)):
            known = False
        elif kind == "ansi":
            text = text.encode().decode("unicode_escape")
        elif kind == "double":
            known = known and not re.search(_VARIABLE, _ESCAPE.sub(" ", text))
            text = re.sub(r'\\([$`"\\])|\\\n', lambda found: found[1] or "", text)
        if kind != "continuation":
            pieces.append(text if kind == "plain" else _SPECIAL.sub(r"\\\g<0>", text))
    word = "".join(pieces)
    # `{name}>file` assigns to a variable, and zsh turns `=name` into a program's path.
    return word if known and not re.fullmatch(r"\{\w+\}|=\w.*", word) else None


def substituted(raw: str, variables: Mapping[str, str | None]) -> str:
    """The word with known variables filled in, where no quote or brace can change their meaning."""
    if re.search(r"['\\]|(?<!\$)\{", raw):
        return raw
    return _NAMED.sub(lambda found: variables.get(found[1] or found[2]) or found[0], raw)


def literal(word: str) -> str:
    return _ESCAPE.sub(r"\1", word)


def braces(word: str, limit: int = MAX_WORDS) -> list[str]:
    bare = _ESCAPE.sub("", word)
    if "{" not in bare or not ("," in bare or ".." in bare):
        return [word]
    import bracex

    if bare.count("{") <= MAX_BRACES and len(word) <= MAX_PATH:
        try:
            return [w for w in bracex.expand(word, keep_escapes=True, limit=limit) if w]
        except bracex.ExpansionLimitException:
            pass
    raise Unclear("its braces expand to too many words")


class Expander:
    """Expands the words of one line, within one budget."""

    def __init__(self) -> None:
        self._words = self._entries = 0

    def expand(self, word: str | None, cwd: str | None) -> list[str | None]:
        """The arguments that an `unquoted` word becomes."""
        found: list[str | None] = []
        for each in [None] if word is None else braces(word):
            found += [None] if each is None else self._paths(each, cwd)
        self._words += len(found)
        if self._words > MAX_WORDS:
            raise Unclear(f"it has more than {MAX_WORDS} words")
        return found

    def _paths(self, word: str, cwd: str | None) -> list[str] | list[None]:
        if word == "~" or word.startswith("~/"):
            word = _SPECIAL.sub(r"\\\g<0>", os.path.expanduser("~")) + word[1:]
        elif word.startswith("~"):
            return [None]
        if not _is_glob(word):
            return [literal(word)]
        # Shells differ over `**`, and from fnmatch over these bracket expressions.
        if cwd is None or re.search(r"\*\*|\[\^|\[[^\]]*[\[\\]", word.replace("\\[", "")):
            return [None]
        paths = [""]
        for part in word.split("/"):
            if _is_glob(part):
                paths = [f"{p}{name}/" for p in paths for name in self._names(cwd, p, part)]
            else:
                paths = [f"{path}{literal(part)}/" for path in paths]
        found = [path[:-1] for path in paths if os.path.lexists(os.path.join(cwd, path[:-1]))]
        return sorted(found) or [literal(word)]

    def _names(self, cwd: str, folder: str, part: str) -> list[str]:
        pattern = _ESCAPE.sub(lambda m: f"[{m[1]}]" if m[1] in "*?[" else m[1], part)
        names = [".."]  # Older shells let `.*` match it.
        for entry in listing(os.path.join(cwd, folder)):
            self._entries += 1
            if self._entries > MAX_ENTRIES:
                raise Unclear(f"its globs look at more than {MAX_ENTRIES} files")
            names.append(entry.name)
        hidden = pattern.startswith(".")
        return [n for n in names if n.startswith(".") == hidden and fnmatchcase(n, pattern)]


def _is_glob(word: str) -> bool:
    bare = _ESCAPE.sub("_", word)
    return "*" in bare or "?" in bare or "]" in bare.partition("[")[2]
