"""Carries out a driver's actions in one turn."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import msgspec

from turnkit.core.calls import TOO_DEEP, Call, is_too_deep
from turnkit.core.errors import ProtocolError
from turnkit.core.events import Notice, PlanUpdated, RawFrame, ReasoningDelta, Retrying, TextDelta
from turnkit.core.interactions import Answer, Defer, Deny
from turnkit.core.messages import Message
from turnkit.core.results import Usage
from turnkit.runtime.driver import (
    Action,
    Actions,
    Ask,
    Billed,
    Done,
    Gate,
    Invoke,
    Lost,
    Ready,
    Withdrawn,
)
from turnkit.runtime.session import Session
from turnkit.tape.records import Finished, Handle, Spent
from turnkit.tape.view import UNKNOWN_OUTCOME
from turnkit.turn.desk import answer_text
from turnkit.turn.ledger import call_id_of
from turnkit.turn.spending import spend
from turnkit.turn.turn import Turn

STOP_TIMEOUT = 3.0
"""Seconds for a CLI to confirm that it has stopped, once it is interrupted or parked."""
PARK_TIMEOUT = 5 * 60.0
"""Seconds that running calls get to finish, once another call is deferred."""

Outcome = Ready | Lost | Done


class Exchange:
    def __init__(self, turn: Turn, session: Session, *, raw_frames: bool) -> None:
        self._turn, self.session, self._driver = turn, session, session.driver
        self._raw_frames = raw_frames
        self._serving: dict[asyncio.Task[Any], str] = {}
        """The requests that are with the gate, a tool or the user, and their call ids."""
        self._hosted: set[str] = set()
        """The calls whose results come from here, not from the CLI."""
        self._estimated = 0.0
        self._stopping = False
        self._outcome: Outcome | None = None
        self._deadline: asyncio.Timeout | None = None

    async def open(self, timeout: float) -> Ready | Lost:
        outcome = await self._until(self._driver.open(), timeout)
        if not isinstance(outcome, Ready | Lost):
            raise ProtocolError(f"{self.session.name} did not start in {timeout:g} s")
        return outcome

    async def prompt(self, message: Message | None) -> Done | Lost:
        turn = self._turn
        turn.delivered = True
        turn.on_interrupt = self._interrupt
        if self._driver.provider.capabilities.steering:
            turn.on_steer = self._steer
        try:
            outcome = await self._until(self._driver.prompt(message), None)
        finally:
            turn.on_steer = turn.on_interrupt = None
        return outcome if isinstance(outcome, Done | Lost) else Done(reusable=False)

    async def close(self) -> None:
        """The CLI will say no more: end what it left open, but for what the turn waits on."""
        turn = self._turn
        for task in self._serving:
            task.cancel()
        if self._serving:
            await asyncio.wait(self._serving, timeout=STOP_TIMEOUT)
        for call_id in reversed(list(turn.ledger.running)):
            if not (turn.parked and call_id in self._hosted):
                await turn.finish(call_id, "interrupted", UNKNOWN_OUTCOME)

    async def _until(self, first: Actions, timeout: float | None) -> Outcome | None:
        self._outcome = None
        deadline = asyncio.timeout(timeout)
        try:
            async with deadline:
                self._deadline = deadline
                await self._perform(first)
                self._turn.heed()
                while self._outcome is None:
                    if (lines := await self.session.read()) is not None:
                        await self._receive(lines)
                    elif self._stopping:
                        break
                    elif isinstance(ending := await self.session.obituary(), Lost):
                        return ending
                    else:
                        raise ending
        except TimeoutError:
            if not deadline.expired():
                raise
        except (msgspec.MsgspecError, LookupError, TypeError, RecursionError) as error:
            name, kind = self.session.name, type(error).__name__
            raise ProtocolError(f"{name} sent a frame that cannot be read ({kind})") from error
        finally:
            self._deadline = None
        return self._outcome

    async def _receive(self, lines: Iterator[bytes]) -> None:
        emit, receive, raw_frames = self._turn.emit, self._driver.receive, self._raw_frames
        for line in lines:
            if raw_frames:
                await emit(RawFrame(line.decode(errors="replace")))
            for action in receive(line):
                if type(action) is TextDelta:
                    await emit(action)
                else:
                    await self._act(action)
            if self._outcome is not None:
                self.session.unread = list(lines)

    async def _perform(self, actions: Actions) -> None:
        for action in actions:
            await self._act(action)

    async def _act(self, action: Action) -> None:
        turn = self._turn
        match action:
            case TextDelta() | ReasoningDelta():
                await turn.emit(action)
            case bytes():
                self.session.link.write(action)
            case Message():
                await turn.say(action)
            case PlanUpdated() | Retrying() | Notice():
                await turn.note(action)
            case Gate():
                self._serve(action.call.id, lambda: self._gate(action))
            case Invoke():
                self._serve(action.call_id, lambda: self._invoke(action))
            case Ask():
                self._serve(action.call_id, lambda: self._ask(action))
            case Withdrawn():
                await self._withdraw(action.call_id)
            case Finished() if action.call_id not in self._hosted:
                id, status, call = action.call_id, action.status, action.call
                await turn.finish(id, status, action.output, action.attachments, call=call)
                self._park_if_quiet()
            case Spent():
                billed = self._driver.provider.bills_later
                priced = await spend(turn, action.usage, action.model, billed=billed)
                if action.usage.cost is None:
                    self._estimated += priced.cost or 0.0
            case Billed():
                estimated, self._estimated = self._estimated, 0.0
                await spend(turn, Usage(cost=action.cost - estimated), None)
            case Handle():
                self.remember(action)
            case Ready():
                self.remember(action.handle)
                self._outcome = action
            case Lost() | Done():
                self._outcome = action

    def remember(self, handle: Handle) -> None:
        self.session.handle = Handle(self.session.name, handle.id, handle.state)
        self._turn.record(self.session.handle)

    def _serve(self, call_id: str, request: Callable[[], Awaitable[Actions]]) -> None:
        """Answer beside the reading, since several requests can be open at once."""

        async def serve() -> None:
            try:
                await self._perform(await request())
            finally:
                del self._serving[task]
            self._park_if_quiet()

        if not self._stopping:  # Else it goes unanswered, and ends with the process.
            self._serving[task := self._turn.spawn(serve())] = call_id

    async def _gate(self, gate: Gate) -> Actions:
        turn = self._turn
        if gate.call.id in turn.ledger.running:
            return gate.reply(Deny("This call is running already."))
        if is_too_deep(gate.call.input):
            await turn.reject(Call(gate.call.id, gate.call.name, parent=gate.call.parent), TOO_DEEP)
            return gate.reply(Deny(TOO_DEEP))
        verdict = await turn.gate(gate.call, gate.describe)
        turn.parked |= isinstance(verdict, Defer)
        return gate.reply(verdict)

    async def _invoke(self, invoke: Invoke) -> Actions:
        turn, (id, name, input) = self._turn, (invoke.call_id, invoke.name, invoke.input)
        self._hosted.add(id)
        if is_too_deep(input):
            return invoke.reply(await turn.reject(Call(id, name, parent=invoke.parent), TOO_DEEP))
        if (tool := turn.setup.tools.get(name)) is None:
            return invoke.reply(await turn.reject(Call(id, name, input=input), "No such tool."))
        output = await turn.use(tool, id, input, invoke.parent)
        return () if output is None else invoke.reply(output)

    async def _ask(self, ask: Ask) -> Actions:
        turn, id = self._turn, ask.call_id
        self._hosted.add(id)
        input = {"questions": msgspec.to_builtins(ask.questions)}
        call = Call(id, "ask_user", input=input, parent=ask.parent, standing="bookkeeping")
        verdict = await turn.gate(call)
        reply = await turn.desk.ask(id, ask.questions) if isinstance(verdict, Call) else verdict
        if isinstance(reply, Defer):
            turn.parked = True
            return ()
        await turn.finish(id, "completed", answer_text(ask.questions, reply))
        return ask.reply(reply if isinstance(reply, Answer) else None)

    async def _withdraw(self, call_id: str) -> None:
        turn = self._turn
        tasks = [task for task, served in self._serving.items() if served == call_id]
        if self._stopping or not tasks:
            return
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=STOP_TIMEOUT)
        for request in turn.ledger.undecided:
            if call_id_of(request) == call_id:
                await turn.desk.withdraw(request, f"{self.session.name} withdrew the request.")
        await turn.finish(call_id, "interrupted", UNKNOWN_OUTCOME)

    def _steer(self) -> None:
        if not self._stopping and not self._turn.parked and self._outcome is None:
            for message in self._turn.take_steering():
                self._send(self._driver.steer(message.text))

    def _interrupt(self) -> None:
        if not self._stopping:
            for task in self._serving:
                task.cancel()
            self._stop(self._driver.interrupt())

    def _park_if_quiet(self) -> None:
        if not self._turn.parked or self._stopping or self._outcome is not None:
            return
        running = self._turn.ledger.running
        if self._serving or any(
            id not in self._hosted and called.call.kind != "delegate"
            for id, called in running.items()
        ):
            if not self._serving:
                self._give_up_in(PARK_TIMEOUT)
        else:
            self._stop(self._driver.park())

    def _stop(self, actions: Actions) -> None:
        self._stopping = True
        self._give_up_in(STOP_TIMEOUT)
        self._send(actions)

    def _send(self, actions: Actions) -> None:
        for action in actions:
            if isinstance(action, bytes):
                self.session.link.write(action)
            elif isinstance(action, Done):
                self._give_up_in(0)

    def _give_up_in(self, seconds: float) -> None:
        if self._deadline is not None and not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + seconds)
