"""When git only reads. A repository's own config can make even `git status` run a program."""

import os
import re
from pathlib import Path

from turnkit.policy.effects import Effect
from turnkit.policy.paths import accesses

MAX_FILE = 64 << 20
"""The largest git config or index that is inspected, in bytes."""
MAX_REPOSITORIES = 64
"""The most repositories, submodules included, that are inspected for one command."""

_READERS = {"status", "log", "diff", "show", "ls-files", "ls-tree", "rev-parse", "rev-list"}
_READERS |= {"blame", "grep", "shortlog", "describe", "merge-base", "show-ref"}
_LISTINGS = {
    "branch": {"-a", "-r", "-v", "-vv", "--all", "--list", "--show-current"},
    "tag": {"-l", "--list"},
    "remote": {"-v"},
}
_UNSAFE_OPTIONS = """--output --ext-diff --textconv --no-index --untracked --open-files-in-pager
    --contents --show-signature --help --exclude-from --ignore-revs-file --file --alternate-refs
    --no-exclude-standard --resolve-git-dir --remerge-diff --diff-merges --recurse-submodules
    --exclude-per-directory --submodule"""
_SAFE_PREFIXES = {"--", "--text", "--exclude"}
_FILE_LETTERS = {"grep": "Of", "blame": "S", "ls-files": "X"}
_HARMLESS_KEY = re.compile(
    r"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|eol
              |precomposeunicode|autocrlf|safecrlf|editor|sshcommand|hookspath|worktree|quotepath
              |sparsecheckout(cone)?|untrackedcache|longpaths)
      | remote\.(url|pushurl|fetch|push|tagopt|prune|gh-resolved|pushdefault)
      | submodule\.(url|active|branch) | lfs\.(repositoryformatversion|access)
      | (branch|user|pull|push|fetch|init|gc|color|alias|credential|commit|tag|rebase|rerere|advice
        |receive|http|maintenance|safe)\..+""",
    re.VERBOSE,
)
_CONFIG_LINE = re.compile(
    r"""\s*(?:\[(?P<section>[\w-]+)(?:\ "[^"\\]*")?\]\s*
             |(?P<key>[\w-]+)\s*(?:=(?P<value>.*)(?<!\\))?
             |[\#;].*)?""",
    re.VERBOSE,
)
# An index entry: the mode of a submodule, then owner, size, object id and flags, then its path.
_SUBMODULE = re.compile(rb"\x00\x00\xe0\x00(?=.{32}(?:[\x40-\x7f\xc0-\xff]...|..)([^\0]+))", re.S)


def reads_of(arguments: list[str], cwd: str | None) -> list[Effect] | None:
    """What the command reads, or None if it or its repository may do more."""
    rest = iter(arguments)
    command = next(rest, "")
    while cwd and command in ("-C", "--no-pager", "--no-optional-locks"):
        if command == "-C":
            cwd = os.path.realpath(os.path.join(cwd, next(rest, "")))
        command = next(rest, "")
    words = list(rest)
    if command in _LISTINGS:
        safe = set(words) <= _LISTINGS[command]
    else:
        safe = command in _READERS and not any(_unsafe(command, word) for word in words)
    if not (safe and cwd and _inert(Path(cwd).resolve(), command)):
        return None
    # Any word may be a path, alone or as in HEAD:path and -L1,9:path.
    paths = [".", *(word for word in words if not word.startswith("-"))]
    paths += [word.rpartition(":")[2] for word in words if ":" in word and word[:2] != "--"]
    return [access for path in paths for access in accesses("read", path, cwd)]


def _unsafe(command: str, word: str) -> bool:
    if "%G" in word:  # It runs gpg.
        return True
    if word.startswith("--"):  # Git takes abbreviations.
        name = word.partition("=")[0]
        return name not in _SAFE_PREFIXES and any(
            option.startswith(name) for option in _UNSAFE_OPTIONS.split()
        )
    return word.startswith("-") and any(c in word for c in _FILE_LETTERS.get(command, "O"))


def _inert(cwd: Path, command: str) -> bool:
    try:
        for folder in (cwd, *cwd.parents):
            if os.path.lexists(folder / ".git"):
                return _all_inert(folder)
            if os.path.lexists(folder / "HEAD"):  # A bare repository, which a clone can carry.
                return False
    except (OSError, ValueError):
        return False
    return command != "diff"  # With no repository, it compares whole folders.


def _all_inert(top: Path) -> bool:
    """Whether a work tree and its submodules, which status and diff enter, run nothing."""
    pending = [top]
    for _ in range(MAX_REPOSITORIES):
        top = pending.pop()
        own = top / ".git"
        if own.is_file():
            own = top / os.fsdecode(_content(own)).removeprefix("gitdir: ").rstrip("\r\n")
        shared = own / os.fsdecode(_content(own / "commondir")).rstrip("\r\n")
        # Git passes over a broken .git, and goes on to folders that were not inspected.
        head = _content(own / "HEAD")
        whole = (shared / "objects").is_dir() and (shared / "refs").is_dir()
        if not (whole and re.match(rb"ref: refs/|[\da-f]{40}", head)):
            return False
        if not _harmless_config(top, own, shared):
            return False
        for index in map(_content, [own / "index", *own.glob("sharedindex.*")]):
            if index[4:8] == b"\0\0\0\4":  # This version compresses paths.
                return False
            modules = {top / os.fsdecode(name) for name in _SUBMODULE.findall(index)}
            pending += [module for module in modules if os.path.lexists(module / ".git")]
        if not pending:
            return True
    return False


def _harmless_config(top: Path, own: Path, shared: Path) -> bool:
    section, hooks = "", [shared / "hooks"]
    for line in _content(shared / "config").decode("utf-8-sig").split("\n"):
        if not (found := _CONFIG_LINE.fullmatch(line.removesuffix("\r"))):
            return False
        section = found["section"] or section
        if not found["key"]:
            continue
        key, value = f"{section}.{found['key']}".lower(), (found["value"] or "").strip()
        if not _HARMLESS_KEY.fullmatch(key):
            return False
        if key == "core.worktree" and (own / value).resolve() != top.resolve():
            return False
        if key == "core.hookspath":
            if not re.fullmatch(r"[\w./-]+", value):
                return False
            hooks.append(top / value)
    # The one hook that status and diff run, when they refresh the index.
    return not any(os.path.lexists(folder / "post-index-change") for folder in hooks)


def _content(path: Path) -> bytes:
    if not path.exists():
        return b""
    if not path.is_file() or path.stat().st_size > MAX_FILE:
        raise ValueError("not a file of ordinary size")
    return path.read_bytes()
