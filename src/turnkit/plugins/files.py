"""The workspace's file operations.

This module imports only the standard library, and its operations take and return JSON values, so
that it also runs as a script in a child that can be killed or confined: see `main`.
"""

import base64
import codecs
import contextlib
import io
import json
import os
import re
import stat
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

MAX_FILE_BYTES = 32 * 1024 * 1024
"""The largest file that is read, searched or edited."""

MAX_IMAGE_BYTES = 3_750_000
"""The largest image that is shown. In base64 it is the 5 MB that every model API takes."""

MAX_OUTPUT_CHARS = 30_000
"""How much one read or search returns."""

MAX_LINE_CHARS = 2_000
"""How much of one line is shown."""

MAX_MATCHES = 200
"""How many lines one search returns."""

MAX_GLOBS = 1_000
"""How many globs the braces of a search's glob may stand for."""

_IMAGES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_GLOB_PARTS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_editing = threading.Lock()  # Turns that share a folder must not lose each other's edits.


class Refused(Exception):
    """The operation cannot be done. The message is for the model."""


def _load(path: str | Path) -> bytes:
    # Checked before opening, because opening a FIFO or a device can block or have an effect.
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise Refused(f"{path} is a folder. Search with an empty pattern to list its files.")
    if not stat.S_ISREG(status.st_mode):
        raise Refused(f"{path} is not a regular file.")
    if status.st_size > MAX_FILE_BYTES:
        raise Refused(f"{path} is over {MAX_FILE_BYTES:,} bytes. Use the shell for it.")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(MAX_FILE_BYTES) or b""


def _is_binary(data: bytes) -> bool:
    return b"\0" in data[:8192]


def _require_text(path: str, data: bytes) -> None:
    if _is_binary(data):
        raise Refused(f"{path} is a binary file, or text that is not UTF-8.")


def _lines(data: bytes) -> Iterator[str]:
    for line in io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace", newline="\n"):
        yield line.removesuffix("\n").removesuffix("\r")


def _shown(line: str) -> str:
    return line if len(line) <= MAX_LINE_CHARS else f"{line[:MAX_LINE_CHARS]} [line cut]"


def _first(lines: Iterator[str], limit: int) -> tuple[list[str], bool]:
    """As many lines as fit the limit and the output, and whether there are more."""
    kept: list[str] = []
    size = 0
    for line in lines:
        size += len(line) + 1
        if len(kept) == limit or size > MAX_OUTPUT_CHARS:
            return kept, True
        kept.append(line)
    return kept, False


def read(path: str, offset: int, limit: int) -> str | dict[str, str]:
    """Numbered lines from line `offset` on, or an image's `media_type` and base64 `data`."""
    data = _load(path)
    for media_type, magic in _IMAGES.items():
        if re.match(magic, data):
            if len(data) > MAX_IMAGE_BYTES:
                raise Refused(f"{path} is over {MAX_IMAGE_BYTES:,} bytes. Scale it down first.")
            return {"media_type": media_type, "data": base64.b64encode(data).decode()}
    _require_text(path, data)
    offset = max(offset, 1)
    numbered = enumerate(islice(_lines(data), min(offset - 1, len(data)), None), offset)
    lines, more = _first((f"{number}\t{_shown(line)}" for number, line in numbered), limit)
    if more:
        lines.append(f"[There is more: read on with offset={offset + len(lines)}.]")
    return "\n".join(lines) or f"[The file has {sum(1 for _ in _lines(data))} lines.]"


def _styled(text: str, like: bytes) -> str:
    """`text` with the line endings that `like` mostly has."""
    uses_crlf = 2 * like.count(b"\r\n") > like.count(b"\n")
    return text.replace("\r\n", "\n").replace("\n", "\r\n") if uses_crlf else text


def _replace(path: str, data: bytes) -> None:
    """Put `data` at `path` whole or not at all, keeping links to it, its mode and its owner."""
    target = Path(os.path.realpath(path))
    before = target.stat() if target.exists() else None
    if before and not os.access(target, os.W_OK):  # A rename would ignore this.
        raise Refused(f"{path} is read-only.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".turnkit-{os.urandom(6).hex()}")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        with open(os.open(draft, flags, 0o600 if before else 0o666), "wb") as file:
            file.write(data)
            file.flush()
            if before:
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), before.st_uid, before.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:  # It would name the draft, or nothing.
        raise Refused(f"{error.strerror}: {path}") from None
    finally:
        draft.unlink(missing_ok=True)


def write(path: str, content: str) -> str:
    """Create or replace a file. One that exists keeps its BOM and line endings."""
    with _editing:
        exists = os.path.exists(path)
        before = _load(path) if exists else b""
        data = _styled(content, before).encode()
        if before.startswith(codecs.BOM_UTF8):
            data = codecs.BOM_UTF8 + data.removeprefix(codecs.BOM_UTF8)
        _replace(path, data)
    return f"{'Replaced' if exists else 'Created'} {path}."


def _span(path: str, data: bytes, old: bytes) -> tuple[int, int]:
    """Where `old` starts and ends in `data`, whose CRLFs it has as LFs."""
    plain = data.replace(b"\r\n", b"\n")
    start = plain.find(old)
    if start < 0:
        raise Refused(f"`old` is not in {path}. Read the file, and copy the text exactly.")
    if plain.find(old, start + 1) >= 0:
        raise Refused(f"`old` is in {path} more than once. Include more of the text around it.")

    def position(index: int) -> int:
        """Each CRLF before it moves it on by one, which may bring more CRLFs before it."""
        counted = 0
        while counted < index:
            counted, index = index, index + data.count(b"\r\n", counted, index + 1)
        return index

    return position(start), position(start + len(old))


def edit(path: str, old: str, new: str) -> str:
    """Replace the one occurrence of `old`, whatever its line endings. No other byte changes."""
    if not old:
        raise Refused("`old` is empty. Use write to create a file.")
    with _editing:
        data = _load(path)
        _require_text(path, data)
        start, end = _span(path, data, old.replace("\r\n", "\n").encode(errors="surrogatepass"))
        inserted, kept = _styled(new, data).encode(errors="surrogateescape"), memoryview(data)
        _replace(path, b"".join([kept[:start], inserted, kept[end:]]))
    return f"Edited {path}."


def _glob(pattern: str) -> re.Pattern[str]:
    """A pattern in gitignore's syntax, for relative paths. Without a slash it matches any depth."""

    def translate(match: re.Match[str]) -> str:
        part = match[0]
        if len(part) > 2 and part[0] == "[":
            return "[" + re.sub("^!", "^", part[1:]).replace("[", r"\[")
        return _GLOB_PARTS.get(part) or re.escape(part[-1])

    anchored = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
    return re.compile(re.sub(r"\*\*/?|\[[^\]]+\]|\\?.", translate, anchored), re.DOTALL)


def _alternatives(glob: str) -> list[str]:
    """`*.{c,h}` as `*.c` and `*.h`."""
    found: list[str] = []
    waiting = [glob]
    while waiting:
        if braces := re.search(r"\{([^{},]*,[^{}]*)\}", glob := waiting.pop()):
            if len(found) + len(waiting) + braces[1].count(",") >= MAX_GLOBS:
                raise Refused(f"The glob's braces give more than {MAX_GLOBS:,} choices.")
            head, tail = glob[: braces.start()], glob[braces.end() :]
            waiting += (head + part + tail for part in braces[1].split(","))
        else:
            found.append(glob)
    return found


class _Ignore(NamedTuple):
    base: str
    pattern: re.Pattern[str]
    folders_only: bool
    negated: bool


def _ignores(folder: Path) -> Iterator[_Ignore]:
    base = os.path.join(folder, "")
    for name in (".git/info/exclude", ".gitignore"):
        with contextlib.suppress(OSError, Refused):
            for line in map(str.rstrip, _lines(_load(folder / name))):
                if line and line[0] != "#":
                    with contextlib.suppress(re.error):  # Git skips a bad line too.
                        pattern = _glob(line.removeprefix("!").removesuffix("/"))
                        yield _Ignore(base, pattern, line[-1] == "/", line[0] == "!")


def _is_ignored(entry: os.DirEntry[str], rules: list[_Ignore]) -> bool:
    for base, pattern, folders_only, negated in reversed(rules):
        if pattern.fullmatch(entry.path, len(base)) and (not folders_only or entry.is_dir()):
            return not negated
    return entry.name == ".git"


def _lineage(folder: Path) -> list[Path]:
    """The folders from the repository's root down to this one, or this one alone."""
    upward = [folder, *folder.parents]
    depth = next((n for n, each in enumerate(upward) if os.path.exists(each / ".git")), 0)
    return upward[depth::-1]


def _walk(folder: Path, rules: list[_Ignore]) -> Iterator[str]:
    """The files that are not ignored. Links are left out: they lead outside, or to a duplicate."""
    rules = [*rules, *_ignores(folder)]
    with contextlib.suppress(OSError):
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.is_symlink() or _is_ignored(entry, rules):
                continue
            if entry.is_dir():
                yield from _walk(Path(entry.path), rules)
            elif entry.is_file():
                yield entry.path


def _candidates(root: Path, glob: str | None) -> Iterator[str]:
    inherited = [rule for folder in _lineage(root)[:-1] for rule in _ignores(folder)]
    wanted = [_glob(each) for each in _alternatives((glob or "*").removeprefix("./"))]
    start = len(os.path.join(root, ""))
    for file in _walk(root, inherited):
        if any(each.fullmatch(file, start) for each in wanted):
            yield file


def _matches(files: Iterable[str], pattern: re.Pattern[str], prefix: str) -> Iterator[str]:
    for file in files:
        name = os.fsencode(file.removeprefix(prefix)).decode(errors="replace")
        if not pattern.pattern:
            yield f"{name}\0"
            continue
        with contextlib.suppress(OSError, Refused):
            if not _is_binary(data := _load(file)):
                for number, line in enumerate(_lines(data), 1):
                    if pattern.search(line):
                        yield f"{name}\0:{number}:{_shown(line)}"


def search(
    pattern: str, path: str, glob: str | None, cwd: str, secrets: str, flags: int
) -> tuple[list[list[str]], bool]:
    """Matches as `[file, ":number:line"]`, and whether there are more. It can take for ever.

    An empty pattern gives each file once, with no line.

    In a folder, files whose paths match the expression `secrets`, with `flags`, are skipped.
    A file that is named is always searched, since the gate has judged it.
    """
    root = Path(os.path.realpath(path, strict=True))
    prefix = os.path.join(os.path.realpath(cwd), "")
    files: Iterable[str] = [str(root)]
    if root.is_dir():
        is_secret = re.compile(secrets, flags).search
        files = (f for f in _candidates(root, glob) if not is_secret(f.removeprefix(prefix)))
    else:
        _require_text(path, _load(root))
    try:
        lines, more = _first(_matches(files, re.compile(pattern), prefix), MAX_MATCHES)
    except re.error as error:
        raise Refused(f"The pattern or the glob is not valid: {error}.") from None
    return [line.split("\0", 1) for line in lines], more


_OPERATIONS: dict[str, Callable[..., object]] = {
    each.__name__: each for each in (read, write, edit, search)
}


def perform(operation: str, arguments: Sequence[object]) -> dict[str, object]:
    """Do one operation. The reply has its `result`, or an `error` for the model."""
    try:
        return {"result": _OPERATIONS[operation](*arguments)}
    except Refused as error:
        return {"error": str(error)}
    except OSError as error:
        return {"error": f"{error.strerror}: {error.filename}"}


def main() -> None:
    """Read `[operation, arguments]` as one line of JSON, and print the reply as one."""
    print(json.dumps(perform(*json.loads(sys.stdin.buffer.readline()))))


if __name__ == "__main__":
    main()
