"""Many turns of one agent, a few at a time, that go on from where they were when run again."""

from turnkit.fleet.batch.jobs import Job, read_jobs
from turnkit.fleet.batch.report import BatchReport, JobReport
from turnkit.fleet.batch.runner import run_batch

__all__ = ["BatchReport", "Job", "JobReport", "read_jobs", "run_batch"]
