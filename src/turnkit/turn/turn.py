"""The running turn, as a kind of agent is handed it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from msgspec.structs import replace

from turnkit.core.calls import Call, FinalStatus
from turnkit.core.errors import HookError, TurnCancelled
from turnkit.core.events import Notice, PlanUpdated, Retrying, ToolCall
from turnkit.core.interactions import Defer, Deny, Request
from turnkit.core.messages import Attachment, Message
from turnkit.core.results import KeptProcess
from turnkit.core.schema import ShapeError
from turnkit.core.value import encode, to_json
from turnkit.tape import Entry, Tapes, Writer
from turnkit.tape import records as r
from turnkit.tape.view import UNKNOWN_OUTCOME, View, load_view
from turnkit.turn.board import board_of
from turnkit.turn.context import Context, Describe, Parked
from turnkit.turn.desk import Desk
from turnkit.turn.gate import Gate
from turnkit.turn.hooks import NO_SCOPE, as_hook, within
from turnkit.turn.ledger import Ledger
from turnkit.turn.options import INTERACTION_TIMEOUT, TURN_TIMEOUT, TurnOptions
from turnkit.turn.outlet import Outlet
from turnkit.turn.output import Expected
from turnkit.turn.redaction import REDACTED, Redactor, redactor
from turnkit.turn.spending import caps_cost
from turnkit.turn.tools import Tool, ToolOutput

if TYPE_CHECKING:
    from turnkit.process import Child
    from turnkit.turn.agent import Agent
    from turnkit.turn.boundary import Boundary

T = TypeVar("T")
R = TypeVar("R", bound=r.Record)
Stop = BaseException | Literal["interrupted", "suspended"]


class Turn:
    def __init__(
        self,
        agent: "Agent",
        id: str,
        tapes: Tapes,
        writer: Writer,
        ledger: Ledger,
        options: TurnOptions,
        cwd: str,
        expected: Expected | None = None,
        parent: "Turn | None" = None,
    ) -> None:
        self.agent, self.setup = agent, agent.setup
        self.id, self.tape, self.cwd = id, writer.name, cwd
        self.tapes, self.writer, self.ledger = tapes, writer, ledger
        self.options, self.expected, self.parent = options, expected, parent
        self.callers: list[Turn] = parent.lineage if parent else []
        """The turns that it works for, the nearest first."""
        self.timeout = options.get("timeout", TURN_TIMEOUT)
        self.resumed = ledger.turn_id == id and not ledger.queued
        inherited = parent.redactor.secrets if parent and parent.redactor else ()
        self.redactor: Redactor | None = redactor((*agent.secrets(), *inherited), agent.keys(cwd))
        self.outlet = Outlet(options.get("sink"), self.redactor, self.stop)
        self.emit, self.commit = self.outlet.emit, writer.commit
        patience = options.get("interaction_timeout", INTERACTION_TIMEOUT)
        self.desk = Desk(self, options.get("interactions"), patience)
        self.gate = Gate(self)
        self.budget = budget = options.get("budget")
        self.tally = board_of(tapes).tally(budget.name) if budget and budget.name else None
        self.caps_cost: bool = caps_cost(budget, parent)
        self.records = 0
        """How many this has written. A follower reads the tape again when it changes."""
        self.watchers: list[Callable[[r.Record], None]] = []
        """Each sees every record as it is written, with secrets taken out."""
        self.canned: str | None = None
        """What a hook answered in the model's place."""
        self.delivered = self.resumed
        self.answered = False
        """Whether it is too late to steer."""
        self.parked = False
        """Whether the turn is to end as `waiting`."""
        self.delegated: list[Request] = []
        """What parked delegates wait for."""
        self.children: set[Child] = set()
        self.used_boundary: Boundary | None = None
        """`boundary`, once something has asked for it."""
        self.kept: list[KeptProcess] = []
        self.tasks: set[asyncio.Task[Any]] = set()
        self.stopped: Stop | None = None
        self.scope: asyncio.Timeout | None = None
        self.on_steer: Callable[[], None] | None = None
        self.on_interrupt: Callable[[], None] | None = None
        """Set by an agent that stops more gently than by being cancelled."""
        writer.on_foreign, writer.on_lost = self._foreign, self.stop

    @property
    def lineage(self) -> list["Turn"]:
        """This turn, and those that it works for."""
        return [self, *self.callers]

    @property
    def boundary(self) -> "Boundary | None":
        """None if the turn has no sandbox."""
        if self.setup.sandbox is None:
            return None
        if self.used_boundary is None:
            from turnkit.turn.boundary import Boundary

            self.used_boundary = Boundary(self)
        return self.used_boundary

    def clean(self, value: T) -> T:
        return self.redactor.value(value) if self.redactor else value

    def context(self, call_id: str = "", describe: Describe | None = None) -> Context[Any]:
        key = called.key if (called := self.ledger.running.get(call_id)) else ""
        deps, caller = self.options.get("deps"), self.options.get("caller")
        return Context(deps, caller, self.tape, self.id, self.cwd, call_id, key, self, describe)

    def record(self, record: R, marks: Sequence[str] = (), clears: Sequence[str] = ()) -> R:
        """Append to the tape, and give what was written. It is durable after the next `commit`."""
        if self.tally and isinstance(record, r.Spent | r.Called):
            marks = (*marks, self.tally.draw(record))
        cleaned, payload = record, encode(record)
        if self.redactor and (cleaned := self.redactor.value(record, payload)) is not record:
            payload = encode(cleaned)
            if isinstance(record, r.Finished):  # So that no later request shows the secret.
                record = cleaned
        self.writer.add(cleaned, self.id, marks, clears, payload)
        self.ledger.apply(record, self.id)
        for watcher in self.watchers:
            watcher(cleaned)
        self.records += 1
        self.outlet.wake()
        return cleaned

    async def note(self, event: Notice | PlanUpdated | Retrying) -> None:
        """Report an event that followers of the tape should see as well."""
        if isinstance(event, Retrying) and event.parent is None:
            shown = len(self.outlet.restart())
            event = Retrying(event.attempt, event.reason, event.delay, shown)
        self.record(r.Noted(event))
        await self.emit(event)

    async def say(self, message: Message) -> None:
        """Record a whole message of the model's, whose deltas have been emitted."""
        await self.outlet.flush()
        if message.parent is None:
            self.outlet.restart()
        self.record(message)
        if self.setup.hooked:
            await self.hook(self.setup.hooks.after_step(self.context(), message))

    async def finish(
        self,
        call_id: str,
        status: FinalStatus,
        output: str = "",
        attachments: tuple[Attachment, ...] = (),
        *,
        call: Call | None = None,
        lost: bool = False,
    ) -> None:
        """Give a running call its one final status. Pass `call` for one that never started."""
        if event := self.record_result(
            r.Finished(call_id, status, output, attachments, call, lost)
        ):
            rest = replace(event, output=None)  # The output is clean already, and may be huge.
            await self.emit(event, clean=self.clean(rest) is rest)
            if self.used_boundary and status != "denied":
                await self.used_boundary.notice(output)
            if self.setup.hooked:
                await self.hook(self.setup.hooks.after_call(self.context(call_id), event))

    def record_result(self, result: r.Finished) -> ToolCall | None:
        called = self.ledger.running.get(result.call_id)
        if (call := called.call if called else result.call) is None:
            return None
        return ToolCall.of(call, result.status, self.record(result).output)

    async def write_off(self, repeats: Callable[[r.Called], bool]) -> None:
        """End the calls that a dead process left running, but for those that will be repeated."""
        for called in list(self.ledger.running.values()):
            call = called.call
            # A delegate has its own prompt on its own tape.
            whole = call.kind == "delegate" or REDACTED not in to_json(call.input)
            if not (whole and repeats(called)) or self.gate.denies(call):
                await self.finish(call.id, "interrupted", UNKNOWN_OUTCOME, lost=True)

    async def use(
        self, tool: Tool, call_id: str, input: dict[str, Any], parent: str | None = None
    ) -> ToolOutput | None:
        """Gate and run one of the program's own tools. None means that the turn must wait."""

        def describe(input: dict[str, Any]) -> Call:
            call = tool.describe(call_id, input, self.cwd)
            return replace(call, parent=parent) if parent else call

        try:
            tool, input = tool.forward(input)
            proposed = describe(input)
        except ShapeError as mistake:
            malformed = Call(call_id, tool.spec.name, tool.kind, input, parent=parent)
            return await self.reject(malformed, mistake)
        if called := self.ledger.running.get(call_id):  # Idempotent, and cut short or parked.
            call = called.call
            await self.emit(ToolCall.of(call, "running"))
        else:
            verdict = await self.gate(proposed, describe, idempotent=tool.idempotent)
            if isinstance(verdict, Deny):
                return ToolOutput(verdict.reason, failed=True)
            if isinstance(verdict, Defer):
                self.parked = True
                return None
            call = verdict
        hooks, context, output = self.setup.hooks, self.context(call_id), None
        try:
            with within(hooks.around_call, context) if self.setup.hooked else NO_SCOPE:
                output = await tool.invoke(call.input, context)
        except Parked:
            self.parked = True
            return None
        except HookError:
            if output:  # The hook failed on its way out, so the tool has acted.
                await self._conclude(call_id, output)
            raise
        return await self._conclude(call_id, output)

    async def _conclude(self, call_id: str, output: ToolOutput) -> ToolOutput:
        if (boundary := self.used_boundary) and not boundary.watched:  # A CLI must be restarted.
            await boundary.notice(output.text)
            if granted := await boundary.widen():
                output = replace(output, text=f"{output.text}\n[{granted}]")
        status: FinalStatus = "failed" if output.failed else "completed"
        await self.finish(call_id, status, output.text, output.attachments, lost=output.lost)
        return output

    async def reject(self, call: Call, mistake: object) -> ToolOutput:
        """Fail a call that is too malformed to be judged, and tell the model why."""
        await self.finish(call.id, "failed", str(mistake), call=call)
        return ToolOutput(str(mistake), failed=True)

    async def hook(self, call: Awaitable[T]) -> T:
        with as_hook():
            return await call

    async def instructions(self) -> str:
        if not self.setup.hooked:
            return self.setup.instructions
        return await self.hook(self.setup.all_instructions(self.context()))

    async def view(self) -> View:
        """What the tape shows a model, kept current from here on."""
        if self.ledger.view is None:
            await self.writer.flush()
            self.ledger.view = await load_view(self.tapes, self.tape)
        return self.ledger.view

    def take_steering(self) -> Iterator[Message]:
        """Record each waiting steering message, as the model is about to be given it."""
        while self.ledger.inbox:
            self.record(message := Message("user", self.ledger.inbox[0]))
            yield message

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[Any]:
        """Run beside the agent, until the turn ends. If the work fails, so does the turn."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.stop(error)

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Time spent in here, waiting for a slot, does not count towards the timeout."""
        scope, now = self.scope, asyncio.get_running_loop().time
        if scope is None or self.stopped or scope.expired():
            yield
            return
        left = (scope.when() or 0) - now()
        scope.reschedule(None)
        try:
            yield
        finally:
            if not self.stopped:
                scope.reschedule(now() + left)

    def stop(self, reason: Stop) -> None:
        """End the turn from anywhere, even while its sink blocks. The first reason stands."""
        if self.stopped is None:
            self.stopped = reason
            if self.scope is not None and not self.scope.expired():
                self.scope.reschedule(0)

    def wish(self, control: r.Control) -> None:
        """Cancel, interrupt or steer the turn from its own process."""
        self.record(control)
        self.heed()

    def heed(self) -> None:
        if self.ledger.wish == "cancel":
            self.stop(TurnCancelled("the turn was cancelled"))
        elif self.ledger.wish == "interrupt":
            (self.on_interrupt or partial(self.stop, "interrupted"))()
        elif self.ledger.inbox and self.on_steer:
            self.on_steer()

    def _foreign(self, entry: Entry) -> None:
        record = entry.record()
        self.ledger.apply(record, entry.turn_id)
        if isinstance(record, r.Decided):
            self.desk.noticed(record)
        elif isinstance(record, r.Control):
            self.heed()
