"""A config is read, or refused with a `UsageError`. No agent is made and no secret is read."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import turnkit as tk
from tests.environment import ROOT
from turnkit.app.config.files import parse


def seeds(_):
    for page in sorted(ROOT.glob("docs/*.md")):
        yield from re.findall(rb"(?s)```toml\n(.*?)```", page.read_bytes())
    yield b"""[agents.a]
provider = "claude"
[[cron]]
name = "n"
expression = "*/5 1-3,7 L jan-mar fri#2"
timezone = "Europe/Berlin"
agent = "a"
prompt = "Go."
"""


def check(_, data):
    with suppress(tk.UsageError):
        for job in parse(data.decode(errors="replace"), Path("/nowhere/config.toml")).cron:
            job.make().next_tick(datetime(2027, 1, 1, tzinfo=UTC))
