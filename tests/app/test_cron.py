from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from turnkit.testing import Write

CONFIG = """
[agents.helper]
model = "scripted"
base_url = "{url}"
{agent}

[[cron]]
name = "nightly"
agent = "helper"
prompt = "Tidy up."
{cron}
"""


@pytest.fixture
def configure(turnkit, model):
    def write(cron='expression = "0 3 * * *"\ntimezone = "Asia/Tokyo"', agent=""):
        (folder := turnkit.home / ".turnkit").mkdir(exist_ok=True)
        (folder / "config.toml").write_text(
            CONFIG.format(url=model.base_url, agent=agent, cron=cron)
        )

    return write


def test_a_run_by_hand_waits_for_approval_and_is_listed(turnkit, configure, model):
    configure()
    assert "never" in turnkit("cron", "list").stdout
    model.play(Write("notes.txt", "Tidy.\n"))
    assert "turnkit approve" in turnkit("cron", "run", "nightly", status=3).stderr
    assert model.requests[0].prompt == "Tidy up."

    [row] = turnkit.json("cron", "list")
    tick = datetime.fromisoformat(row["next_tick"]).astimezone(ZoneInfo("Asia/Tokyo"))
    assert (tick.hour, tick.minute, row["last_run"]["status"]) == (3, 0, "waiting")
    refusal = turnkit("cron", "run", "nightly", status=2).stderr
    assert f"{row['last_run']['tape']} still runs or waits" in refusal


def test_a_run_by_hand_keeps_to_the_agents_budget(turnkit, configure, model):
    configure(agent='budget = { tokens = 50 }\npolicy = { mode = "edit" }')
    model.play(otherwise=Write("notes.txt", "Tidy.\n"))
    result = turnkit.json("cron", "run", "nightly", status=1)[-1]["result"]
    assert result["error"]["code"] == "budget_exceeded"


def test_a_mistake_is_one_line_with_its_place(turnkit, configure):
    configure()
    assert "try 'nightly'" in turnkit("cron", "run", "nigthly", status=2).stderr
    configure('expression = "0 25 * * *"')
    [line] = turnkit("cron", "list", status=2).stderr.splitlines()
    assert line.endswith("config.toml: cron[1]: '0 25 * * *' is not a cron expression: bad hour")
