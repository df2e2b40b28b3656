"""`[[cron]]`."""

from typing import TYPE_CHECKING, Literal

from turnkit.app.config.sections import Section, Text

if TYPE_CHECKING:
    from turnkit.fleet.schedules import Schedule


class CronConfig(Section, frozen=True):
    name: Text
    expression: Text
    agent: Text
    prompt: Text
    timezone: Text = "UTC"
    missed: Literal["once", "skip"] = "once"
    overlap: Literal["skip", "allow"] = "skip"

    def __post_init__(self) -> None:
        self.make()

    def make(self) -> "Schedule":
        from turnkit.fleet.schedules import Schedule

        timetable = self.name, self.expression, self.prompt, self.timezone
        return Schedule(*timetable, self.missed, self.overlap)
