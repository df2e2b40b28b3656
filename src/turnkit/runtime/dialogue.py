"""One turn's prompts to a CLI, in the process that its slot holds and in any that replaces it."""

from dataclasses import dataclass, replace

from turnkit.core.errors import Crashed, TurnError
from turnkit.core.messages import Message
from turnkit.runtime.driver import Conversation, Done, Driver, Launch, Lost
from turnkit.runtime.exchange import Exchange
from turnkit.runtime.opening import Opening, has_moved_on
from turnkit.runtime.session import START_TIMEOUT, Session
from turnkit.turn.spending import checkpoint
from turnkit.turn.turn import Turn

START_ATTEMPTS = 3
"""Starts of a CLI that dies in its handshake, as one may that races another to its state folder."""


@dataclass
class Slot:
    """Room for one process. `keep` says that the process is to stay warm in it."""

    session: Session | None
    keep: bool = False


@dataclass
class Dialogue:
    turn: Turn
    slot: Slot
    provider: str
    driver: type[Driver]
    stays_warm: bool
    raw_frames: bool

    async def run(self, launch: Launch, opening: Opening) -> bool:
        """Run the turn in one process. False if the provider has lost the conversation."""
        turn, slot = self.turn, self.slot
        message = await opening.message(briefed=opening.conversation.handle is None)
        if (exchange := await self._connect(launch, opening.conversation)) is None:
            return False
        session = exchange.session
        try:
            # While the CLI started, the source may have had a turn, which the copy would hold.
            spoilt = await has_moved_on(turn, opening.source)
            done = Lost() if spoilt else await self._answer(exchange, message)
            while isinstance(done, Message):  # A running sandbox cannot be widened.
                assert turn.boundary
                await exchange.close()
                turn.kept += await session.finish(keep=turn.setup.keep_processes)
                slot.session, launch = None, replace(launch, sandbox=turn.boundary.sandbox)
                conversation = Conversation(turn.ledger.handle)
                if (exchange := await self._connect(launch, conversation)) is None:
                    return False
                session = exchange.session
                done = await self._answer(exchange, done)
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

    async def _connect(self, launch: Launch, conversation: Conversation) -> Exchange | None:
        turn, slot = self.turn, self.slot
        if (session := slot.session) and session.handle:
            exchange = Exchange(turn, session, raw_frames=self.raw_frames)
            exchange.remember(session.handle)
            while session.notices:
                await turn.note(session.notices.pop(0))
            return exchange
        for attempt in range(1, START_ATTEMPTS + 1):
            session = slot.session = Session(self.provider, self.driver(launch, conversation))
            exchange = Exchange(turn, session, raw_frames=self.raw_frames)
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

    async def _answer(self, exchange: Exchange, message: Message | None) -> Done | Lost | Message:
        """Prompt until nothing is left to say: no late steering, and no output to correct.

        A `Message` is what to say next, in a new process with a wider sandbox.
        """
        turn = self.turn
        if boundary := turn.boundary:
            boundary.watched = exchange.session.confinement
        while True:
            done = await exchange.prompt(message)
            if isinstance(done, Lost) or turn.parked or turn.ledger.wish:
                return done
            if boundary and (granted := await boundary.widen()):
                turn.record(message := Message("user", granted))
                await checkpoint(turn)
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
            await checkpoint(turn)
