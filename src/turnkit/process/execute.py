"""Becoming a program, for the small processes that import only built-in modules."""

import _signal  # type: ignore[import-not-found]
import posix


def execute(argv: list[bytes], env: dict[bytes, bytes]) -> None:
    """Replace this process with the program, found on `env`'s PATH. Raises `OSError` if not."""
    for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}:
        _signal.signal(number, _signal.SIG_DFL)  # One that is ignored would stay so.
    name = argv[0]
    folders = () if b"/" in name else env.get(b"PATH", b"/usr/bin:/bin").split(b":")
    for path in ((folder or b".") + b"/" + name for folder in folders):
        if posix.access(path, posix.X_OK) and not posix.access(path + b"/", posix.F_OK):
            posix.execve(path, argv, env)
    posix.execve(b"" if folders else name, argv, env)  # With no path it fails as "not found".


def start_in_session(argv: list[bytes], env: dict[bytes, bytes]) -> int:
    """The pid of the program, in a session of its own.

    `posix_spawn` cannot make one in the Pythons that are built for old systems, such as conda's.
    """
    failure, report = posix.pipe()  # A successful `exec` closes it.
    if (pid := posix.fork()) == 0:
        try:
            posix.setsid()
            execute(argv, env)
        except OSError as error:
            posix.write(report, bytes([error.errno or 0]))
        finally:
            posix._exit(127)
    posix.close(report)
    number = posix.read(failure, 1)
    posix.close(failure)
    if number:
        raise OSError(number[0], posix.strerror(number[0]), argv[0])
    return pid
