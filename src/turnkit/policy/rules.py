"""One rule: its syntax, what it allows (narrowly) and what it catches (widely)."""

import os
import re
import shlex
import unicodedata
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, get_args

from turnkit.core.calls import Kind
from turnkit.core.errors import UsageError
from turnkit.policy.effects import Access, Command, Effect, Fetch, Unclear, Unknown, Words
from turnkit.policy.paths import below

if TYPE_CHECKING:
    from wcmatch.glob import WcMatcher

MAX_ALTERNATIVES = 100
"""The most choices that the braces of a path pattern may give."""
MAX_COMPILED = 1024
"""How many compiled path patterns are kept."""

Catch = Literal["no", "maybe", "yes"]

_KINDS = (*get_args(Kind), "tool")
_HABITS = {
    "bash": "shell",
    "write": "edit",
    "multiedit": "edit",
    "grep": "search",
    "glob": "search",
    "webfetch": "fetch",
    "task": "delegate",
    "agent": "delegate",
}
_SHORT_OPTIONS = re.compile(r"-[A-Za-z]+")
_PASTED = re.compile(r"[^\S\0-\x7f]|[\u200b\ufeff]|(?<!\S)[\u2010-\u2014\u2212\u2018\u201c]")
"""What web pages and word processors make of a space, an option's dash or an opening quote."""


class Rule:
    __slots__ = ("_words", "kind", "pattern", "text")

    def __init__(self, text: object) -> None:
        if not isinstance(text, str):
            raise UsageError(f'rule {text!r} is not a string: write one such as "edit(src/**)"')
        self.text = text
        name, bracket, rest = text.strip().partition("(")
        name = name.strip()
        if bracket and not rest.endswith(")"):
            raise self._malformed('end it with ")", and give each rule as an item of its own')
        self.pattern = rest[:-1].strip()
        self.kind = _HABITS.get(name.lower(), name.lower())
        if self.kind not in _KINDS:
            raise self._malformed(
                f"start it with one of {', '.join(_KINDS)}, "
                'as in "shell(git push *)" or "tool(refund)"'
            )
        if self.kind == "tool" and not re.fullmatch(r"[^\s,()]+", self.pattern):
            raise self._malformed('name one tool, as in "tool(refund)"')
        if bracket and (not self.pattern or self.kind in ("delegate", "other")):
            raise self._malformed(f'write "{self.kind}" for every such call, or "tool(NAME)"')
        if re.search(r"\)\s*,?\s*\w+\(", self.pattern) and not re.search("['\"]", self.pattern):
            raise self._malformed("give each rule as an item of its own")
        meant = self._meant()
        if (name, self.pattern) != (self.kind, meant):
            raise self._malformed(f'write "{self.kind}{f"({meant})" if bracket else ""}"')
        if self.kind == "fetch" and not re.fullmatch(r"[\w.*-]*|[\da-f:]+", self.pattern, re.A):
            raise self._malformed('give one host name in ASCII, as in "fetch(*.python.org)"')
        if re.search(r"[\0\ud800-\udfff]", self.pattern):
            raise self._malformed("remove the characters that no path can hold")
        if self.kind in ("read", "search", "edit"):
            self._check_glob()
        self._words = self._split() if self.kind == "shell" else []

    def _malformed(self, fix: str) -> UsageError:
        return UsageError(f"rule {self.text!r} is malformed: {fix}")

    def _check_glob(self) -> None:
        if self.pattern.startswith("!"):
            raise self._malformed("a pattern cannot be negated, so use a deny rule")
        if "{" in self.pattern:
            from turnkit.policy.words import braces

            try:
                braces(self.pattern, MAX_ALTERNATIVES)
            except Unclear:
                raise self._malformed(f"keep its braces to {MAX_ALTERNATIVES} choices") from None

    def _meant(self) -> str:
        """The pattern, cured of other tools' spellings that would silently match nothing."""
        if self.kind == "shell":
            return re.sub(r"\s*:\*$", " *", self.pattern)
        if self.kind == "fetch" and self.pattern.count(":") <= 2 and "::" not in self.pattern:
            return re.sub(r"^(domain:|\w+://)|(:\d+)?(/.*)?$", "", self.pattern)
        return self.pattern

    def _split(self) -> list[str]:
        try:
            words = shlex.split(self.pattern)
        except ValueError:
            raise self._malformed("close its quotes") from None
        unquoted = re.sub(r"""'[^']*'|"[^"]*"|\\.""", "_", self.pattern)
        if pasted := _PASTED.search(unquoted):  # A deny rule would silently catch nothing.
            name = unicodedata.name(pasted[0], "space").lower()
            raise self._malformed(f"retype the {name} in it, or put it in quotes")
        if re.search(r"[;&|<>\n]", unquoted):
            raise self._malformed("give each command a rule, and each redirect an edit rule")
        return [os.path.expanduser(word) for word in words]

    def allows(self, effect: Effect, tool: str, root: str) -> bool:
        if self.kind == "tool":
            return _fits(tool, self.pattern)
        if not self._covers(effect):
            return False
        match effect:
            case _ if not self.pattern:
                return True
            case Access(real=str(real)):
                return _path_fits(real, self.pattern, root, wide=False)
            case Fetch(host=str(host)):
                return _fits(host, self.pattern.lower())
            case Command():
                return self._allows_words(effect.assignments + effect.words)
        return False

    def catches(self, effect: Effect, tool: str, root: str) -> Catch:
        if self.kind == "tool":
            return "yes" if _fits(tool.lower(), self.pattern.lower()) else "no"
        if not self._covers(effect):
            anything = isinstance(effect, Unknown) and effect.kind == "shell"
            return "maybe" if anything and self.kind not in ("delegate", "other") else "no"
        match effect:
            case _ if not self.pattern:
                return "no" if effect.guessed and isinstance(effect, Access) else "yes"
            case Access(path=str(path), real=str(real)):
                caught = any(_path_fits(p, self.pattern, root, wide=True) for p in {path, real})
            case Fetch(host=str(host)):
                pattern = self.pattern.lower().rstrip(".").removeprefix("*.")
                caught = _fits(host, pattern) or _fits(host, f"*.{pattern}")
            case Command():
                return self._catches_command(effect)
            case _:
                return "maybe"
        return "yes" if caught else "no"

    def _covers(self, effect: Effect) -> bool:
        return self.kind == effect.kind or (self.kind, effect.kind) == ("read", "search")

    def _allows_words(self, words: Words) -> bool:
        wanted = self._words
        if wanted[-1] == "*":
            wanted, words = wanted[:-1], words[: len(wanted) - 1]
        return len(words) == len(wanted) and all(
            word == pattern or (word is not None and ".." not in word and _fits(word, pattern))
            for word, pattern in zip(words, wanted, strict=True)
        )

    def _catches_command(self, command: Command) -> Catch:
        """The program is the rule's, and the rule's other words are there in any order."""
        program, *wanted = self._words
        words = command.words
        if "=" in program:
            starts = words = command.assignments + words
        else:
            program = os.path.basename(program).lower()
            heads = words if command.wraps else words[:1]
            starts = tuple(word and os.path.basename(word).lower() for word in heads)
        for at, start in enumerate(starts):
            if start is not None and _fits(start, program):
                given = [word for word in words[at + 1 :] if word is not None]
                if all(_among(given, pattern) for pattern in wanted if pattern != "*"):
                    return "yes"
                return "maybe" if None in words or command.open_ended else "no"
        return "maybe" if None in starts else "no"


def _fits(text: str, pattern: str) -> bool:
    """Match with `*` as the only wildcard."""
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))


def _among(words: list[str], pattern: str) -> bool:
    if _SHORT_OPTIONS.fullmatch(pattern):  # -rf is also -fr and -r -f.
        letters = "".join(word for word in words if _SHORT_OPTIONS.fullmatch(word))
        if set(pattern) <= set(letters):
            return True
    return any(
        any(_fits(part, pattern) for part in (word, os.path.normpath(word), *word.split("=", 1)))
        or (len(word) > 3 and word.startswith("--") and pattern.startswith(word))  # Abbreviated.
        for word in words
    )


def _path_fits(path: str, pattern: str, root: str, *, wide: bool) -> bool:
    start, matcher = _compiled(pattern, wide)
    folder = os.path.normpath(os.path.join(root, os.path.expanduser(start)))
    folders = {folder}
    # A repository's own symlink must not stretch an allow rule to wherever it points.
    if start and (wide or below(root, folder) is None):
        folders.add(os.path.realpath(folder))
    for folder in folders:
        rest = below(folder.lower(), path.lower()) if wide else below(folder, path)
        if rest is None:
            if wide and not start and pattern.count("/") <= pattern.startswith("**/"):
                rest = path.lstrip("/")  # A bare name is caught outside the workspace too.
            else:
                continue
        if matcher is None or matcher.match(rest):
            return True
    return False


@lru_cache(MAX_COMPILED)
def _compiled(pattern: str, wide: bool) -> tuple[str, "WcMatcher[str] | None"]:
    """A pattern's leading folder, and a matcher for the rest unless all below it matches."""
    from wcmatch import glob

    if wide and "/" not in pattern.rstrip("/") and pattern not in (".", "..", "~", "/", "./", "~/"):
        pattern = f"**/{pattern}"
    parts = pattern.rstrip("/").split("/")
    literal = next((i for i, part in enumerate(parts) if re.search(r"[*?[{\\]", part)), len(parts))
    start = "/".join(parts[:literal]) or ("/" if pattern.startswith("/") else "")
    rest = "/".join(parts[literal:])
    if rest in ("", "**"):
        return start or ".", None
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE
    if wide:
        rest = rest.removesuffix("/**")
        return start, glob.compile([rest, f"{rest}/**"], flags=flags | glob.IGNORECASE)
    return start, glob.compile(rest, flags=flags)
