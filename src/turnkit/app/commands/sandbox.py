"""`turnkit sandbox`."""

import click

import turnkit as tk
from turnkit.app.agents import AgentFlags, agent_options, choose
from turnkit.app.config import Config, config_option
from turnkit.app.display.text import bold, echo, one_line
from turnkit.app.loop import asynchronous
from turnkit.process.sandboxes import GUARANTEES, backend_of, describe
from turnkit.runtime import sandbox_plan


@click.group("sandbox")
def command() -> None:
    """Show what a confined turn can reach."""


@command.command()
@agent_options
@config_option
@asynchronous
async def explain(flags: AgentFlags, config: Config) -> None:
    """Print the files, hosts and ports that a turn with these flags could reach."""
    choice = await choose(config, flags)
    spec, cwd = config.first_of(choice.spec), choice.cwd
    if spec.kind == "remote":
        raise tk.UsageError(f"{choice.name} is a remote agent, which no sandbox here confines")
    sandbox = tk.Sandbox.of(spec.sandbox or "nono")
    given = {k: v if isinstance(v, str) else v.reveal() for k, v in (spec.env or {}).items()}
    provider = spec.provider if spec.kind == "cli" else None
    plan = sandbox_plan(sandbox, provider, cwd, given, tk.Tapes(config.store))
    if spec.sandbox is None:
        echo(f"{one_line(choice.name)} has no sandbox. With --sandbox nono it would have this.", "")
    enforced = [GUARANTEES[name] for name in backend_of(sandbox).enforces()]
    for heading, rows in (*describe(plan), ("Enforced", enforced)):
        if rows:
            echo(bold(heading), *(f"  {one_line(row)}" for row in rows))
