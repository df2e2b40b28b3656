"""Which files in a git repository a turn changed, whether or not it committed them.

An agent may have written the repository's settings, and git runs programs that they name. So only
plumbing is used, which writes nothing, with hooks, fsmonitor, filters and fetching turned off.
"""

import hashlib
import os
import shutil
import stat
import subprocess
from pathlib import Path

from turnkit.process.variables import environment
from turnkit.tape.records import JobBefore

GIT_TIMEOUT = 60.0
"""Seconds for one git command."""
MAX_FILES = 10_000
"""The files that may differ from the commit. Past this, no snapshot is taken."""
MAX_HASHED_BYTES = 64 * 1024 * 1024
"""A larger file is compared by its size and date."""

_ABSENT = "000000"
_SUBMODULE = "160000"
_SHA1_LENGTH = 40


def snapshot(cwd: str, tree: str | None = None) -> JobBefore | None:
    """None where git cannot tell. This blocks."""
    if not any(os.path.lexists(up / ".git") for up in (Path(cwd), *Path(cwd).parents)):
        return None
    try:
        return _snapshot(_Git(cwd), tree)
    except (OSError, subprocess.SubprocessError):
        return None


def changed_since(before: JobBefore, cwd: str) -> set[str] | None:
    if before.tree is None or (after := snapshot(cwd, before.tree)) is None:
        return None
    return {path for path, _ in before.files.items() ^ after.files.items()}


class _Git:
    def __init__(self, cwd: str) -> None:
        self.cwd = cwd
        self._env = environment(cwd, extra={"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"})
        settings = {"core.fsmonitor": "", "core.hooksPath": os.devnull}
        for key in map(os.fsdecode, self("config", "--list", "--name-only", "-z")):
            if key.startswith("filter."):
                settings[key] = ""
        self._env["GIT_CONFIG_COUNT"] = str(len(settings))
        for number, (key, value) in enumerate(settings.items()):
            self._env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}

    def __call__(self, *words: str, check: bool = True) -> list[bytes]:
        done = subprocess.run(
            [shutil.which("git") or "git", "-C", self.cwd, *words],
            env=self._env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GIT_TIMEOUT,
            check=check,
            start_new_session=True,  # Ctrl-C must not pass for a folder that git cannot read.
        )
        return [part for part in done.stdout.split(b"\0") if part]


def _snapshot(git: _Git, tree: str | None) -> JobBefore | None:
    if tree is None:
        head = git("rev-parse", "--verify", "--quiet", "HEAD^{tree}", check=False)
        tree = (head or git("hash-object", "-t", "tree", os.devnull))[0].decode().strip()
    untracked = git("ls-files", "--others", "--exclude-standard", "-z")
    raw = git("diff-index", "--raw", "-z", "--relative", "--ignore-submodules=dirty", tree, "--")
    suspects = dict.fromkeys(untracked, _ABSENT)
    for summary, path in zip(raw[::2], raw[1::2], strict=True):
        mode, _, blob, *_ = summary.decode().removeprefix(":").split()
        suspects[path] = _ABSENT if mode == _ABSENT else f"{mode} {blob}"
    if len(suspects) > MAX_FILES:
        return None
    # Plumbing also lists a file that was merely touched, so each is compared by its content.
    algorithm = "sha1" if len(tree) == _SHA1_LENGTH else "sha256"
    files = {}
    for path, committed in suspects.items():
        if (found := _fingerprint(Path(git.cwd, os.fsdecode(path)), algorithm)) != committed:
            files[path.decode(errors="backslashreplace")] = found
    return JobBefore(tree, files)


def _fingerprint(path: Path, algorithm: str) -> str:
    """The mode and id that git would give the file."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return _ABSENT
    if stat.S_ISLNK(status.st_mode):
        mode, content = "120000", os.fsencode(os.readlink(path))
    elif not stat.S_ISREG(status.st_mode):
        return _SUBMODULE
    elif status.st_size <= MAX_HASHED_BYTES and os.access(path, os.R_OK):
        mode, content = "100755" if status.st_mode & stat.S_IXUSR else "100644", path.read_bytes()
    else:
        return f"{status.st_size} {status.st_mtime_ns}"
    digest = hashlib.new(algorithm, b"blob %d\0" % len(content), usedforsecurity=False)
    digest.update(content)
    return f"{mode} {digest.hexdigest()}"
