"""`turnkit cron`."""

from datetime import UTC, datetime
from typing import Any

import click

import turnkit as tk
from turnkit.app.agents import Choice
from turnkit.app.completion import schedule_names
from turnkit.app.config import Config, config_option
from turnkit.app.config.sections import unknown
from turnkit.app.display.text import echo, echo_json, echo_table, json_option, local_time
from turnkit.app.loop import asynchronous
from turnkit.app.store import existing_tapes
from turnkit.app.turns import Manner, conduct
from turnkit.core.events import Sink
from turnkit.fleet.schedules import fire, last_run


@click.group("cron")
def command() -> None:
    """List and run the config's schedules. "turnkit serve" is what keeps to them."""


@command.command("list")
@json_option
@config_option
@asynchronous
async def list_(as_json: bool, config: Config) -> None:
    """List the schedules, each with its next tick and its last turn, in your local time."""
    rows: list[dict[str, Any]] = []
    async with existing_tapes(config.store) as tapes:
        for job in config.cron:
            row = {key: getattr(job, key) for key in ("name", "agent", "expression", "timezone")}
            tick = (schedule := job.make()).next_tick(datetime.now(UTC))
            rows.append(row | {"next_tick": tick, "last_run": await last_run(tapes, schedule)})
    if as_json:
        echo_json(rows)
    elif rows:
        echo_table(("NAME", "AGENT", "WHEN", "NEXT", "LAST"), map(_cells, rows))
    else:
        echo("There are no schedules: add a [[cron]] table to the config.", err=True)


def _cells(row: dict[str, Any]) -> list[str]:
    when, run = f"{row['expression']} ({row['timezone']})", row["last_run"]
    last = f"{local_time(run.tick)} {run.status.replace('_', ' ')}" if run else "never"
    return [row["name"], row["agent"], when, local_time(row["next_tick"]), last]


@command.command()
@click.argument("name", shell_complete=schedule_names)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON event a line.")
@config_option
@asynchronous
async def run(name: str, as_json: bool, config: Config) -> int:
    """Run a schedule's turn now, beside its ticks. Its approvals wait, as theirs do."""
    jobs = {job.name: job for job in config.cron}
    if name not in jobs:
        raise tk.NotFound(unknown("schedule", name, jobs))
    job = jobs[name]
    choice = Choice(config, job.agent, config.named(job.agent))
    async with tk.Tapes(config.store) as tapes, choice.open(tapes) as agent:

        async def play(sink: Sink, **options: Any) -> tk.TurnResult[Any]:
            turn = await fire(agent, job.make(), **options)
            async for event in turn.events():  # A sink could not follow it to a worker.
                await sink(event)
            return await turn.result()

        return await conduct(play, choice, Manner(None, None, defer=True, as_json=as_json))
