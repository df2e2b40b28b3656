"""Where a path leads, and which files need more care than their folder says."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from turnkit.core.calls import Kind
from turnkit.policy.effects import Access, Sweep, Unclear

MAX_PATH = 4096
"""The longest path that is resolved, in characters."""
MAX_LEVELS = 64
"""The levels of a path at which links are looked for. Each costs a system call."""
MAX_ENTRIES = 50_000
"""The most folder entries that are looked at for one recursive search."""

SECRET_FILE = re.compile(
    r"""(^|/)(
        \.env(?!.*\.(example|sample|template|dist)$)([.*_-][^/]*)?$ | [^/]*\.(env|pem|key|p12|pfx)$
      | (\.envrc|\.netrc|\.npmrc|\.pypirc|\.pgpass|\.git-credentials|\.?credentials\.json)$
      | id_(rsa|dsa|ecdsa|ed25519)$ | [^/]*\.tfstate$
      | (\.ssh|\.aws|\.gnupg|\.kube|\.docker/config\.json|(\.codex|opencode)/auth\.json)(/|$)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
NO_SECRETS = (
    "!{.env,.env[._-]*,*.env,*.pem,*.key,*.p12,*.pfx,.envrc,.netrc,.npmrc,.pypirc,.pgpass,"
    ".git-credentials,credentials.json,.credentials.json,id_rsa,id_dsa,id_ecdsa,id_ed25519,"
    "*.tfstate,.ssh,.aws,.gnupg,.kube,.docker,auth.json}"
)
"""The ripgrep glob that a driver gives a CLI's grep tool when the model gave none."""
_RUNS_LATER = re.compile(
    r"""(^|/)(
        \.(git|claude|codex|opencode|agents|turnkit|cursor|vscode|idea|husky|githooks|devcontainer)
      | \.github/workflows | \.gitlab-ci\.yml | \.pre-commit-config\.yaml | \.git(config|modules)
      | \.mcp\.json | \.claude\.json | opencode\.jsonc?
      | \.(bashrc|bash_profile|profile|zshrc|zshenv|zprofile)
      | (?-i:HEAD)$  # It makes a folder a bare repository, whose config git obeys.
      | -[^/]*$      # A glob turns it into an option.
    )(/|$)""",
    re.IGNORECASE | re.VERBOSE,
)
_NO_NAME = re.compile("[\\0\\ud800-\\udc7f\\udd00-\\udfff]")
_DEPENDENCIES = frozenset({".git", ".venv", "venv", "node_modules", "site-packages", "__pycache__"})


def is_secret(path: str) -> bool:
    return SECRET_FILE.search(path) is not None


def runs_later(path: str) -> bool:
    return _RUNS_LATER.search(path) is not None


def below(folder: str, path: str) -> str | None:
    """`path` from `folder`, which is "" for the folder itself and None outside it."""
    if path == folder:
        return ""
    prefix = folder.rstrip("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) else None


def accesses(kind: Kind, path: str | None, cwd: str | None, guessed: bool = False) -> list[Access]:
    """The places that `path` can mean."""
    joined = os.path.join(cwd or "", path or "")
    # As it is given, and without padding: only such a path is one that no program can open.
    too_long = len(joined) > MAX_PATH and len(os.path.normpath(path or "")) > MAX_PATH
    if path is None or joined[:1] != "/" or too_long or _NO_NAME.search(joined):
        return [Access(kind, guessed, path=None, real=None)]
    joined = "/" + joined.lstrip("/")
    plain = os.path.normpath(joined)
    # The kernel takes `link/..` from the link's target, and many tools cancel the two first.
    readings = [joined, plain] if ".." in joined else [plain]
    # /proc/self would resolve to this process, not to the tool's.
    reals = [plain] if plain.startswith("/proc/") else map(_resolved, readings)
    return [Access(kind, guessed, path=plain, real=real) for real in dict.fromkeys(reals)]


def _resolved(path: str) -> str:
    *levels, rest = path.split("/", MAX_LEVELS + 1)
    if len(levels) <= MAX_LEVELS:
        return os.path.realpath(path)
    folder = os.path.realpath("/".join(levels))
    if os.path.lexists(folder) or ".." in rest.split("/"):
        raise Unclear(f"it names a path of more than {MAX_LEVELS} levels")
    return os.path.normpath(f"{folder}/{rest}")  # No link lies below what does not exist.


def sweep_of(folder: str, globs: list[str], follows_links: bool = False) -> Sweep:
    """A glob that a search tool may read otherwise than fnmatch does counts as every name."""
    names = tuple("*" if re.search(r"[\\[]|\s$|^$", glob) else glob for glob in globs)
    return Sweep("search", folder=folder, names=names, follows_links=follows_links)


def swept(sweep: Sweep) -> Iterator[Access]:
    """The files that a recursive search would read."""
    folders, entries = [sweep.folder], 0
    while folders:
        for entry in listing(folders.pop()):
            if (entries := entries + 1) > MAX_ENTRIES:
                raise Unclear(f"it searches more than {MAX_ENTRIES} files: name a smaller folder")
            if not sweep.names and entry.name.startswith("."):
                continue
            if entry.is_symlink():
                if sweep.follows_links:
                    raise Unclear("it follows symlinks while it searches")
            elif entry.is_dir():
                if sweep.follows_links or entry.name not in _DEPENDENCIES:
                    folders.append(entry.path)
            elif not sweep.names or any(fnmatchcase(entry.name, name) for name in sweep.names):
                yield Access("read", path=entry.path, real=entry.path)


def listing(folder: str) -> Iterator[os.DirEntry[str]]:
    """A folder's entries, or none where a command would find none either."""
    try:
        with os.scandir(folder) as entries:
            yield from entries
    except (OSError, ValueError):
        return
