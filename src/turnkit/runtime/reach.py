"""What a confined agent can reach. The sandbox's modules load only once one is used."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from turnkit.process import environment
from turnkit.runtime.driver import Driver, Launch
from turnkit.runtime.providers import child_environment, driver_for, locate
from turnkit.tape import Tapes

if TYPE_CHECKING:
    from turnkit.process.sandboxes import Needs, Plan, Sandbox


def sandbox_needs(driver: type[Driver], launch: Launch) -> "Needs":
    from turnkit.process.sandboxes.planning import address

    needs, servers = driver.needs(launch.env), launch.mcp_servers.values()
    commands = (locate(server.command, launch.env) for server in servers if server.command)
    return replace(
        needs,
        programs=(launch.executable, *filter(None, commands)),
        hosts=(*needs.hosts, *(address(server.url) for server in servers if server.url)),
        private=launch.private,
    )


def sandbox_plan(
    sandbox: "Sandbox", provider: str | None, cwd: str, env: Mapping[str, str], tapes: Tapes
) -> "Plan":
    """What a turn of this CLI could reach; with no provider, one of the embedded agent."""
    from turnkit.process.sandboxes import Needs
    from turnkit.process.sandboxes.confinement import checked_plan
    from turnkit.turn.boundary import store_folders

    private = store_folders(tapes)
    if provider is None:
        return checked_plan(sandbox, cwd, environment(cwd, extra=env), Needs(private=private))
    driver = driver_for(provider)
    inside = child_environment(driver, cwd, env)
    program = locate(driver.provider.executable, inside) or driver.provider.executable
    needs = sandbox_needs(driver, Launch(cwd, program, inside, private=private))
    return checked_plan(sandbox, cwd, inside, needs)
