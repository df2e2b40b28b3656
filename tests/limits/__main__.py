"""Tries each limit just under it and ten times over it, in a child with capped memory and CPU.

    python -m tests.limits [--all] [WORD]

`--all` adds the heavy cases, and a run at a tenth of each size, to show how the cost grows.
"""

import argparse
import asyncio
import inspect
import json
import os
import re
import resource
import sys
import tempfile
import time

from tests.environment import bare_environment
from tests.limits.cases import CASES

MAX_MEMORY = 2 * 1024**3
"""Bytes of address space, of which the interpreter and its threads reserve about a quarter."""
MAX_CPU = 10
"""Seconds. The heaviest case needs a quarter of this, unless its cost has become quadratic."""


def capped(job, size):
    """What the job says or raises, with its seconds of CPU and the MiB that it added."""
    reading, writing = os.pipe()
    with tempfile.TemporaryDirectory() as folder, open(reading) as pipe:
        if not (pid := os.fork()):
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
            resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU, MAX_CPU))
            os.chdir(folder)
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            try:
                said = asyncio.run(job(size)) if inspect.iscoroutinefunction(job) else job(size)
            except BaseException as error:
                said = f"{type(error).__name__}: {error}"
            added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
            os.write(writing, json.dumps([said[:1000], time.process_time(), added >> 10]).encode())
            os._exit(0)
        os.close(writing)
        report, (_, status, usage) = pipe.read(), os.wait4(pid, 0)
    return json.loads(report) if report else (f"killed by signal {status}", usage.ru_utime, 0)


def main(word, everything):
    wrong = 0
    for name, case in CASES.items():
        if word not in name or (case.heavy and not everything):
            continue
        runs = [(case.size // 10, case.under)] * everything + [(case.size, case.under)]
        costs, faults = [], []
        for size, expected in runs + [(10 * case.size, case.over)] * bool(case.over):
            said, seconds, memory = capped(case.job, size)
            costs.append(f"{size:>13,} {seconds:5.2f} s {memory:4} MiB")
            if not re.search(expected, said):
                faults.append(f"\n    at {size:,}, expected {expected!r}: {said[:200]!r}")
        print(f"{name:28}", *costs, *faults, flush=True)
        wrong += len(faults)
    return bool(wrong)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("word", nargs="?", default="", help="only the cases with this in their name")
parser.add_argument("--all", action="store_true")
options = parser.parse_args()
with bare_environment():
    status = main(options.word, options.all)
sys.exit(status)
