"""An installed CLI as an agent."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from turnkit.core.errors import (
    Crashed,
    NotInstalled,
    ProtocolError,
    TurnCancelled,
    TurnError,
    UsageError,
)
from turnkit.core.messages import File, Image, Message
from turnkit.core.schema import Shape
from turnkit.runtime.driver import Conversation, Done, Launch, Lost
from turnkit.runtime.exchange import Exchange
from turnkit.runtime.opening import Opening, has_moved_on, prepare
from turnkit.runtime.providers import child_environment, driver_for, locate
from turnkit.runtime.session import START_TIMEOUT, Session
from turnkit.turn.agent import Agent
from turnkit.turn.budget import require_price
from turnkit.turn.context import Context
from turnkit.turn.options import AgentOptions, Demand, Folder, Setup, check_names
from turnkit.turn.turn import Turn

if TYPE_CHECKING:
    from turnkit.runtime.runtime import Runtime

START_ATTEMPTS = 3
"""Starts of a CLI that dies in its handshake, as one may that races another to its state folder."""

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)


class CliOptions(AgentOptions, total=False):
    """What `Runtime.agent` and `TurnRequest` take."""

    model: str | None
    executable: Folder | None
    trust_project: bool
    raw_frames: bool


@dataclass
class _Slot:
    session: Session | None
    keep: bool = False


class CliAgent(Agent):
    def __init__(self, runtime: "Runtime", provider: str, cwd: Folder, options: CliOptions) -> None:
        check_names(options, CliOptions.__optional_keys__)
        self._driver = driver_for(provider)
        super().__init__(options.get("name", provider), runtime.tapes, Setup.of(cwd, options))
        self.provider, self.closed = provider, runtime.closed
        # A sandbox keeps placeholders in the workspace for as long as its process lives.
        self.stays_warm = runtime.pool.idle_timeout > 0 and self.setup.sandbox is None
        self._runtime, self._pool, self._options = runtime, runtime.pool, options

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
        self._driver.check(self._launch_for(setup, demand.cwd, setup.instructions, demand.output))

    async def rest(self) -> None:
        await self._pool.drain()

    async def prewarm(self) -> None:
        """Start a process now, for the next turn that begins a conversation with no `output`."""
        if not self.stays_warm:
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
        await turn.checkpoint()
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
        async with self._slot(turn, fits) as slot:
            if not await self._converse(turn, slot, launch, opening):
                opening.conversation, opening.source = Conversation(), None
                if not await self._converse(turn, slot, launch, opening):
                    raise self._no_conversation()

    @asynccontextmanager
    async def _slot(self, turn: Turn, fits: Callable[[Session], bool]) -> AsyncIterator[_Slot]:
        """Room for one process. A delegate that finds none borrows its parent's, which waits."""
        holders = self._runtime.holders
        lenders = (holders[parent] for parent in turn.lineage if parent in holders)
        loan = None if self._pool.has_room else next(lenders, None)
        with turn.off_the_clock():
            if loan:
                await loan.acquire()
            slot = _Slot(None if loan else await self._pool.acquire(fits))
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
                    loan.release() if loan else self._pool.release()

    async def _converse(self, turn: Turn, slot: _Slot, launch: Launch, opening: Opening) -> bool:
        """Run the turn in one process. False if the provider has lost the conversation."""
        message = await opening.message(briefed=opening.conversation.handle is None)
        if (exchange := await self._connect(turn, slot, launch, opening.conversation)) is None:
            return False
        session = exchange.session
        try:
            # While the CLI started, the source may have had a turn, which the copy would hold.
            spoilt = await has_moved_on(turn, opening.source)
            done = Lost() if spoilt else await self._answer(turn, exchange, message)
            while isinstance(done, Message):  # A running sandbox cannot be widened.
                assert turn.boundary
                await exchange.close()
                turn.kept += await session.finish(keep=turn.setup.keep_processes)
                slot.session, launch = None, replace(launch, sandbox=turn.boundary.sandbox)
                conversation = Conversation(turn.ledger.handle)
                if (exchange := await self._connect(turn, slot, launch, conversation)) is None:
                    return False
                session = exchange.session
                done = await self._answer(turn, exchange, done)
        except TurnError:
            if not turn.stopped:  # The CLI refused by itself: let it save what it has.
                await session.finish(keep=False)
                if exchange:
                    await exchange.close()
            raise
        if isinstance(done, Lost):
            await session.kill()
            slot.session = None
            return False
        await exchange.close()
        natural = turn.ledger.wish is None
        reusable = natural and done.reusable and not turn.parked and turn.parent is None
        if reusable and self.stays_warm and not await session.child.detached():
            session.place, slot.keep = (turn.writer.uid, turn.id), True
        else:
            turn.kept += await session.finish(keep=natural and turn.setup.keep_processes)
        return True

    async def _connect(
        self, turn: Turn, slot: _Slot, launch: Launch, conversation: Conversation
    ) -> Exchange | None:
        raw_frames = self._options.get("raw_frames", False)
        if (session := slot.session) and session.handle:
            exchange = Exchange(turn, session, raw_frames=raw_frames)
            exchange.remember(session.handle)
            while session.notices:
                await turn.note(session.notices.pop(0))
            return exchange
        for attempt in range(1, START_ATTEMPTS + 1):
            session = slot.session = Session(self.provider, self._driver(launch, conversation))
            exchange = Exchange(turn, session, raw_frames=raw_frames)
            try:
                await session.start()
                if not isinstance(await exchange.open(START_TIMEOUT), Lost):
                    return exchange
                await session.kill()
                break
            except Crashed:
                if attempt == START_ATTEMPTS or turn.ledger.running:
                    raise
                await session.kill()
        slot.session = None
        return None

    async def _answer(
        self, turn: Turn, exchange: Exchange, message: Message | None
    ) -> Done | Lost | Message:
        """Prompt until nothing is left to say: no late steering, and no output to correct.

        A `Message` is what to say next, in a new process with a wider sandbox.
        """
        if boundary := turn.boundary:
            boundary.watched = exchange.session.confinement
        while True:
            done = await exchange.prompt(message)
            if isinstance(done, Lost) or turn.parked or turn.ledger.wish:
                return done
            if boundary and (granted := await boundary.widen()):
                turn.record(message := Message("user", granted))
                await turn.checkpoint()
                return message
            if turn.ledger.inbox:
                message = Message("user", "\n\n".join(each.text for each in turn.take_steering()))
            elif turn.expected and (
                mistake := turn.expected.offer(turn.clean(done.output or turn.ledger.text))
            ):
                turn.record(message := Message("user", mistake))
            else:
                turn.answered = True
                return done
            await turn.checkpoint()

    def _launch_for(
        self, setup: Setup, cwd: str, instructions: str, output: Shape[Any] | None
    ) -> Launch:
        options, private = self._options, tuple[str, ...]()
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
