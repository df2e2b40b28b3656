"""Many turns at once: batches, schedules, and workers on Temporal."""
