"""`[[cron]]`."""

from typing import Literal

from turnkit.app.config.sections import Section, Text


class CronConfig(Section, frozen=True):
    name: Text
    expression: Text
    agent: Text
    prompt: Text
    timezone: Text = "UTC"
    missed: Literal["skip", "once"] = "once"
    overlap: Literal["skip", "wait", "allow"] = "skip"
