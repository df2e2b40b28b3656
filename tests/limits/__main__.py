"""Tries each limit at its size and ten times over it, in a child with capped memory and CPU.

    python -m tests.limits [--all] [WORD]

`--all` adds the heavy cases, a run just past each limit, and one at a tenth of each size, to show
how the cost grows.
"""

import argparse
import asyncio
import inspect
import json
import logging
import os
import re
import resource
import signal
import sys
import tempfile
import time
from contextlib import suppress

from tests.environment import bare_environment
from tests.limits.cases import CASES

MAX_MEMORY = 2 * 1024**3
"""Bytes of address space, of which the interpreter and its threads reserve about a quarter."""
MAX_CPU = 10
"""Seconds. The heaviest case needs under half of this, unless its cost has become quadratic."""
MAX_WAIT = 90
"""Seconds after which a job that waits for what will never come is ended."""


def capped(job, size):
    """What the job says or raises, with its seconds of CPU and the MiB that it added."""
    reading, writing = os.pipe()
    with tempfile.TemporaryDirectory() as folder, open(reading) as pipe:
        if not (pid := os.fork()):
            for kind, cap in ((resource.RLIMIT_AS, MAX_MEMORY), (resource.RLIMIT_CPU, MAX_CPU)):
                resource.setrlimit(kind, (cap, resource.getrlimit(kind)[1]))
            signal.alarm(MAX_WAIT)
            os.setpgid(0, 0)
            os.chdir(folder)
            tempfile.tempdir = folder
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            try:
                said = asyncio.run(job(size)) if inspect.iscoroutinefunction(job) else job(size)
            except BaseException as error:
                said = f"{type(error).__name__}: {error}"
            added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
            os.write(writing, json.dumps([said[:1000], time.process_time(), added >> 10]).encode())
            os._exit(0)
        os.close(writing)
        try:
            report = pipe.read()
        finally:  # A job that was killed could not stop its servers.
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            _, status, usage = os.wait4(pid, 0)
    return json.loads(report) if report else (f"killed by signal {status}", usage.ru_utime, 0)


def runs(case, everything):
    """Each size, with what the job must say."""
    if everything:
        yield max(case.size // 10, 1), case.under
    yield case.size, case.under
    if case.over and everything:
        yield case.size + case.margin, case.over
    if case.over:
        yield 10 * case.size, case.over


def main(word, everything):
    cases = tried = wrong = 0
    for name, case in CASES.items():
        if word not in name or (case.heavy and not everything):
            continue
        costs, faults = [], []
        for size, expected in runs(case, everything):
            said, seconds, memory = capped(case.job, size)
            costs.append(f"{size:>13,} {seconds:5.2f} s {memory:4} MiB")
            if not re.search(expected, said):
                faults.append(f"\n    at {size:,}, expected {expected!r}: {said[:200]!r}")
            if case.memory and memory > case.memory:
                faults.append(f"\n    at {size:,}, expected at most {case.memory} MiB")
        print(f"{name:28}", *costs, *faults, flush=True)
        cases, tried, wrong = cases + 1, tried + len(costs), wrong + len(faults)
    print(f"{cases} cases, {tried} runs, {wrong} wrong")
    return bool(wrong)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("word", nargs="?", default="", help="only the cases with this in their name")
parser.add_argument("--all", action="store_true")
options = parser.parse_args()
logging.disable()  # Libraries log the refusals that the cases expect.
with bare_environment():
    status = main(options.word, options.all)
sys.exit(status)
