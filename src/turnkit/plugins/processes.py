"""The plugin that lets any agent run servers and watchers beyond its turn."""

import asyncio
import re
from typing import Annotated, Any

from msgspec import Meta

from turnkit.core.calls import Call
from turnkit.core.errors import TurnkitError
from turnkit.core.schema import ShapeError
from turnkit.process.managed import ManagedProcess, Processes, Restart
from turnkit.process.managed.log import plain
from turnkit.process.managed.plan import READY_TIMEOUT
from turnkit.turn.context import Context
from turnkit.turn.hooks import Hooks
from turnkit.turn.tools import FunctionTool, Tool, ToolError

MAX_READY_TIMEOUT = 600.0
"""The most seconds that a call may wait for a process to be ready."""

MAX_LOG_CHARACTERS = 32 * 1024
"""How much of the end of a log one call returns."""


class ProcessTools(Hooks):
    """Gives tools to start, list, read, restart and stop the processes of the turn's folder.

    What an agent starts lives as long as `processes`, or else this plugin; with `detach`, longer.
    """

    def __init__(self, processes: Processes | None = None, *, detach: bool = False) -> None:
        self.processes = processes or Processes()
        self._owns = processes is None
        self._detach = detach

    def tools(self) -> list[Tool]:
        return [
            _StartTool(self.start_process, kind="shell"),
            _JudgedTool(self.list_processes, kind="read", idempotent=True),
            _JudgedTool(self.process_logs, kind="read", idempotent=True),
            _RestartTool(self),
            _JudgedTool(self.stop_process),
        ]

    async def close(self) -> None:
        if self._owns:
            await self.processes.close()

    async def start_process(
        self,
        ctx: Context[Any],
        name: Annotated[str, "A short name, such as web."],
        command: Annotated[str, "A bash line that stays in the foreground: no & and no nohup."],
        ready_port: Annotated[int | None, "Wait until this local port is open."] = None,
        ready_text: Annotated[str | None, "Or wait for a line of output with this text."] = None,
        timeout: Annotated[
            float, Meta(gt=0, le=MAX_READY_TIMEOUT), "Seconds to wait for that."
        ] = READY_TIMEOUT,
        restart: Annotated[Restart, "When to run it again after it exits."] = "never",
    ) -> object:
        """Start a server or a watcher in the working folder. It goes on running after this turn."""
        if ready_port is not None and ready_text:
            raise ToolError("Give ready_port or ready_text, not both.")
        # Text is never taken for a URL: that would be a fetch which no gate or sandbox had seen.
        ready = re.compile(re.escape(ready_text)) if ready_text else ready_port
        boundary = ctx.turn.boundary
        started = await self.processes.start(
            name,
            command,
            cwd=ctx.cwd,
            env=ctx.turn.setup.env,
            secrets=ctx.turn.redactor.secrets if ctx.turn.redactor else (),
            ready=ready,
            ready_timeout=timeout,
            restart=restart,
            detach=self._detach,
            tape=ctx.tape,
            sandbox=boundary.sandbox if boundary else None,
            needs=boundary.needs if boundary else None,
        )
        return _shown(started)

    async def list_processes(self, ctx: Context[Any]) -> object:
        """List the long-running processes of the working folder."""
        return [_shown(each) for each in await self.processes.list(cwd=ctx.cwd)] or "No processes."

    async def process_logs(
        self,
        ctx: Context[Any],
        name: str,
        lines: Annotated[int, Meta(ge=1), "How many of the last lines to show."] = 100,
    ) -> str:
        """Read the latest output of a process."""
        text = await self.processes.logs(name, lines=lines, cwd=ctx.cwd)
        return plain(text[-MAX_LOG_CHARACTERS:]) or "[No output.]"

    async def restart_process(self, ctx: Context[Any], name: str) -> object:
        """Stop a process and run its command again."""
        process = await asyncio.to_thread(self.processes.get, name, cwd=ctx.cwd)
        # The name may have passed to another command while the call waited for approval.
        if process.command != ctx.turn.ledger.running[ctx.call_id].call.command:
            raise ToolError(f"Not restarted: {name!r} is now another command than was approved.")
        if (boundary := ctx.turn.boundary) and process.sandbox != boundary.sandbox.to_dict():
            raise ToolError(f"Not restarted: {name!r} does not run in this turn's sandbox.")
        return _shown(await self.processes.restart(process.id, cwd=ctx.cwd))

    async def stop_process(self, ctx: Context[Any], name: str) -> str:
        """Stop a process and all that it started. Its log goes with it."""
        await self.processes.stop(name, cwd=ctx.cwd)
        return "Stopped."


def _shown(process: ManagedProcess) -> dict[str, object]:
    fields = ("name", "command", "state", "pid", "port", "restarts", "reason")
    return {field: value for field in fields if (value := getattr(process, field))}


class _JudgedTool(FunctionTool):
    """The model chooses what these touch, so none runs unasked as a program's own function does."""

    def describe(self, call_id: str, input: dict[str, Any], cwd: str) -> Call:
        command = self.command(self.signature.arguments(input), cwd)
        return Call(call_id, self.spec.name, self.kind, input, command=command)

    def command(self, arguments: dict[str, Any], cwd: str) -> str | None:
        """The shell line that the call would run."""
        return None

    async def run(self, input: dict[str, Any], context: Context[Any]) -> object:
        try:
            return await super().run(input, context)
        except TurnkitError as error:
            raise ToolError(str(error)) from None


class _StartTool(_JudgedTool):
    def command(self, arguments: dict[str, Any], cwd: str) -> str:
        return str(arguments["command"])


class _RestartTool(_JudgedTool):
    def __init__(self, plugin: ProcessTools) -> None:
        super().__init__(plugin.restart_process, kind="shell")
        self._processes = plugin.processes

    def command(self, arguments: dict[str, Any], cwd: str) -> str:
        try:
            return self._processes.get(arguments["name"], cwd=cwd).command
        except TurnkitError as error:
            raise ShapeError(str(error)) from None
