"""Many turns of one agent, a few at a time, that go on from where they were when run again."""

from turnkit.fleet.batch.jobs import Job, read_jobs
from turnkit.fleet.batch.report import BatchReport, JobReport, Progress
from turnkit.fleet.batch.runner import CONCURRENCY, only_reads, run_batch

__all__ = [
    "CONCURRENCY",
    "BatchReport",
    "Job",
    "JobReport",
    "Progress",
    "only_reads",
    "read_jobs",
    "run_batch",
]
