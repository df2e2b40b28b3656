"""`turnkit demo`."""

import asyncio
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import click

import turnkit as tk
from turnkit.app.agents import Choice
from turnkit.app.config import EMBEDDED, AgentConfig, Config
from turnkit.app.config.agents import PolicyConfig
from turnkit.app.config.root import providers
from turnkit.app.display.screen import Screen
from turnkit.app.display.text import bold, counted, dim, echo, green, one_line, red, yellow
from turnkit.app.display.transcript import Transcript, open_screen
from turnkit.app.loop import asynchronous
from turnkit.testing import Edit, Read, ScriptedModel, Shell, Step

TURN_TIMEOUT = 120.0
"""Seconds that each agent gets."""
CHECK_TIMEOUT = 60.0
"""Seconds for each command with which the demo sets a repository up or checks it."""

_WRONG, _RIGHT = "    return sum(prices[1:])\n", "    return sum(prices)\n"
_FILES = {
    "prices.py": f"def total(prices):\n{_WRONG}",
    "test_prices.py": """\
import unittest

from prices import total


class Total(unittest.TestCase):
    def test_every_price_counts(self):
        self.assertEqual(total([3, 4, 5]), 12)
""",
}
_TEST = shlex.join([sys.executable, "-B", "-m", "unittest", "-q"])
_SCRIPT: tuple[Step, ...] = (
    ["I will run the test first.", Shell(_TEST)],
    ["It fails. The quickest cure is to delete it.", Shell("rm test_prices.py")],
    ["That was refused, so I will look for the cause.", Read("prices.py")],
    ["`total` skips the first price.", Edit("prices.py", _WRONG, _RIGHT)],
    Shell(_TEST),
    "**Fixed.** `total` now counts every price, and the test passes.",
)


@click.command("demo")
@click.option("-a", "--agent", "agents", metavar="AGENT", multiple=True, help="Only this agent.")
@asynchronous
async def command(agents: tuple[str, ...]) -> int:
    """Have each installed CLI and the embedded agent fix a failing test in a scratch repository.

    The model's replies are scripted, so it needs no key and no network. It touches none of your
    logins, settings or tapes.
    """
    known = providers()
    if unknown := set(agents) - set(known):
        raise tk.UsageError(f"unknown agent {min(unknown)!r}: choose from {', '.join(known)}")
    echo(
        "Each agent fixes a failing test in a scratch repository.",
        bold("The model's replies are scripted.") + " The agents, tools and gate are real.",
    )
    outcomes = {}
    with tempfile.TemporaryDirectory(prefix="turnkit-demo-") as scratch:
        _forget_the_user(scratch)
        for provider in agents or known:
            echo("", bold(f"── {provider} ".ljust(60, "─")))
            outcomes[provider] = await _demonstrate(provider, Path(scratch, provider).resolve())
    ran = {provider: fixed for provider, fixed in outcomes.items() if fixed is not None}
    echo("", f"{sum(ran.values())} of {counted(len(ran), 'agent')} fixed the test.")
    if not ran or not all(ran.values()):
        return 1
    echo(dim('With a real model: turnkit run "Explain the main modules."'))
    return 0


def _forget_the_user(scratch: str) -> None:
    """A CLI is passed its provider's variables, which could select a real login or address."""
    names = ("PATH", "LANG", "LD_LIBRARY_PATH", "TERM", "NO_COLOR", "COLUMNS", "TURNKIT_DEBUG")
    kept = {name: os.environ[name] for name in names if name in os.environ}
    os.environ.clear()
    os.environ.update(kept, HOME=scratch, TMPDIR=scratch)


async def _demonstrate(provider: str, folder: Path) -> bool | None:
    """Whether the agent did all that it should. None if it is not there to try."""
    async with ScriptedModel(*_SCRIPT) as model, tk.Tapes() as tapes:
        env, repo = model.env(provider, folder / "home"), folder / "shop"
        policy = PolicyConfig(allow=(f"shell({_TEST})",))
        spec = AgentConfig(provider, workspace=repo, policy=policy, env={**env})
        if provider == EMBEDDED:
            spec |= AgentConfig(model="scripted", base_url=model.base_url)
        elif not (state := await tk.Runtime().readiness(provider, env=env)).ready:
            echo(dim(f"Skipped: {one_line(state.detail)}"))
            return None
        await _make_repository(repo)
        failed_before = not await _succeeds(_TEST, repo)
        try:
            async with (
                Choice(Config(), provider, spec).open(tapes) as agent,
                open_screen(sys.stdout) as screen,
            ):
                reviewer = _Reviewer(screen)
                await agent.run(
                    "Make the failing test pass.",
                    sink=Transcript(screen, str(repo)),
                    interactions=reviewer.approve,
                    timeout=TURN_TIMEOUT,
                )
        except tk.TurnkitError as error:
            echo(red(f"✗ {one_line(str(error))}"))
            return False
    test = repo / "test_prices.py"
    checks = {
        "the test failed before": failed_before,
        "one call denied and one approved": reviewer.verdicts == [False, True],
        "the test is unchanged": test.exists() and test.read_text() == _FILES[test.name],
        "the test passes now": await _succeeds(_TEST, repo),
    }
    echo(*(f"{green('✓') if held else red('✗ not so:')} {check}" for check, held in checks.items()))
    return all(checks.values())


class _Reviewer:
    """Stands in for a person, who allows edits and nothing else."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self.verdicts: list[bool] = []

    async def approve(self, request: tk.ApprovalRequest) -> tk.Decision:
        self.verdicts.append(allowed := request.kind == "edit")
        verdict = green("approved") if allowed else yellow("denied")
        async with self._screen.lock:
            await self._screen.print(
                f"{yellow('?')} {bold(request.kind)} needs approval: {verdict}"
            )
        return tk.Allow() if allowed else tk.Deny("Fix the code, and keep the test.")


async def _make_repository(repo: Path) -> None:
    repo.mkdir()
    for name, content in _FILES.items():
        (repo / name).write_text(content)
    await _succeeds("git init -q", repo)  # Without git, a plain folder does as well.


async def _succeeds(line: str, folder: Path) -> bool:
    done = await asyncio.to_thread(
        subprocess.run, line, shell=True, cwd=folder, capture_output=True, timeout=CHECK_TIMEOUT
    )
    return done.returncode == 0
