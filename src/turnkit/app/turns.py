"""One turn in the foreground: shown, asked about, summed up, and given an exit status."""

import asyncio
import os
import shlex
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import click
from msgspec import structs

import turnkit as tk
from turnkit.app.agents import AgentFlags, Choice, choose, default_name
from turnkit.app.completion import tape_names
from turnkit.app.config import Config, config_option
from turnkit.app.decisions import how_to_decide
from turnkit.app.display.lines import request_lines, usage_text
from turnkit.app.display.prompts import Prompts, can_ask
from turnkit.app.display.screen import Screen, write
from turnkit.app.display.text import counted, dim, echo, json_line, one_line, safe, yellow
from turnkit.app.display.transcript import Transcript, open_screen
from turnkit.app.store import command_line, last_turn, latest_tape_in
from turnkit.core.events import Sink
from turnkit.policy import suggest_rule
from turnkit.tape.records import Started

Command = Callable[..., Any]

LAST_WORDS_TIMEOUT = 1.0
"""Seconds that a reader gets to take the last output of a turn that was stopped."""

_STATUSES = {"completed": 0, "waiting": 3, "interrupted": 130}
_SECONDS = click.FloatRange(0, min_open=True)
_CAP = "A cap for a turn, or for all the jobs of a batch."


def _stacked(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda below, option: option(below), reversed(options), command)


tape_options = _stacked(
    click.option(
        "--tape",
        metavar="NAME",
        shell_complete=tape_names,
        help="The tape to continue or make. By default, a new one.",
    ),
    click.option(
        "-c", "--continue", "again", is_flag=True, help="Continue this folder's last tape."
    ),
)
"""The flags that `take_up` reads."""

limit_options = _stacked(
    click.option(
        "--timeout",
        type=_SECONDS,
        metavar="SECONDS",
        help="How long a turn may take. By default, the agent's timeout or 30 minutes.",
    ),
    click.option(
        "--interaction-timeout",
        type=_SECONDS,
        metavar="SECONDS",
        help="How long a prompt waits for you. By default, 10 minutes.",
    ),
    click.option("--max-cost", type=click.FloatRange(0), metavar="DOLLARS", help=_CAP),
    click.option("--max-tokens", type=click.IntRange(0), metavar="N", help=_CAP),
)

turn_options = _stacked(
    limit_options,
    click.option("--defer", is_flag=True, help="Leave approvals and questions for later."),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON event a line."),
    config_option,
)
"""The flags of every command that runs a turn: `config`, and the fields of `Manner`."""


async def take_up(
    config: Config, tapes: tk.Tapes, flags: AgentFlags, tape: str | None, again: bool
) -> tuple[str | None, Started | None, Choice]:
    """The tape of a new turn, how the last turn on it began, and the agent."""
    told = flags.folder
    if again:
        if tape is not None:
            raise click.UsageError("Give --continue or --tape, not both.")
        named = config.agents.get((flags.agent or default_name(config) or "").strip().lower())
        workspace = config.first_of(named).workspace if named else None
        folder = os.path.realpath(flags.folder or workspace or os.curdir)
        tape, flags = await latest_tape_in(tapes, folder), replace(flags, folder=Path(folder))
    last = await last_turn(tapes, tape) if tape else None
    choice = await choose(config, flags, last)
    if last and not told and choice.cwd != os.path.realpath(os.curdir):
        echo(dim(one_line(f"Continuing in {choice.cwd}. -C names another folder.")), err=True)
    return tape, last, choice


@dataclass(frozen=True)
class Manner:
    """How a turn is run and shown."""

    timeout: float | None
    interaction_timeout: float | None
    max_cost: float | None = None
    max_tokens: int | None = None
    defer: bool = False
    as_json: bool = False
    stdin_spent: bool = False
    """Whether stdin held the prompt, so that its not being a terminal says nothing."""
    in_chat: bool = False
    moved: bool = False
    """Whether the turn goes on in a folder that its tape does not know."""

    def options(self, choice: Choice) -> dict[str, Any]:
        """Keywords for `run` or `resume`: the flags, over what the agent's config sets."""
        flags = {
            "interactions": tk.Defer() if self.defer else None,
            "timeout": self.timeout,
            "interaction_timeout": self.interaction_timeout,
        }
        options: dict[str, Any] = choice.turn_options | {k: v for k, v in flags.items() if v}
        caps = {"cost": self.max_cost, "tokens": self.max_tokens}
        if given := {key: cap for key, cap in caps.items() if cap is not None}:
            options["budget"] = structs.replace(options.get("budget") or tk.Budget(), **given)
        return options

    @property
    def attended(self) -> bool:
        at_keyboard = self.stdin_spent or (sys.stdin is not None and sys.stdin.isatty())
        return not self.defer and at_keyboard and can_ask()


async def conduct(
    play: Callable[..., Awaitable[tk.TurnResult[Any]]], choice: Choice, manner: Manner
) -> int:
    """Await `play`, which is an agent's `run` or `resume` short of its options."""
    began, attended, cwd = time.monotonic(), manner.attended, choice.cwd
    result: tk.TurnResult[Any] | None = None
    unheard: set[str] = set()
    async with (Screen if manner.as_json else open_screen)(sys.stderr) as screen:
        show: Sink = _as_json if manner.as_json else Transcript(screen, cwd, attended=attended)

        async def sink(event: tk.Event) -> None:
            nonlocal result
            if isinstance(event, tk.ApprovalRequested) and not attended:
                unheard.add(event.request.call.id)
            if isinstance(event, tk.TurnEnded):
                result = event.result
            else:
                await show(event)

        async def close(patience: float | None) -> None:
            """A turn that had ended already sends no events, so the last one is made here."""
            if result is not None:
                async with asyncio.timeout(patience):
                    await show(tk.TurnEnded(result))
                    if not manner.as_json:
                        lines = _closing(result, cwd, time.monotonic() - began, unheard)
                        await screen.gap()
                        await screen.print(*lines, *_next(result, cwd, manner))

        options = manner.options(choice)
        if attended:
            options["interactions"] = Prompts(screen, cwd)
        try:
            result = await play(sink=sink, **options)
        except (tk.TurnError, asyncio.CancelledError) as error:
            if isinstance(error, tk.SinkError) and isinstance(error.__cause__, OSError):
                raise error.__cause__ from None
            result = getattr(error, "result", None) or result
            with suppress(OSError):  # A timeout too. The turn's own ending is what to report.
                await close(LAST_WORDS_TIMEOUT)
            raise
        await close(None)
    return _STATUSES[result.status]


async def _as_json(event: tk.Event) -> None:
    await write(sys.stdout, json_line(event))


def _closing(result: tk.TurnResult[Any], cwd: str, seconds: float, unheard: set[str]) -> list[str]:
    """`unheard` has the id of each call that asked while nobody was there."""
    if result.error and not result.error.delivered:  # There is nothing to sum up.
        return []
    lines = []
    for request in result.pending:
        lines += [*request_lines(request, cwd), f"Decide: {safe(how_to_decide(request))}", ""]
    for process in result.processes:
        lines.append(f"Still running: {one_line(process.command, 80)} (pid {process.pid})")
    if result.unused_grants:
        lines.append(yellow(f"{counted(len(result.unused_grants), 'approved call')} never ran."))
    if denied := [call for call in result.denied if call.id in unheard]:
        rule = safe(shlex.quote(suggest_rule(denied[0], cwd) or "RULE"))
        count = counted(len(denied), "call")
        lines.append(yellow(f"{count} denied, with nobody to ask: try --allow {rule} or --defer"))
    status = result.status.replace("_", " ")
    summary = f"{one_line(result.agent)} · {status} · {seconds:.1f} s · {usage_text(result.usage)}"
    return [*lines, dim(summary)]


def _next(result: tk.TurnResult[Any], cwd: str, manner: Manner) -> list[str]:
    if manner.in_chat or (result.error and not result.error.delivered):
        return []
    folder = ("-C", cwd) if manner.moved else ()
    if result.status == "waiting":
        return [f"Then: {safe(command_line('resume', *folder, result.tape))}"]
    return [dim(f"Continue: {safe(command_line('run', *folder, '--tape', result.tape))} PROMPT")]
