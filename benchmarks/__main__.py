"""`python -m benchmarks [--write] [NAME]...` prints a Markdown table for each group."""

import argparse
import pkgutil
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
    "features": "benchmarks.everywhere:features",
    "growth": "benchmarks.everywhere:growth",
    "command": "benchmarks.commands:command",
    "a2a_server": "benchmarks.served:server",
    "a2a_strain": "benchmarks.served:strain",
    "a2a_client": "benchmarks.served:client",
    "deltas": "benchmarks.clis:deltas",
    "import": "benchmarks.clis:imports",
    "cancel": "benchmarks.clis:cancel",
    "memory": "benchmarks.clis:memory",
    "warm": "benchmarks.clis:warm",
    "sandbox": "benchmarks.sandbox:sandbox",
}
ON_REQUEST = {"crowd_all": "benchmarks.embedded:crowd_all"}


def main() -> None:
    known = GROUPS | ON_REQUEST
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    names = options.names or GROUPS
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]!r}: choose from {', '.join(known)}")
    for name in names:
        began = time.monotonic()
        print(f"### {name}\n", flush=True)
        table.shown.clear()
        pkgutil.resolve_name(known[name])()
        if options.write and name in GROUPS:
            page.write(name, table.shown)
        print(f"({name} took {time.monotonic() - began:.0f} s)\n", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
