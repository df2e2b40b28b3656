"""One tape, the agent whose turn is next, and the slash commands that change them."""

import asyncio
import re
import signal
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from platformdirs import user_data_path

import turnkit as tk
from turnkit.app.agents import AgentFlags, Choice, choose, recorded
from turnkit.app.chat.editor import Editor, keys_held
from turnkit.app.config import EMBEDDED, AgentConfig, Agents
from turnkit.app.config.agents import Mode, PolicyConfig
from turnkit.app.config.root import providers
from turnkit.app.config.sections import unknown
from turnkit.app.display.lines import usage_text
from turnkit.app.display.markdown import render
from turnkit.app.display.text import bold, columns, dim, echo, one_line, red, safe, yellow
from turnkit.app.store import command_line, find_turn, last_result, last_turn
from turnkit.app.turns import Manner, conduct
from turnkit.app.usage import Total, totals
from turnkit.core.events import Sink

MAX_RECAP = 2_000
"""Characters of a continued tape's last answer that are shown again."""

_COMMANDS = {
    "/agent": ("[NAME [MODEL]]", "List the agents, or hand the tape to another"),
    "/mode": ("MODE", "Change what runs unasked: plan, ask, edit or full"),
    "/new": ("", "Begin a new tape"),
    "/resume": ("", "Go on with a turn that waits or was cut off"),
    "/usage": ("", "Total this tape's tokens and cost"),
    "/help": ("", "Show the commands and keys"),
    "/quit": ("", "Leave"),
}
_KEYS = {
    "Enter": "Send",
    "Alt-Enter, Ctrl-J": "Begin a new line, as does \\ and Enter",
    "Up, Ctrl-R": "Recall or search earlier prompts",
    "Ctrl-C": "Interrupt the turn, or clear the line",
    "Ctrl-D": "Leave",
}
_MODES = {
    "plan": "Only reads",
    "ask": "Asks for all but reading",
    "edit": "Also edits unasked",
    "full": "Runs all that no rule names",
}
_COMMAND = re.compile(r"/[a-z]*( +\S+){0,2}", re.IGNORECASE)
"""A prompt that begins with a path, such as /etc/hosts, is no command."""


class Conversation:
    def __init__(
        self, agents: Agents, flags: AgentFlags, choice: Choice, tape: str | None, manner: Manner
    ) -> None:
        self._agents, self._tapes, self._config = agents, agents.tapes, agents.config
        self._flags, self._manner, self._tape = flags, manner, tape
        bare = EMBEDDED if flags.model or flags.base_url else choice.name
        self._flagged = (flags.agent or bare).lower()
        """The agent that `-m`, `--base-url` and `--trust-project` were given for."""
        self._warming: asyncio.Task[None] | None = None
        self._ctrl_c = asyncio.Event()
        self._use(choice)

    async def hold(self) -> None:
        """Take prompts until the person leaves."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, self._ctrl_c.set)
        editor = Editor(user_data_path("turnkit") / "chat_history", self._choices)
        await self._greet()
        try:
            while True:
                line = await editor.read(one_line(self._agent.name, 30), self._hint())
                try:
                    with keys_held():
                        await self._take(line.strip())
                except tk.TapeWaiting:
                    echo(yellow("The tape's last turn waits: /resume it, or begin a /new tape."))
                except tk.TurnkitError as error:
                    echo(red(f"✗ {one_line(str(error))}"))
                echo("")
        except EOFError:
            if self._tape and await last_turn(self._tapes, self._tape):
                again = command_line("chat", "--tape", self._tape)
                echo(dim(f"Continue: {safe(again)}"))
        finally:
            await self._stop_warming()

    async def _greet(self) -> None:
        place = re.sub(f"^{re.escape(str(Path.home()))}(?=/|$)", "~", self._choice.cwd)
        echo(f"{bold('turnkit')} {dim(one_line(f'{tk.__version__} · {place}'))}", "")
        last = await last_turn(self._tapes, self._tape) if self._tape else None
        if last is None or self._tape is None:
            self._warm()
            return
        result = await last_result(self._tapes, self._tape)
        echo(dim(one_line(f"Continuing {self._tape}, last used by {last.agent}.")), "")
        if result and result.text:
            cut = "…" * (len(result.text) > MAX_RECAP)
            echo(*render(result.text[:MAX_RECAP] + cut, columns()), "")
        if result and result.status == "waiting":
            echo(yellow("Its last turn waits: /resume goes on with it."), "")

    def _hint(self) -> str:
        spec = self._config.first_of(self._choice.spec)
        mode = "" if spec.kind == "remote" else f"{self._agent.setup.policy.mode} mode"
        model = "" if spec.model == self._agent.name else spec.model
        words = (model, mode, "sandbox" if spec.sandbox else "", "/help")
        return one_line(" · ".join(filter(None, words)))

    def _choices(self, before: str) -> Mapping[str, str]:
        if before == "/agent":
            own = {name: one_line(spec.summary, 60) for name, spec in self._config.agents.items()}
            return own | {name: "" for name in providers() if name not in own}
        if before == "/mode":
            return _MODES
        return {} if before else {name: what for name, (_, what) in _COMMANDS.items()}

    async def _take(self, line: str) -> None:
        if not line:
            return echo(dim("Ctrl-D leaves."))
        if not _COMMAND.fullmatch(line):
            echo("")
            return await self._turn(partial(self._run, line), self._choice)
        name, *words = line.split()
        match name.lower(), *words:
            case ["/agent"]:
                _list(self._choices("/agent"))
            case ["/agent", agent, *model]:
                await self._switch(agent, model[0] if model else None)
            case ["/mode", mode]:
                self._set_mode(mode.lower())
            case ["/mode"]:
                _list(_MODES)
            case ["/new"]:
                self._tape = None
                self._warm()
                echo(dim("The next prompt begins a new tape."))
            case ["/resume"]:
                await self._resume()
            case ["/usage"]:
                await self._usage()
            case ["/help" | "/"]:
                _list(
                    {f"{name} {takes}": what for name, (takes, what) in _COMMANDS.items()} | _KEYS
                )
            case ["/quit" | "/exit"]:
                raise EOFError
            case [known, *_] if known in _COMMANDS:
                raise tk.UsageError(f"write {known} {_COMMANDS[known][0] or 'alone'}")
            case _:
                raise tk.UsageError(unknown("command", name, _COMMANDS))
        return None

    def _use(self, choice: Choice) -> None:
        self._agent, self._choice = self._agents.make(choice.name, choice.spec), choice

    async def _switch(self, agent: str, model: str | None) -> None:
        """The flags that limit an agent stay. Those that belong to one agent do not."""
        flags = replace(self._flags, agent=agent, model=model, base_url=None, trust_project=False)
        if agent.lower() == self._flagged:
            flags = replace(self._flags, agent=agent, model=model or self._flags.model)
        last = await last_turn(self._tapes, self._tape) if self._tape else None
        self._use(await choose(self._config, flags, last))
        await self._stop_warming()
        if last is None:
            self._warm()
        knows = " It is given the conversation so far." if last else ""
        echo(dim(f"{one_line(self._agent.name)} takes the next turn.{knows}"))

    def _set_mode(self, mode: Any) -> None:
        if mode not in get_args(Mode):
            raise tk.UsageError(unknown("mode", mode, get_args(Mode)))
        spec = self._choice.spec | AgentConfig(policy=PolicyConfig(mode))
        self._use(replace(self._choice, spec=spec))
        self._flags = replace(self._flags, mode=mode)
        echo(dim(f"{mode} mode: {_MODES[mode].lower()}."))

    async def _resume(self) -> None:
        if self._tape is None:
            raise tk.UsageError("no turn has begun yet")
        tape, started = await find_turn(self._tapes, self._tape)
        choice = recorded(self._config, started)
        await self._turn(partial(self._agents.make(choice.name, choice.spec).resume, tape), choice)

    async def _usage(self) -> None:
        found = await totals(self._tapes, ["agent"], tape=self._tape) if self._tape else {}
        rows = {agent: total for (agent,), total in found.items()}
        if len(rows) != 1:
            rows["Total"] = Total.of(found.values())
        note = " (estimated)"
        _list({k: usage_text(t.usage) + note * bool(t.estimated_cost) for k, t in rows.items()})

    def _warm(self) -> None:
        """Start a CLI while the first prompt is being typed."""

        async def warm(prewarm: Callable[[], Awaitable[None]]) -> None:
            with suppress(tk.TurnkitError, OSError):  # The turn meets the same fault, and tells.
                await prewarm()

        if self._warming is None and (prewarm := getattr(self._agent, "prewarm", None)):
            self._warming = asyncio.create_task(warm(prewarm))

    async def _stop_warming(self) -> None:
        warming, self._warming = self._warming, None
        if warming:
            warming.cancel()
            await asyncio.wait([warming])

    async def _run(self, prompt: str, **options: Any) -> tk.TurnResult[Any]:
        warming, self._warming = self._warming, None
        if warming:
            await warming
        return await self._agent.run(prompt, tape=self._tape, **options)

    async def _turn(self, play: Callable[..., Awaitable[Any]], choice: Choice) -> None:
        """Ctrl-C interrupts the turn. A second, or one before it has begun, cancels it."""
        turn_id = None

        async def watched(sink: Sink, **options: Any) -> Any:
            async def watch(event: tk.Event) -> None:
                nonlocal turn_id
                if isinstance(event, tk.TurnStarted):
                    turn_id, self._tape = event.turn_id, event.tape
                await sink(event)

            return await play(sink=watch, **options)

        async def interrupt(id: str) -> None:
            await (await self._agent.attach(id)).interrupt()

        async def stop() -> None:
            await self._ctrl_c.wait()
            if turn_id:
                self._ctrl_c.clear()
                helpers.append(asyncio.create_task(interrupt(turn_id)))
                await self._ctrl_c.wait()
            turn.cancel()

        self._ctrl_c.clear()
        turn = asyncio.create_task(conduct(watched, choice, self._manner))
        helpers = [asyncio.create_task(stop())]
        try:
            await asyncio.wait([turn])
        finally:
            for task in (turn, *helpers):
                task.cancel()
            await asyncio.gather(turn, *helpers, return_exceptions=True)
        if not turn.cancelled():
            turn.result()


def _list(rows: Mapping[str, str]) -> None:
    names = [*map(one_line, rows)]
    width = max(map(len, names))
    echo(*(f"  {n:<{width}}  {dim(what)}" for n, what in zip(names, rows.values(), strict=True)))
