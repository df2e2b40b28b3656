"""`turnkit serve`."""

import asyncio
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

import turnkit as tk
from turnkit.app.config import Config, config_option, open_agents
from turnkit.app.display.text import bold, dim, echo, is_terminal, one_line
from turnkit.app.loop import asynchronous
from turnkit.app.store import shown_url

if TYPE_CHECKING:
    from turnkit.app.server.service import Service
    from turnkit.app.server.tokens import Tokens

_EXTRA = ("a2a", "sse_starlette", "starlette", "uvicorn")


@click.command("serve")
@click.option("--host", metavar="ADDRESS", help="Where to listen. By default, 127.0.0.1.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="By default, the config's or 8420. With 0, any that is free.",
)
@config_option
@asynchronous
async def command(host: str | None, port: int | None, config: Config) -> None:
    """Serve the config's agents over A2A, run its schedules, and open the console.

    A signal lets running turns end, and a second one leaves them for the next start.
    """
    if not all(map(find_spec, _EXTRA)):
        raise tk.MissingExtra("server", "turnkit serve")
    if not config.agents:
        advice = f"add one to {config.path}" if config.path else 'run "turnkit init"'
        raise tk.UsageError(f"there is no agent to serve: {advice}")
    from turnkit.app.server.listener import answering, listen, local_url
    from turnkit.app.server.logs import TurnLog, note, start_logging
    from turnkit.app.server.service import Service
    from turnkit.app.server.tokens import load_tokens

    settings = config.server
    with listen(host or settings.host, settings.port if port is None else port) as listener:
        url = (settings.public_url or local_url(listener)).rstrip("/")
        async with open_agents(config, hooks=[TurnLog()]) as agents:
            await agents.tapes.list(limit=1)  # A store that cannot open is an error, not a log.
            service = Service(config, agents, tokens := load_tokens(settings), url)
            start_logging()
            async with answering(listener, service.app) as http, service.running():
                note("serving", url=local_url(listener), agents=list(agents))
                _announce(config, service, tokens, url)
                with suppress(asyncio.CancelledError):  # A signal, which is how a server ends.
                    await asyncio.wait([http])


def _announce(config: Config, service: "Service", tokens: "Tokens", url: str) -> None:
    """Away from a terminal this ends up in a log, so there the token is shown only when new."""
    link = service.console.link(url) if tokens.new or is_terminal(sys.stdout) else f"{url}/"
    rows = [
        ("Console", bold(link)),
        ("Token", one_line(str(tokens.source.file or f"${tokens.source.env}"))),
        ("Store", one_line(shown_url(config.store))),
        *(("Agent", service.address(name)) for name in config.agents),
        *(("Schedule", one_line(f"{job.name}: {job.expression}")) for job in config.cron),
    ]
    echo(*(f"{dim(label.ljust(9))}{text}" for label, text in rows))
