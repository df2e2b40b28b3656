"""The one way to run a turn. A kind of agent supplies only what happens inside it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar, Unpack, cast, overload

from turnkit.core.errors import NotFound, TurnCancelled, TurnError, UsageError
from turnkit.core.messages import Prompt
from turnkit.core.results import Output, TurnResult
from turnkit.tape import Marked, Tapes
from turnkit.tape import records as r
from turnkit.turn.admission import Admission, Admitted, Elsewhere, readmit
from turnkit.turn.board import board_of
from turnkit.turn.dispatch import DELAYED, Dispatcher, ticket_of
from turnkit.turn.handle import Pipe, TurnHandle, TurnStream
from turnkit.turn.lifecycle import play
from turnkit.turn.options import Demand, ResumeOptions, Setup, TurnOptions
from turnkit.turn.output import Expected
from turnkit.turn.terms import is_left_to
from turnkit.turn.tools import Tool
from turnkit.turn.turn import Turn

H = TypeVar("H", bound=TurnHandle)

MAX_RECOVERING = 256
"""The turns that one call of `recover` runs at a time."""


class Agent(ABC):
    provider = ""
    """The name under which its conversation is recorded in a `handle` entry."""
    keeps_view = False
    """Whether it builds its requests from the tape."""

    def __init__(self, name: str, tapes: Tapes, setup: Setup) -> None:
        self.name = name
        self.tapes = tapes
        self.setup = setup
        self.turns: dict[Turn, asyncio.Event] = {}
        """Its turns in this process, each with an event that is set when it is off the tape."""
        self.dispatcher: Dispatcher | None = None
        """If set, `start` hands each turn to a worker."""
        self.closed = False
        self._background: set[asyncio.Task[Any]] = set()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    async def drive(self, turn: Turn) -> None:
        """Take the turn from where its ledger stands to its answer, or set `turn.parked`."""

    def check(self, demand: Demand) -> None:  # noqa: B027
        """Raise `UsageError` for a turn that cannot be honoured, before anything starts."""

    def check_open(self) -> None:
        if self.closed:
            raise UsageError(f"{self.name} is closed: its kit or runtime has been closed")

    def settings(self) -> dict[str, Any]:
        """What to record, beside the folder and the policy, for making this agent again."""
        return {}

    def keys(self, cwd: str) -> Iterable[str]:
        """The credentials that turnkit holds for this agent."""
        return ()

    def secrets(self) -> Iterable[str]:
        return self.setup.hooks.secrets()

    async def rest(self) -> None:  # noqa: B027
        """Let go of all that belongs to the running event loop. The agent stays usable."""

    @overload
    async def run(
        self, prompt: Prompt, *, output: type[Output], **options: Unpack[TurnOptions]
    ) -> TurnResult[Output]: ...
    @overload
    async def run(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[TurnOptions]
    ) -> TurnResult[Any]: ...
    async def run(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[TurnOptions]
    ) -> TurnResult[Any]:
        """Run a turn. Returns if it completes, waits or is interrupted; else raises `TurnError`."""
        admission = Admission(self, output, options)
        return await admission.run(await admission.begin(prompt))

    def run_sync(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[TurnOptions]
    ) -> TurnResult[Any]:
        """`run`, for a program with no event loop."""

        async def once() -> TurnResult[Any]:
            try:
                return await self.run(prompt, output=output, **options)
            finally:
                await self.rest()

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise UsageError("run_sync would block the running event loop: await agent.run(...)")
        return asyncio.run(once())

    async def resume(
        self, tape: str, *, output: Any = None, **options: Unpack[ResumeOptions]
    ) -> TurnResult[Any]:
        """Go on with a tape's last turn, after decisions or a crash. An ended one is not rerun."""
        admission = Admission(self, output, cast(TurnOptions, options))
        return await admission.run(await admission.resume(tape, options.get("id")))

    async def start(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[TurnOptions]
    ) -> TurnHandle:
        """Run a turn in the background. Returns once the turn is durable on its tape."""
        admission = Admission(self, output, options)
        admitted = await admission.start(prompt)
        if isinstance(admitted, Elsewhere) and admitted.ticket and self.dispatcher:
            sent = await self.dispatcher.dispatch(self.name, admitted.ticket)
            if not sent:
                await self.tapes.append(admitted.tape, DELAYED, admitted.id)
        return self._launch(TurnHandle, admission, admitted)

    @asynccontextmanager
    async def stream(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[TurnOptions]
    ) -> AsyncIterator[TurnStream]:
        """Run a turn as an iterator of events. Leaving the block cancels it."""
        pipe = Pipe(options.get("sink"))
        admission = Admission(self, output, options | {"sink": pipe.put})
        admitted = await admission.begin(prompt)
        stream = self._launch(TurnStream, admission, admitted)
        stream._pipe, task = pipe, stream._task
        if task:
            task.add_done_callback(pipe.close)
        else:
            pipe.close()
        try:
            yield stream
        finally:
            pipe.discard()
            if task and isinstance(admitted, Turn) and not task.done():
                admitted.stop(TurnCancelled("the turn's stream was closed"))
                await asyncio.wait([task])

    def _launch(self, kind: type[H], admission: Admission, admitted: Admitted) -> H:
        if isinstance(admitted, TurnResult):
            return kind(self, admitted.turn_id, admitted.tape, admission.expected)
        task = None
        if isinstance(admitted, Turn):
            self._background.add(task := asyncio.create_task(play(admitted)))
            task.add_done_callback(self._forget)
        return kind(self, admitted.id, admitted.tape, admission.expected, task)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._background.discard(task)
        if not task.cancelled():
            task.exception()  # The failure is on the tape, whether or not anyone asks for it.

    async def attach(self, id: str, *, output: Any = None) -> TurnHandle:
        """A handle on any turn in the store, whichever process runs it."""
        found = board_of(self.tapes).live.get(id) or await self.tapes.marked(r.TURN + id)
        if found is None:
            raise NotFound(f"there is no turn {id!r} in this store")
        return TurnHandle(self, id, found.tape, None if output is None else Expected(output))

    async def recover(
        self, *, output: Any = None, **options: Unpack[TurnOptions]
    ) -> list[TurnResult[Any]]:
        """Resume each turn of this agent's name that can go on and that no live host runs.

        Gives their results, failed ones too. A turn with an `output` type needs it passed here.
        Turns that were handed to workers are left to them.
        """
        room = asyncio.Semaphore(MAX_RECOVERING)

        async def take_up(marked: Marked) -> TurnResult[Any] | None:
            started = marked.entry.record()
            assert isinstance(started, r.Started)
            if ticket_of(marked) or not is_left_to(self, started):
                return None
            async with room:
                admitted = await readmit(self, marked, output, options)
                try:
                    return await play(admitted) if isinstance(admitted, Turn) else None
                except TurnError as error:
                    return error.result

        results = await asyncio.gather(*map(take_up, await self.tapes.marks(r.UNFINISHED)))
        return [result for result in results if result is not None]

    async def stop_turns(self, *, resumable: bool = False) -> None:
        """Cancel this agent's turns in this process or, if `resumable`, leave them to `recover`."""
        turns = dict(self.turns)
        for turn in turns:
            turn.stop("suspended" if resumable else TurnCancelled(f"{self.name} was closed"))
        for off_the_tape in turns.values():
            await off_the_tape.wait()
        if others := self._background - {asyncio.current_task()}:
            await asyncio.wait(others)

    def as_tool(self, name: str, description: str, *, output: Any = None) -> Tool:
        """A tool with which another agent gives this one a task."""
        from turnkit.turn.delegate import Delegate

        return Delegate(self, name, description, output)
