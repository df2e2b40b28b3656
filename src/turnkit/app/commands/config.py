"""`turnkit config`."""

import click

import turnkit as tk
from turnkit.app.config import Agents, Config, config_option, open_agents
from turnkit.app.config.showing import as_toml, public
from turnkit.app.display.text import dim, echo, echo_json, green, json_option, one_line, red, safe
from turnkit.app.loop import asynchronous


@click.group("config")
def command() -> None:
    """Show and check the config that is in force."""


@command.command()
@json_option
@config_option
def show(as_json: bool, config: Config) -> None:
    """Print what the config sets and the store in force, with secrets hidden."""
    echo(dim(_source(config)), err=True)
    if as_json:
        echo_json([public(config)])
    else:
        echo(safe(as_toml(public(config))).rstrip())


@command.command()
@json_option
@config_option
@asynchronous
async def check(as_json: bool, config: Config) -> int:
    """Make each agent, with its secrets, folder and plugins. No model is called."""
    echo(dim(_source(config)), err=True)
    async with tk.Tapes() as tapes, open_agents(config, (), tapes=tapes) as agents:
        problems = {name: await _problem(agents, name) for name in config.agents}
    width = max(map(len, problems), default=0)
    for name, problem in problems.items():
        spec = config.agents[name]
        if as_json:
            echo_json([{"agent": name, "kind": spec.kind, "problem": problem}])
        else:
            what = problem or spec.summary
            echo(f"{red('✗') if problem else green('✓')} {name:<{width}}  {one_line(what)}")
    return int(any(problems.values()))


async def _problem(agents: Agents, name: str) -> str | None:
    spec = agents.config.agents[name]
    try:
        agent = agents.shared(name)
    except tk.TurnkitError as error:
        return str(error).removeprefix(f"{agents.config.path}: agents.{name}: ")
    if spec.kind != "cli":
        return None
    env = agent.setup.env
    state = await agents.runtime.readiness(agent.provider, executable=spec.executable, env=env)
    return None if state.ready else state.detail


def _source(config: Config) -> str:
    return one_line(f"# {config.path}" if config.path else '# No config yet: run "turnkit init".')
