"""`turnkit worker`."""

import asyncio
import logging
from contextlib import suppress
from typing import TYPE_CHECKING

import click

import turnkit as tk
from turnkit.app.config import Agents, Config, config_option, open_agents
from turnkit.app.config.server import DRAIN_TIMEOUT, MAX_DRAIN_TIMEOUT
from turnkit.app.display.text import one_line
from turnkit.app.loop import asynchronous
from turnkit.runtime import CONCURRENCY_LIMIT

if TYPE_CHECKING:
    from turnkit.fleet.temporal import Worker

SUSPEND_TIMEOUT = 1.0
"""Seconds past the drain timeout after which each agent's own drain gives up."""


@click.command("worker")
@click.option(
    "-a", "--agent", "names", metavar="NAME", multiple=True, help="Serve only this agent."
)
@click.option(
    "--concurrency",
    type=click.IntRange(1),
    metavar="N",
    help="Turns at a time for each agent. By default 100, or the concurrency_limit for a CLI.",
)
@click.option(
    "--drain-timeout",
    type=click.FloatRange(0, MAX_DRAIN_TIMEOUT),
    default=DRAIN_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="How long turns may go on after SIGTERM, before they are left to other workers.",
)
@config_option
@asynchronous
async def command(
    config: Config, names: tuple[str, ...], concurrency: int | None, drain_timeout: float
) -> None:
    """Run the turns that servers, batches and schedules hand to Temporal."""
    if config.temporal is None:
        raise tk.UsageError('the config needs a [temporal] table, with address = "HOST:7233"')
    if not (names or config.agents):
        raise tk.UsageError("the config names no agent: add an [agents.NAME] table")
    (handler := logging.StreamHandler()).setFormatter(_Lines())
    logging.getLogger("turnkit").addHandler(handler)
    logging.getLogger("turnkit").setLevel(logging.INFO)
    async with open_agents(config, names or None) as agents:
        workers = {name: _worker(agents, name, concurrency, drain_timeout) for name in agents}
        if not config.store.startswith("postgres"):
            click.echo("The store is not PostgreSQL, so only this machine can share it.", err=True)
        serving = [asyncio.create_task(_serve(*each)) for each in workers.items()]
        with suppress(asyncio.CancelledError):  # A signal.
            await asyncio.wait(serving, return_when=asyncio.FIRST_COMPLETED)
        for task in serving:
            task.cancel()
        await _drain(agents, serving, drain_timeout)
        for error in [task.exception() for task in serving if not task.cancelled()]:
            if error:
                raise error


def _worker(agents: Agents, name: str, concurrency: int | None, drain_timeout: float) -> "Worker":
    from turnkit.fleet.temporal import CONCURRENCY, Worker

    assert agents.temporal
    config = agents.config
    # A turn that only waits here for a CLI's slot is kept from the workers that have one free.
    slots = config.concurrency_limit or CONCURRENCY_LIMIT
    uses_cli = config.first_of(config.named(name)).kind == "cli"
    return Worker(
        agents.temporal,
        agents[name],
        concurrency=concurrency or (slots if uses_cli else CONCURRENCY),
        drain_timeout=drain_timeout + SUSPEND_TIMEOUT,
        schedules=config.schedules_of(name),
        schedule_options=config.turn_options(name),  # type: ignore[arg-type]
    )


async def _serve(name: str, worker: "Worker") -> None:
    async with worker:
        click.echo(f"Serving {name}", err=True)
        await asyncio.Event().wait()


async def _drain(agents: Agents, serving: list[asyncio.Task[None]], timeout: float) -> None:
    """Let turns end, until the timeout or another signal. Leave the rest to other workers."""
    while True:
        with suppress(asyncio.CancelledError):  # To leave now would cancel turns for good.
            await asyncio.wait(serving, timeout=timeout)
        if all(task.done() for task in serving):
            return
        agents.suspend_turns()
        timeout = SUSPEND_TIMEOUT


class _Lines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record)} {one_line(record.message)}"
