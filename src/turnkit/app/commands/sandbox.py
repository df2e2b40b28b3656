"""`turnkit sandbox`."""

import click

import turnkit as tk
from turnkit.app.agents import AgentFlags, agent_options, choose
from turnkit.app.config import Config, config_option
from turnkit.app.display.text import bold, echo, one_line
from turnkit.app.loop import asynchronous
from turnkit.process import environment
from turnkit.process.sandboxes import GUARANTEES, Needs, backend_of, checked_plan, describe
from turnkit.runtime.driver import Launch
from turnkit.runtime.providers import child_environment, driver_for, locate
from turnkit.runtime.session import sandbox_needs
from turnkit.turn.boundary import store_folders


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
    private = store_folders(tk.Tapes(config.store))
    given = {k: v if isinstance(v, str) else v.reveal() for k, v in (spec.env or {}).items()}
    env, needs = environment(cwd, extra=given), Needs(private=private)
    if spec.kind == "cli" and spec.provider:
        driver = driver_for(spec.provider)
        env = child_environment(driver, cwd, given)
        program = locate(driver.provider.executable, env) or driver.provider.executable
        needs = sandbox_needs(driver, Launch(cwd, program, env, private=private))
    plan = checked_plan(sandbox, cwd, env, needs)
    if spec.sandbox is None:
        echo(f"{one_line(choice.name)} has no sandbox. With --sandbox nono it would have this.", "")
    enforced = [GUARANTEES[name] for name in backend_of(sandbox).enforces()]
    for heading, rows in (*describe(plan), ("Enforced", enforced)):
        if rows:
            echo(bold(heading), *(f"  {one_line(row)}" for row in rows))
