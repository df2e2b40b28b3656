"""`python -m benchmarks [--write] [NAME]...` prints a Markdown table for each group."""

import argparse
import pkgutil
import runpy
import sys
import time

from benchmarks import page, table

GROUPS = {
    "loop": "benchmarks.embedded:loop",
    "start": "benchmarks.embedded:start",
    "crowd": "benchmarks.embedded:crowd",
    "tape": "benchmarks.embedded:tape",
    "inputs": "benchmarks.everywhere:inputs",
    "wires": "benchmarks.everywhere:wires",
    "stores": "benchmarks.everywhere:stores",
    "growth": "benchmarks.everywhere:growth",
    "deltas": "benchmarks.clis:deltas",
    "import": "benchmarks.clis:imports",
    "cancel": "benchmarks.clis:cancel",
    "memory": "benchmarks.clis:memory",
    "warm": "benchmarks.clis:warm",
}
ON_REQUEST = {"crowd_all": "benchmarks.embedded:crowd_all"}
PROGRAMS = ("a2a_server", "sandbox")
"""Modules that are programs of their own. They too run only by name."""


def main() -> None:
    functions = GROUPS | ON_REQUEST
    known = [*functions, *PROGRAMS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    names = options.names or GROUPS
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]!r}: choose from {', '.join(known)}")
    del sys.argv[1:]  # A program parses options of its own.
    for name in names:
        began = time.monotonic()
        print(f"### {name}\n", flush=True)
        if name in PROGRAMS:
            runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)
        else:
            table.shown.clear()
            pkgutil.resolve_name(functions[name])()
            if options.write and name in GROUPS:
                page.write(name, table.shown)
        print(f"({name} took {time.monotonic() - began:.0f} s)\n", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
