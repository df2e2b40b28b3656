"""`turnkit ps`."""

import asyncio
from datetime import UTC, datetime

import click

from turnkit.app.display.text import (
    echo,
    echo_json,
    echo_table,
    json_option,
    local_time,
    one_line,
    safe,
)
from turnkit.app.loop import asynchronous
from turnkit.process.managed import ManagedProcess, Processes
from turnkit.process.managed.log import plain


@click.group("ps", invoke_without_command=True)
@json_option
@click.pass_context
def command(ctx: click.Context, as_json: bool) -> None:
    """List your managed processes, and those that turns kept, in every folder."""
    if ctx.invoked_subcommand is None:
        _list(as_json)
    elif as_json:
        raise click.UsageError(f"put --json after {ctx.invoked_subcommand}")


@asynchronous
async def _list(as_json: bool) -> None:
    found = await Processes().list()
    if as_json:
        echo_json(found)
    elif found:
        echo_table(("ID", "NAME", "STATE", "PID", "SINCE", "FOLDER", "COMMAND"), map(_row, found))
    else:
        echo("No processes.", err=True)


def _row(process: ManagedProcess) -> tuple[str, ...]:
    state = process.state + (f" ({process.returncode})" if process.returncode else "")
    since = local_time(datetime.fromtimestamp(process.since, UTC))
    pid = str(process.pid or "-")
    return process.id, process.name, state, pid, since, process.cwd, process.command


@command.command()
@click.argument("name")
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the process ends.")
@click.option("-n", "--lines", type=click.IntRange(0), help="Only this many of the last lines.")
@json_option
@asynchronous
async def logs(name: str, follow: bool, lines: int | None, as_json: bool) -> None:
    """Print a process's output. NAME is its name or its id."""

    def show(text: str) -> None:
        if as_json:
            echo_json([{"text": text}])
        else:
            click.echo(safe(plain(text)), nl=False)

    if follow:
        async for text in Processes().follow(name, lines=lines):
            show(text)
    else:
        show(await Processes().logs(name, lines=lines))


@command.command()
@click.argument("names", metavar="NAME...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Stop all that are listed.")
@json_option
@asynchronous
async def stop(names: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Stop processes and all that they started. Each NAME is a name or an id."""
    if bool(names) == everything:
        raise click.UsageError("give either a NAME or --all")
    processes = Processes()
    # All are looked up first, so that a misspelt name stops nothing.
    found = await processes.list() if everything else map(processes.get, names)
    chosen = {process.id: process for process in found}
    await asyncio.gather(*map(processes.stop, chosen))
    for process in chosen.values():
        if as_json:
            echo_json([{"id": process.id, "name": process.name}])
        else:
            echo(f"Stopped {one_line(process.name)}.")
