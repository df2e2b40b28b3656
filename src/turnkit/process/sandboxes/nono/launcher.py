"""Joins a sandbox's namespaces, gives up every privilege, and becomes the program."""

import posix
import sys

from turnkit.process.execute import execute
from turnkit.process.sandboxes.nono import kernel
from turnkit.process.sandboxes.nono.kernel import call, packed

DISGUISE = "_"
"""Put before each variable's name, so that none (LD_PRELOAD, say) acts on the launcher itself."""

_PR_SET_SECCOMP, _PR_CAPBSET_DROP, _PR_SET_SECUREBITS, _PR_SET_NO_NEW_PRIVS = 22, 24, 28, 38
_ROOT_IS_NOT_SPECIAL = 0b11  # SECBIT_NOROOT, and its lock.
_IO_URING_SETUP, _AF_VSOCK, _X32 = 425, 40, 0x40000000
_LOAD, _EQUAL, _AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _ENOSYS = 0x7FFF0000, 0x00050000 | 38


def join(holder: str) -> None:
    files = [posix.open(f"{holder}/ns/{name}", posix.O_RDONLY) for name in kernel.NAMESPACES]
    for file, kind in zip(files, kernel.NAMESPACES.values(), strict=True):
        call("setns", file, kind)


def drop_capabilities() -> None:
    """Takes effect at `exec`."""
    call("prctl", _PR_SET_SECUREBITS, _ROOT_IS_NOT_SPECIAL, 0, 0, 0)
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    with open("/proc/sys/kernel/cap_last_cap", "rb") as last:
        for capability in range(int(last.read()) + 1):
            call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)


def filter_calls() -> None:
    """Refuse what no namespace separates: keyrings, and vsock, also by way of io_uring."""
    keyrings = range(kernel.number_of("add_key"), kernel.number_of("add_key") + 3)
    # An operation, its operand, and where a true and a false test lead, if not to the next step.
    steps = [
        (_LOAD, 4, "", ""),  # The calling convention.
        (_EQUAL, kernel.number_of("audit"), "", "refuse"),
        (_LOAD, 0, "", ""),  # The call.
        (_AT_LEAST, _X32, "refuse", ""),
        *((_EQUAL, number, "refuse", "") for number in (*keyrings, _IO_URING_SETUP)),
        (_EQUAL, kernel.number_of("socket"), "", "allow"),
        (_LOAD, 16, "", ""),  # Its first argument.
        (_EQUAL, _AF_VSOCK, "refuse", ""),
        (_RETURN, _ALLOW, "", ""),
        (_RETURN, _ENOSYS, "", ""),
    ]
    program = b""
    for index, (operation, operand, true, false) in enumerate(steps):
        skip = {"": 0, "allow": len(steps) - index - 3, "refuse": len(steps) - index - 2}
        program += packed(2, operation) + packed(1, skip[true], skip[false]) + packed(4, operand)
    header = packed(8, len(steps)) + bytes(kernel.Pointer(program))
    call("prctl", _PR_SET_SECCOMP, 2, header, 0, 0)


def main() -> None:
    library, holder, cwd, count, *rest = sys.argv[2:]
    writable, argv = rest[: int(count)], rest[int(count) :]
    prefix = DISGUISE.encode()
    env = {name[1:]: value for name, value in posix.environ.items() if name.startswith(prefix)}
    try:
        nono = kernel.load_nono(library)
        join(holder)
        posix.chdir(cwd)
        grants = nono.CapabilitySet()
        grants.allow_path("/", nono.AccessMode.READ)  # It holds only what the plan lists.
        for path in writable:
            allow = grants.allow_path if posix.access(path + "/", 0) else grants.allow_file
            allow(path, nono.AccessMode.READ_WRITE)
        drop_capabilities()
        nono.apply_landlock(grants)
        filter_calls()
        execute([*map(kernel.encoded, argv)], env)
    except Exception as error:
        print(f"turnkit's sandbox could not start {argv[0]}: {error}", file=sys.stderr)
        posix._exit(126)
