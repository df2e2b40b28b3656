"""Jobs files."""

import json
import os
import subprocess

from tests.limits.case import MIB, Case, numbered, written
from turnkit.fleet.batch import jobs
from turnkit.fleet.batch.changes import snapshot

JOB = json.dumps({"prompt": "x" * 4000}) + "\n"


def batch(count):
    path = written("jobs", "".join(numbered(count, '{{"prompt":"{}"}}\n')))
    return f"{len(jobs.checked(jobs.read_jobs(path), '.', str))} jobs"


def listed(text):
    return f"{len(jobs.read_jobs(written('jobs', text)))} jobs"


def long_line(size):
    """One wide character makes Python keep four bytes for each of the others."""
    start = '{"prompt":"\N{ROCKET}'.encode().decode("latin-1")
    return listed(start.ljust(min(size, 300 * MIB) - 2, "x") + '"}')


def changed_files(count):
    subprocess.run(["git", "init", "-q"], check=True)
    for number in range(min(count, 20_000)):  # More would only test the file system.
        os.mknod(str(number))
    return "by git" if snapshot(os.getcwd()) else "unknown"


CASES = {
    "batch: jobs": Case(batch, 100_000, r"^\d+ jobs", "at most 100,000", True),
    "batch: file": Case(
        lambda n: str(len(jobs.read_jobs(written("jobs", JOB * (min(n, 300 * MIB) // len(JOB)))))),
        256 * MIB,
        r"^\d+$",
        "over the limit",
        True,
        margin=len(JOB),
    ),
    "batch: blank lines": Case(
        lambda n: listed("\n" * n), 256 * MIB, "0 jobs", heavy=True, memory=600
    ),
    "batch: few blank lines": Case(lambda n: listed("\n" * n), 16 * MIB, "0 jobs", memory=64),
    "batch: bad lines": Case(
        lambda n: listed("?\n" * n), 100_000, r"line 5: .*more", "at most 100,000"
    ),
    "batch: line": Case(long_line, 96 * MIB, "1 jobs", "over the limit", True),
    "batch: changed files": Case(changed_files, 10_000, "by git", "unknown", True),
}
