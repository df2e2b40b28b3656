"""`[temporal]`."""

from turnkit.app.config.sections import Section, Text


class TemporalConfig(Section, frozen=True):
    address: Text = "localhost:7233"
    namespace: Text = "default"
