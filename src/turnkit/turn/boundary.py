"""A turn's sandbox: what it refused, what the handler granted, and where its commands start."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from turnkit.core.calls import Call
from turnkit.core.events import Notice
from turnkit.core.ids import new_id
from turnkit.core.interactions import Allow, Defer
from turnkit.process import Child, environment
from turnkit.process.sandboxes import Confinement, Needs, Sandbox, SandboxError, confine
from turnkit.process.sandboxes.confinement import spawn_alone
from turnkit.process.sandboxes.denials import Denial
from turnkit.process.sandboxes.planning import address, listed, make_plan
from turnkit.tape import Tapes
from turnkit.turn.delegate import Delegate
from turnkit.turn.options import SANDBOX_ACCESS
from turnkit.turn.tools import ToolError

if TYPE_CHECKING:
    from turnkit.turn.turn import Turn

MAX_DENIALS = 32
"""The different refusals that one turn reports and asks about."""


class Boundary:
    def __init__(self, turn: "Turn") -> None:
        for tool in turn.setup.tools.values():
            if isinstance(tool, Delegate):
                tool.check_confined()
        self._turn = turn
        self._seen: set[Denial] = set()
        self._unasked: list[Denial] = []
        self._opening = asyncio.Lock()
        self._owned = AsyncExitStack()
        self._own: Confinement | None = None
        self._profile: Sandbox | None = None
        self.watched: Confinement | None = None
        """The sandbox of the CLI, if one runs the turn."""

    @property
    def sandbox(self) -> Sandbox:
        """The agent's, widened by what was granted in this turn."""
        sandbox = self._turn.setup.sandbox
        assert sandbox, "only a turn with a sandbox has a boundary"
        for grant in self._turn.ledger.approved:
            if grant.call.name == SANDBOX_ACCESS and grant.call.id.startswith(SANDBOX_ACCESS):
                sandbox = Denial(**grant.call.input).widen(sandbox)
        return sandbox

    @property
    def needs(self) -> Needs:
        """Those of a tool's command. It has no use for the model's key."""
        turn = self._turn
        keys = set(turn.agent.keys(turn.cwd))
        env = {name: None for name, value in turn.setup.env.items() if value in keys}
        files = os.path.join(os.path.dirname(os.path.dirname(__file__)), "plugins")
        return Needs(read=(files,), private=store_folders(turn.tapes), env=env)

    async def open(self) -> Confinement:
        """The sandbox that the commands of the program's own tools share."""
        async with self._opening:
            # After a grant, what runs in the old one goes on, and later commands get a new one.
            if self._own is None or self._profile != self.sandbox:
                sandbox = self.sandbox
                self._own = await confine(sandbox, self._turn.cwd, self._env(), self.needs)
                self._profile = sandbox
                self._owned.push_async_callback(self._own.aclose)
            return self._own

    async def spawn(self, argv: Sequence[str], **options: Any) -> Child:
        return await (await self.open()).spawn(argv, cwd=self._turn.cwd, env=self._env(), **options)

    async def close(self) -> None:
        await self._owned.aclose()

    async def notice(self, output: str) -> None:
        """Report what was refused to the call that gave `output`."""
        for confinement in filter(None, (self.watched, self._own)):
            for denial in confinement.denials(output, self._turn.cwd):
                await self._report(denial)

    async def check_url(self, url: str) -> None:
        """For a tool that connects from the host: raise `ToolError` unless the host is listed."""
        if not listed(target := address(url), self.sandbox.hosts):
            raise ToolError(await self._report(Denial("connect", target)))

    async def _report(self, denial: Denial) -> str:
        text = f"The sandbox refused to {_named(denial)}."
        if denial not in self._seen and len(self._seen) < MAX_DENIALS:
            self._seen.add(denial)
            self._unasked.append(denial)
            await self._turn.note(Notice("sandbox_denied", text))
        return text

    async def widen(self) -> str:
        """Put the refusals to the handler. What to tell the model, if any was granted."""
        desk, granted = self._turn.desk, []
        while self._unasked and not isinstance(desk.handler, Defer | None):
            if not self._grantable(denial := self._unasked.pop(0)):
                continue
            input = {"access": denial.access, "target": denial.target}
            call = Call(f"{SANDBOX_ACCESS}-{new_id()}", SANDBOX_ACCESS, "other", input)
            id, reply = await desk.approve(call, "the sandbox refused this")
            if isinstance(reply, Allow):
                granted.append(_named(denial))
            elif isinstance(reply, Defer):
                await desk.withdraw(self._turn.ledger.requests[id], "A grant cannot be deferred.")
        allowed = f"The sandbox now allows you to {', and to '.join(granted)}."
        return f"{allowed} Try again what it refused." if granted else ""

    def _grantable(self, denial: Denial) -> bool:
        """Nothing that is private or protected, which only the profile itself can open."""
        turn = self._turn
        try:
            wider = denial.widen(self.sandbox)
            if denial.access == "connect":
                return True
            confinement = self.watched or self._own
            before = confinement.plan.mount_of(denial.target) if confinement else None
            needs = replace(confinement.needs, copies=()) if confinement else self.needs
            after = make_plan(wider, turn.cwd, self._env(), needs).mount_of(denial.target)
        except (SandboxError, ValueError):
            return False
        private = any(f"{denial.target}/".startswith(f"{path}/") for path in needs.private)
        private |= any(f"{denial.target}/".startswith(f"{s.folder}/") for s in needs.state)
        if before and before.access == "protected":
            return denial.target == os.path.join(turn.cwd, ".git")
        return not private and after is not None and after.access == denial.access

    def _env(self) -> dict[str, str]:
        return environment(self._turn.cwd, extra=self._turn.setup.env)


def server_spawner(sandbox: Sandbox, tapes: Tapes) -> Callable[..., Awaitable[Child]]:
    """An MCP server outlasts turns, and so has a sandbox of its own."""
    return partial(spawn_alone, sandbox, Needs(private=store_folders(tapes)))


def store_folders(tapes: Tapes) -> tuple[str, ...]:
    """A SQLite file's whole folder, since its journals come and go beside it."""
    path = getattr(tapes.store, "path", None)
    if not isinstance(path, str):
        return ()
    path = os.path.realpath(path)
    return (path if os.path.isdir(path) else os.path.dirname(path),)


def _named(denial: Denial) -> str:
    return f"{'connect to' if denial.access == 'connect' else denial.access} {denial.target}"
