"""The system calls that Python has no functions for, and nono's native module."""

import _ctypes
import _imp
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NAMESPACES = {"user": 0x10000000, "net": 0x40000000, "ipc": 0x08000000, "mnt": 0x00020000}

MACHINES = {
    "x86_64": {"audit": 0xC000003E, "pivot_root": 155, "socket": 41, "add_key": 248},
    "aarch64": {"audit": 0xC00000B7, "pivot_root": 41, "socket": 198, "add_key": 217},
}
"""The numbers that differ by processor. Those of newer system calls are the same on all."""


class _Function(_ctypes.CFuncPtr):  # `ctypes` itself would take 5 ms to import.
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO


class Pointer(_ctypes._SimpleCData):  # type: ignore[type-arg]
    """Its `bytes` are the address of the bytes that it was made from."""

    _type_ = "z"


_LIBC = _ctypes.dlopen(None)  # type: ignore[arg-type]


def call(name: str, *arguments: str | bytes | int | None) -> int:
    """Call a function of the C library. Raises `OSError` if it fails."""
    function = _Function(_ctypes.dlsym(_LIBC, name))
    result: int = function(*(encoded(a) if isinstance(a, str) else a for a in arguments))
    if result < 0:
        number = _ctypes.get_errno()
        raise OSError(number, f"{name}: {posix.strerror(number)}")
    return result


def encoded(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


def packed(size: int, *numbers: int) -> bytes:
    return b"".join(number.to_bytes(size, sys.byteorder) for number in numbers)


def number_of(name: str) -> int:
    return MACHINES[posix.uname().machine][name]


def load_nono(path: str) -> "Any":
    """Importing the `nono_py` package would add 80 ms, for pydantic and cryptography."""
    module = _imp.create_dynamic(type(sys.__spec__)("_nono_py", None, origin=path))
    _imp.exec_dynamic(module)
    return module
