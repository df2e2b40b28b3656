"""Gives the calling thread a file system that holds only what a plan lists."""

import _stat
import posix

from turnkit.process.sandboxes.nono.kernel import call, number_of, packed

MAX_TEMPORARY = 4 * 1024**3
"""The bytes of temporary files in one sandbox. They are held in memory."""

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "fd/0",
    "stdout": "fd/1",
    "stderr": "fd/2",
    "ptmx": "pts/ptmx",
}
_NOSUID, _NODEV, _BIND, _RECURSIVE, _PRIVATE = 0x2, 0x4, 0x1000, 0x4000, 0x40000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _DETACH = 442, -100, 0x8000, 2
_PLACEHOLDER = _stat.S_ISVTX | 0o700
_LOCK_SHARED, _LOCK_ALONE_OR_FAIL = 1, 2 | 4


class Placeholders:
    """Empty folders and files that stand where nothing may be created: a mount needs a place.

    Sandboxes share them, and the last to end removes them: that undoes the mounts of all.
    """

    def __init__(self) -> None:
        self._held: dict[str, int] = {}

    def hold(self, path: str) -> None:
        while path not in self._held:
            try:
                # Git overlooks an empty folder, but OpenCode fails on one with such a name.
                make = posix.mknod if path.endswith((".json", ".jsonc")) else posix.mkdir
                make(path, _PLACEHOLDER)
            except FileExistsError:
                pass
            try:
                if _stat.S_IMODE(posix.lstat(path).st_mode) & ~_stat.S_ISGID != _PLACEHOLDER:
                    return
                opened = posix.open(path, posix.O_NONBLOCK | posix.O_NOFOLLOW)
            except FileNotFoundError:
                continue
            call("flock", opened, _LOCK_SHARED)
            if posix.fstat(opened).st_nlink:
                self._held[path] = opened
            else:
                posix.close(opened)

    def release(self) -> None:
        for path, opened in self._held.items():
            try:
                call("flock", opened, _LOCK_ALONE_OR_FAIL)
                if _exists(path + "/"):
                    posix.rmdir(path)
                elif not posix.lstat(path).st_size:
                    posix.unlink(path)
            except OSError:
                pass  # Another sandbox holds it, or the user has put something in it.
            posix.close(opened)


def build(mounts: list[tuple[str, str, bytes]]) -> None:
    """The host's files are under /old meanwhile, and the sandbox's under /new."""
    call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    call("mount", "tmpfs", "/tmp", "tmpfs", _NOSUID | _NODEV, f"size={MAX_TEMPORARY}")
    for name in ("old", "new", "own"):
        posix.mkdir(f"/tmp/{name}", 0o755)
    call("syscall", number_of("pivot_root"), "/tmp", "/tmp/old")
    posix.chdir("/")
    _bind("/new", "")
    for path in ("/proc", *(f"/dev/{name}" for name in _DEVICES)):
        _bind("/old" + path, path)
        _seal(path, _AT_RECURSIVE)
    for name in ("pts", "shm"):
        posix.mkdir(f"/new/dev/{name}")
    call("mount", "devpts", "/new/dev/pts", "devpts", _NOSUID, "newinstance,ptmxmode=0666")
    _bind("/new/dev/shm", "/dev/shm")
    for name, target in _DEVICE_LINKS.items():
        posix.symlink(target, f"/new/dev/{name}")

    for index, (path, access, content) in enumerate(mounts):
        try:
            _place(path, access, content, f"/own/{index}")
        except OSError as error:
            raise OSError(f"{path} cannot be mounted: {error.strerror or error}") from None
    for path in ("", *(path for path, access, _ in mounts if access == "hidden")):
        _seal(path, 0)  # Last, as the mounts below them needed places.
    posix.chdir("/new")
    call("syscall", number_of("pivot_root"), ".", ".")
    call("umount2", ".", _DETACH)


def _place(path: str, access: str, content: bytes, own: str) -> None:
    if access == "link":
        _make_folder("/new" + path.rpartition("/")[0])
        posix.symlink(content, "/new" + path)
    elif access in ("read", "write", "protected"):
        _bind("/old" + path, path)
        if access != "write":
            _seal(path, _AT_RECURSIVE)
    else:
        hides_file = access == "hidden" and _exists("/new" + path) and not _exists(f"/new{path}/")
        if access == "copy" or hides_file:
            with open(posix.open(own, posix.O_WRONLY | posix.O_CREAT, 0), "wb") as file:
                file.write(content)
            posix.chmod(own, 0 if hides_file else 0o600)
        else:
            posix.mkdir(own, 0o700)
        _bind(own, path)


def _bind(source: str, path: str) -> None:
    target = "/new" + path
    if _exists(source + "/"):
        _make_folder(target)
    elif not _exists(target):
        _make_folder(target.rpartition("/")[0])
        posix.mknod(target)
    # By descriptor, as an agent in another sandbox could swap a folder for a symlink meanwhile.
    ends = [posix.open(end, posix.O_PATH) for end in (source, target)]
    names = [f"/old/proc/self/fd/{end}" for end in ends]
    if list(map(posix.readlink, names)) != [source, target]:
        raise OSError("it leads through a symlink")
    call("mount", *names, None, _BIND | _RECURSIVE, None)
    for end in ends:
        posix.close(end)


def _seal(path: str, flags: int) -> None:
    read_only = packed(8, 1, 0, 0, 0)
    call("syscall", _MOUNT_SETATTR, _AT_FDCWD, "/new" + path, flags, read_only, len(read_only))


def _make_folder(path: str) -> None:
    if not _exists(path):
        _make_folder(path.rpartition("/")[0])
        posix.mkdir(path, 0o755)


def _exists(path: str) -> bool:
    return posix.access(path, posix.F_OK)
