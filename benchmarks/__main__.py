"""`python -m benchmarks [NAME]...` prints a Markdown table for each group."""

import argparse
import pkgutil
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
ON_REQUEST = {
    "crowd_all": "benchmarks.embedded:crowd_all",
    "a2a_server": "benchmarks.a2a_server:main",
    "sandbox": "benchmarks.sandbox:main",
    "crashes": "benchmarks.crashes:main",
}


def main() -> None:
    known = GROUPS | ON_REQUEST
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or GROUPS
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]!r}: choose from {', '.join(known)}")
    del sys.argv[1:]  # A group may have options of its own, for when it is run as a module.
    for name in names:
        began = time.monotonic()
        print(f"### {name}\n", flush=True)
        pkgutil.resolve_name(known[name])()
        print(f"({name} took {time.monotonic() - began:.0f} s)\n", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
