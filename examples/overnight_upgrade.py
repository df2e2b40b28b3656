"""Upgrade the dependencies of many repositories overnight, each in a sandbox, under one cost cap.

python examples/overnight_upgrade.py 2027-01 ~/src/*/

Claude Code does the work, and Codex takes over when it is out of quota. If the machine goes down,
run the same command again: it goes on where it was. A new first word starts afresh.

The sandbox reaches PyPI and npm. For other registries, set REGISTRY_HOSTS="host host:port ...".
"""

import asyncio
import os
import sys
from dataclasses import dataclass

import turnkit as tk
from turnkit.fleet.batch import Job, JobReport, run_batch

PROMPT = "Upgrade this project's dependencies, run its tests and fix what breaks. Do not commit."
POLICY = tk.Policy("full", deny=["shell(git push *)"])
MODELS = {"claude": "claude-sonnet-4-5", "codex": "gpt-5.5"}
AT_A_TIME = 4
HOSTS = os.environ.get("REGISTRY_HOSTS", "pypi.org files.pythonhosted.org registry.npmjs.org")


@dataclass
class Upgrade:
    packages: list[str]
    tests_pass: bool


async def show(job: JobReport[Upgrade]) -> None:
    if job.status not in ("queued", "running"):
        print(f"{job.status}: {job.cwd}", file=sys.stderr)


async def main(name: str, *repositories: str) -> bool:
    sandbox = tk.Sandbox(hosts=HOSTS.split())
    async with tk.Runtime(AT_A_TIME, store="sqlite:///upgrades.db", warm=False) as runtime:
        agents = [
            runtime.agent(provider, model=model, policy=POLICY, sandbox=sandbox)
            for provider, model in MODELS.items()
        ]
        report = await run_batch(
            tk.Fallback(*agents),
            [Job(PROMPT, repository) for repository in repositories],
            name=name,
            output=Upgrade,
            budget=tk.Budget(cost=50.00),
            concurrency=AT_A_TIME,
            progress=show,
        )
    for job in report.jobs:
        outcome = job.output or (job.error.message if job.error else job.status)
        print(f"{job.cwd}: {outcome!r}, changed {list(job.changed)}")
    print(f"${report.usage.cost or 0:.2f} in all")
    if report.halted:
        print(f"Halted: {report.halted.message!r}")
    return report.completed


if __name__ == "__main__":
    try:
        sys.exit(__doc__ if len(sys.argv) < 3 else not asyncio.run(main(*sys.argv[1:])))
    except tk.TurnkitError as error:
        sys.exit(str(error))
