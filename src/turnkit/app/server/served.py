"""The configured agents and schedules, as the console reaches them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import turnkit as tk
from turnkit.app import console
from turnkit.app.config import Config
from turnkit.app.config.server import OWNER
from turnkit.app.store import last_turn
from turnkit.fleet.schedules import Schedule, fire, last_run


@dataclass
class ServedAgent:
    agent: tk.Agent
    description: str
    options: dict[str, Any]
    """Its budget and timeout, for each turn that the server begins."""
    draining: bool = False

    async def start(
        self, prompt: str, tape: str | None = None, caller: str = OWNER
    ) -> tk.TurnHandle:
        self._check_open()
        agent, cwd = self.agent, None
        if last := await last_turn(agent.tapes, tape) if tape else None:
            if last.settings.get("sandbox") and not agent.setup.sandbox:
                raise tk.UsageError(
                    f"the tape's last turn was confined, and {agent.name} has no sandbox: choose "
                    "an agent that has one, or go on with turnkit run --tape"
                )
            cwd = last.settings["cwd"] if last.agent == agent.name else None
        return await agent.start(
            prompt, tape=tape, cwd=cwd, caller=caller, interactions=tk.Defer(), **self.options
        )

    async def fire(self, schedule: Schedule) -> tk.TurnHandle:
        self._check_open()
        return await fire(self.agent, schedule, **self.options)

    def _check_open(self) -> None:
        if self.draining:
            raise tk.UsageError("the server is shutting down")


class ServedSchedules:
    def __init__(self, config: Config, agents: Mapping[str, ServedAgent]) -> None:
        self._jobs = {job.name: (job.make(), agents[job.agent]) for job in config.cron}

    async def list(self) -> Sequence[console.Schedule]:
        listed = []
        for schedule, served in self._jobs.values():
            run = await last_run(served.agent.tapes, schedule)
            row = schedule.name, schedule.expression, schedule.timezone, served.agent.name
            last = (run.tick, run.tape, run.status) if run else (None, None, None)
            listed.append(console.Schedule(*row, schedule.next_tick(datetime.now(UTC)), *last))
        return listed

    async def run_now(self, name: str) -> tk.TurnHandle:
        if name not in self._jobs:
            raise tk.NotFound(f"there is no schedule named {name!r}")
        schedule, served = self._jobs[name]
        return await served.fire(schedule)
