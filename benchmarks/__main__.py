"""`python -m benchmarks [NAME]...` prints a Markdown table for each group."""

import argparse
import pkgutil
import runpy
import sys
import time

GROUPS = {
    "loop": "benchmarks.embedded:loop",
    "start": "benchmarks.embedded:start",
    "crowd": "benchmarks.embedded:crowd",
    "tape": "benchmarks.embedded:tape",
    "deltas": "benchmarks.clis:deltas",
    "import": "benchmarks.clis:imports",
    "cancel": "benchmarks.clis:cancel",
    "memory": "benchmarks.clis:memory",
    "warm": "benchmarks.clis:warm",
}
ON_REQUEST = {"crowd_all": "benchmarks.embedded:crowd_all"}
PROGRAMS = ("a2a_server", "sandbox", "crashes")
"""Modules that are programs of their own. They too run only by name."""


def main() -> None:
    functions = GROUPS | ON_REQUEST
    known = [*functions, *PROGRAMS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or GROUPS
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]!r}: choose from {', '.join(known)}")
    del sys.argv[1:]  # A program parses options of its own.
    for name in names:
        began = time.monotonic()
        print(f"### {name}\n", flush=True)
        if name in PROGRAMS:
            runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)
        else:
            pkgutil.resolve_name(functions[name])()
        print(f"({name} took {time.monotonic() - began:.0f} s)\n", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
