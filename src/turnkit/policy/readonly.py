"""The read-only commands. Options are listed by what is safe, so that a new one asks."""

import os
import re
from itertools import takewhile

from turnkit.core.calls import Kind
from turnkit.policy import git
from turnkit.policy.effects import Effect, Words
from turnkit.policy.paths import accesses, sweep_of
from turnkit.policy.words import braces

Options = list[tuple[str, str]]

_MATCHING = """line-number ignore-case fixed-strings word-regexp line-regexp invert-match count
    files-with-matches files-without-match only-matching quiet no-messages with-filename null
    no-filename text version regexp= max-count= context= after-context= before-context="""
_OPTIONS = {
    # Short options as getopt spells them, then long ones, with = where a value follows.
    "cat": ("AbeEnstTuv", "number show-all"),
    "head": ("qvzn:c:0123456789", "lines= bytes= quiet"),
    "tail": ("qvzn:c:0123456789", "lines= bytes= quiet"),
    "wc": ("clLmw", "lines words bytes chars"),
    "nl": ("pb:n:s:v:w:i:", ""),
    "cut": ("szb:c:d:f:", "complement delimiter= fields= characters="),
    "sort": ("bdfghMnrsuVzk:t:", "reverse unique numeric-sort key="),
    "uniq": ("cdiuf:s:w:", "count"),
    "tac": ("", ""),
    "cmp": ("bls", ""),
    "comm": ("123", ""),
    "diff": ("abBiquwyU:", "brief unified color"),
    "file": ("bi", "brief mime mime-type"),
    "sha256sum": ("", ""),
    "sed": ("nErsuze:", "quiet silent regexp-extended expression="),
    "awk": ("F:", ""),
    "ls": ("1aAbBcCdfFghiklmnopqQrRsStuUvxX", "all color group-directories-first recursive"),
    "tree": ("adfFiL:I:P:", "dirsfirst gitignore noreport"),
    "du": ("abchkmsxd:", "max-depth= summarize human-readable"),
    "stat": ("c:", "format="),
    "realpath": ("", ""),
    "readlink": ("efm", ""),
    "grep": (
        "abcEFGhHiIlLnoPqrRsvwxzZe:m:A:B:C:0123456789",
        f"{_MATCHING} extended-regexp perl-regexp recursive color include= exclude= exclude-dir=",
    ),
    "rg": (
        "0.abcFHiIlnNopPqsSuUvwxe:g:t:T:m:r:A:B:C:M:d:j:",
        f"""{_MATCHING} files hidden no-ignore no-ignore-vcs smart-case case-sensitive heading
        no-heading no-line-number column json multiline multiline-dotall pcre2 count-matches stats
        trim vimgrep no-config color= glob= type= type-not= max-depth= max-columns= sort= replace=
        max-filesize=""",
    ),
}
_LISTERS = {"ls", "tree", "du", "stat", "realpath", "readlink"}
_NO_FILES = {"echo", "pwd", "true", "false", ":", "tr", "basename", "dirname", "which", "uname"}
_NO_FILES |= {"whoami", "seq"}
_FIND_ALONE = re.compile(
    r"[()!,]|-(a|and|o|or|not|print0?|ls|prune|quit|empty|depth|xdev|true|false|executable)"
)
_FIND_WITH_VALUE = re.compile(
    r"-(i?(name|path|wholename|regex)|regextype|type|m(ax|in)depth|size|[acm](time|min)|perm|printf)"
)
_COUNTS = {"-c", "-l", "-m", "-w"}
_REGEX = r"(?:[^/\\\n[]|\\.|\[(?!\^\])[^]/\\\n[]+\])*"
_ADDRESS = rf"(?:\d+|\$|/{_REGEX}/)"
_SUBSTITUTION = "|".join(
    rf"s[/]{_REGEX}[/](?:[^/\\\n]|\\.)*[/][gpiI\d]*".replace("/", mark) for mark in "/#|@"
)
_SCRIPTS = {
    "sed": rf"(?:\s*+(?:{_ADDRESS}(?:,(?:{_ADDRESS}|\+\d+))?!?)? *+"
    rf"(?:[pdq=]|{_SUBSTITUTION}) *+(?:[;\n]|\Z))++",
    "awk": rf'(?:/{_REGEX}/)?(?:F?NR|NF|FILENAME|print|"[^"\\\n]*"|[<>=!]=|&&|[ \d$,;{{}}()+-])++',
}


def reads_of(program: str, arguments: list[str], cwd: str | None) -> list[Effect] | None:
    """All that the command reads, or None if it may do more than read."""
    match program, arguments:
        case _ if program in _NO_FILES:
            return []
        case "printf", [text, *_]:  # -v and %n assign to variables.
            assigns = text.startswith("-") or re.search(r"%[^a-zA-Z%]*[hjlLtz]*n", text)
            return None if assigns else []
        case "cd", [path] if path and path[0] not in "-+":
            return _read("read", [path], cwd)
        case "test", ["-e" | "-f" | "-d" | "-s", path]:
            return _read("read", [path], cwd)
        case "command", ["-v", *_]:
            return []
        case "set", _ if re.fullmatch(r"-[eux]+|-[eux]*o pipefail", " ".join(arguments)):
            return []
        case "find", _:
            return _find(arguments, cwd)
        case "git", _:
            return git.reads_of(arguments, cwd)
    if program not in _OPTIONS or not (parsed := _parsed(arguments, *_OPTIONS[program])):
        return None
    options, operands = parsed
    if (
        program not in ("grep", "rg", "ls", "tree")
        and operands != arguments[len(arguments) - len(operands) :]
    ):
        return None  # On BSD, an option after an operand is an operand.
    if program in ("sed", "awk", "grep", "rg") and not _values(options, "files", "version"):
        scripts = _values(options, "e", "regexp", "expression")
        if not scripts:
            scripts, operands = operands[:1], operands[1:]
        if program in _SCRIPTS and not all(re.fullmatch(_SCRIPTS[program], s) for s in scripts):
            return None
    if program in ("grep", "rg"):
        return _search(program, options, operands, cwd)
    if program in _LISTERS:
        return _read("search", operands or ["."], cwd)
    if program == "uniq" and len(operands) > 1:  # The second one is written.
        return None
    if program == "diff" and any(os.path.isdir(os.path.join(cwd or "", p)) for p in operands):
        return None
    return _read("read", operands, cwd)


def only_counts(words: Words) -> bool:
    """Whether a command of `find -exec` tells no more of each file than its size."""
    return words[:1] == ("wc",) and words[-1] in ("{}", None) and set(words[1:-1]) <= _COUNTS


def _read(kind: Kind, paths: list[str], cwd: str | None) -> list[Effect]:
    return [access for path in paths for access in accesses(kind, path, cwd)]


def _parsed(arguments: list[str], short: str, long: str) -> tuple[Options, list[str]] | None:
    """Options and operands. Unlike getopt, it never takes an unlisted option for a listed one."""
    options: Options = []
    operands: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        if argument == "--":
            operands += rest
        elif argument.startswith("--"):
            name, equals, value = argument[2:].partition("=")
            if f"{name}=" in long.split():
                value = value if equals else next(rest, "")
            elif name not in long.split():
                return None
            options.append((name, value))
        elif argument.startswith("-") and argument != "-":
            for at, letter in enumerate(argument[1:], 2):
                if letter == ":" or letter not in short:
                    return None
                if f"{letter}:" in short:
                    options.append((letter, argument[at:] or next(rest, "")))
                    break
                options.append((letter, ""))
        else:
            operands.append(argument)
    return options, operands


def _values(options: Options, *names: str) -> list[str]:
    return [value for name, value in options if name in names]


def _search(program: str, options: Options, paths: list[str], cwd: str | None) -> list[Effect]:
    if program == "grep":
        if not _values(options, "r", "R", "recursive"):
            return _read("search", paths, cwd)
        names = [] if _values(options, "exclude") else _values(options, "include")
        names = names or ["*"]
    elif _values(options, "files"):
        return _read("search", paths or ["."], cwd)
    else:
        # A glob or a type that matches a hidden file makes rg read it.
        globs = [glob.lstrip("=") for glob in _values(options, "g", "glob") if glob[:1] != "!"]
        names = [each.rpartition("/")[2] for glob in globs for each in braces(glob)]
        unhidden = _values(options, ".", "u", "hidden")
        if not names and (unhidden or {"sh", "all"} & set(_values(options, "t", "type"))):
            names = ["*"]
    follows = bool(_values(options, "R"))
    found = [access for path in paths or ["."] for access in accesses("search", path, cwd)]
    return [*found, *(sweep_of(access.real, names, follows) for access in found if access.real)]


def _find(arguments: list[str], cwd: str | None) -> list[Effect] | None:
    count = next(
        (i for i, word in enumerate(arguments) if word.startswith("-") or word in ("(", "!")),
        len(arguments),
    )
    rest = iter(arguments[count:])
    for word in rest:
        if _FIND_WITH_VALUE.fullmatch(word):
            next(rest, "")
        elif word == "-exec":
            if not only_counts(tuple(takewhile(lambda each: each not in ("+", ";"), rest))):
                return None
        elif not _FIND_ALONE.fullmatch(word):
            return None
    return _read("search", arguments[:count] or ["."], cwd)
