"""An installed CLI as an agent."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from turnkit.core.errors import NotInstalled, ProtocolError, TurnCancelled, TurnError, UsageError
from turnkit.core.messages import File, Image
from turnkit.core.schema import Shape
from turnkit.runtime.dialogue import Dialogue, Slot
from turnkit.runtime.driver import Conversation, Launch
from turnkit.runtime.opening import prepare
from turnkit.runtime.providers import child_environment, driver_for, locate
from turnkit.runtime.session import START_TIMEOUT, Session
from turnkit.turn.agent import Agent
from turnkit.turn.budget import require_price
from turnkit.turn.context import Context
from turnkit.turn.options import AgentOptions, Demand, Folder, Setup, check_names
from turnkit.turn.spending import checkpoint
from turnkit.turn.turn import Turn

if TYPE_CHECKING:
    from turnkit.runtime.runtime import Runtime

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)


class CliOptions(AgentOptions, total=False):
    """What `Runtime.agent` and `TurnRequest` take."""

    model: str | None
    executable: Folder | None
    trust_project: bool
    raw_frames: bool


class CliAgent(Agent):
    def __init__(self, runtime: "Runtime", provider: str, cwd: Folder, options: CliOptions) -> None:
        check_names(options, CliOptions.__optional_keys__)
        self._driver = driver_for(provider)
        super().__init__(options.get("name", provider), runtime.tapes, Setup.of(cwd, options))
        self.provider, self.closed = provider, runtime.closed
        # A sandbox keeps placeholders in the workspace for as long as its process lives.
        self._stays_warm = runtime._pool.idle_timeout > 0 and self.setup.sandbox is None
        self._runtime, self._pool, self._options = runtime, runtime._pool, options

    def settings(self) -> dict[str, Any]:
        model, trusted = self._options.get("model"), self._options.get("trust_project")
        return {"provider": self.provider, "model": model, "trust_project": trusted}

    def keys(self, cwd: str) -> Iterable[str]:
        env = child_environment(self._driver, cwd, self.setup.env)
        return [v for k, v in env.items() if _SECRET_NAME.search(k) and not os.path.isabs(v)]

    def check(self, demand: Demand) -> None:
        self.check_open()
        able, setup = self._driver.provider.capabilities, self.setup
        for needed, capability in (
            (setup.tools, "python_tools"),
            (setup.mcp_servers, "mcp_servers"),
            (setup.instructions, "instructions"),
            (setup.sandbox, "sandbox"),
            (demand.output, "typed_output"),
            (any(isinstance(part, Image) for part in demand.attachments), "images"),
            (any(isinstance(part, File) for part in demand.attachments), "files"),
        ):
            if needed and not getattr(able, capability):
                limit = able.limits.get(capability, "its driver does not support that")
                raise UsageError(f"{self.provider} cannot take {capability}: {limit}")
        if demand.caps_cost and not self._driver.provider.bills_later:
            require_price(self._options.get("model"))
        launch = self._launch_for(setup, demand.cwd, setup.instructions, demand.output)
        self._driver.check(launch)
        if demand.resuming:
            self._located(launch)

    async def rest(self) -> None:
        await self._pool.drain()

    async def prewarm(self) -> None:
        """Start a process now, for the next turn that begins a conversation with no `output`."""
        if not self._stays_warm:
            raise UsageError("prewarm needs a runtime that keeps processes warm, and no sandbox")
        context: Context[None] = Context(cwd=self.setup.cwd)
        self.check(Demand(context.cwd))
        setup = await self.setup.with_current_tools(context)
        instructions = await setup.all_instructions(context)
        launch = self._located(self._launch_for(setup, setup.cwd, instructions, None))
        await self._pool.acquire(lambda _: False)
        session = Session(self.provider, self._driver(launch, Conversation(prewarming=True)))
        try:
            async with asyncio.timeout(START_TIMEOUT):
                await session.start()
                if not await session.unattended(session.driver.open()):
                    ending = await session.obituary()
                    raise ending if isinstance(ending, TurnError) else self._no_conversation()
            if self.closed:
                raise TurnCancelled("the runtime was closed")
        except BaseException:
            try:
                await session.kill()
            finally:
                self._pool.release()
            raise
        self._pool.keep(session)

    async def drive(self, turn: Turn) -> None:
        await checkpoint(turn)
        setup = turn.setup = await turn.hook(self.setup.with_current_tools(turn.context()))
        shape = turn.expected.shape if turn.expected else None
        launch = self._located(self._launch_for(setup, turn.cwd, await turn.instructions(), shape))
        if turn.boundary:
            launch = replace(launch, sandbox=turn.boundary.sandbox)
        opening = await prepare(turn, self.provider, self._driver)
        if turn.parked:
            return
        await turn.commit()
        conversation = opening.conversation
        place = (turn.writer.uid, turn.ledger.handle_turn) if conversation.handle else None

        def fits(session: Session) -> bool:
            return session.place == place and session.driver.launch == launch

        for session in self._pool.warm():
            if session.place and session.place[0] == turn.writer.uid and not fits(session):
                self._pool.evict(session)  # It can never serve this tape again.
        raw_frames = self._options.get("raw_frames", False)
        async with self._slot(turn, fits) as slot:
            dialogue = Dialogue(
                turn, slot, self.provider, self._driver, self._stays_warm, raw_frames
            )
            if not await dialogue.run(launch, opening):
                opening.conversation, opening.source = Conversation(), None
                if not await dialogue.run(launch, opening):
                    raise self._no_conversation()

    @asynccontextmanager
    async def _slot(self, turn: Turn, fits: Callable[[Session], bool]) -> AsyncIterator[Slot]:
        """Room for one process. A delegate that finds none borrows its parent's, which waits."""
        holders = self._runtime._holders
        lenders = (holders[parent] for parent in turn.lineage if parent in holders)
        loan = None if self._pool.has_room else next(lenders, None)
        with turn.off_the_clock():
            if loan:
                await loan.acquire()
            slot = Slot(None if loan else await self._pool.acquire(fits))
        holders[turn] = asyncio.Lock()
        try:
            yield slot
        finally:
            del holders[turn]
            if slot.session and slot.keep and not self.closed:
                self._pool.keep(slot.session)
            else:
                try:
                    if slot.session:
                        await slot.session.kill()
                finally:
                    if loan:
                        loan.release()
                    else:
                        self._pool.release()

    def _launch_for(
        self, setup: Setup, cwd: str, instructions: str, output: Shape[Any] | None
    ) -> Launch:
        options = self._options
        private: tuple[str, ...] = ()
        if setup.sandbox:
            from turnkit.turn.boundary import store_folders

            private = store_folders(self.tapes)
        return Launch(
            cwd=cwd,
            executable=os.fspath(options.get("executable") or self._driver.provider.executable),
            env=child_environment(self._driver, cwd, setup.env),
            model=options.get("model"),
            instructions=instructions,
            tools=setup.specs,
            mcp_servers=setup.mcp_servers,
            output=output,
            trust_project=options.get("trust_project", False),
            sandbox=setup.sandbox,
            private=private,
        )

    def _located(self, launch: Launch) -> Launch:
        if (path := locate(launch.executable, launch.env)) is None:
            install = self._driver.provider.install
            raise NotInstalled(f'{launch.executable} was not found: run "{install}"')
        return replace(launch, executable=path)

    def _no_conversation(self) -> ProtocolError:
        return ProtocolError(f"{self.provider} could not begin a conversation")
