"""Gets a turn onto its tape: as a new one, as one to resume, or as one that has its result."""

import asyncio
import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from turnkit.core.errors import (
    HookError,
    NotFound,
    NotInstalled,
    TapeWaiting,
    UsageError,
    raised,
)
from turnkit.core.ids import new_id
from turnkit.core.interactions import Answer, Defer
from turnkit.core.messages import Message, Prompt, user_message
from turnkit.core.results import TurnResult
from turnkit.core.value import encode
from turnkit.policy import Policy
from turnkit.tape import Marked, MarkTaken, Tapes, Writer
from turnkit.tape import records as r
from turnkit.tape.requests import expired
from turnkit.tape.view import View
from turnkit.turn.board import board_of, may_defer
from turnkit.turn.context import Context
from turnkit.turn.dispatch import check_portable, ticket_of
from turnkit.turn.ledger import Ledger, load_ledger
from turnkit.turn.lifecycle import abandon, establish, play, release
from turnkit.turn.options import Demand, TurnOptions, check_turn_options, folder
from turnkit.turn.output import Expected
from turnkit.turn.results import final_result, outcome
from turnkit.turn.resuming import check_resumption, delegate_folder
from turnkit.turn.spending import caps_cost
from turnkit.turn.terms import as_defaults, difference, misfit, restored_options, settings_of
from turnkit.turn.turn import Turn

if TYPE_CHECKING:
    from turnkit.turn.agent import Agent

log = logging.getLogger("turnkit")


@dataclass(slots=True)
class Elsewhere:
    """A turn that some live holder is running or, with a ticket, that is for workers to run."""

    id: str
    tape: str
    ticket: str | None = None


Admitted = Turn | TurnResult[Any] | Elsewhere


class Admission:
    """One call of `run`, `stream`, `start` or `resume`. Checks everything before any I/O."""

    def __init__(
        self, agent: "Agent", output: Any, options: TurnOptions, parent: Turn | None = None
    ) -> None:
        self.tapes = parent.tapes if parent else agent.tapes
        check_turn_options(options, may_defer(self.tapes))
        agent.check_open()
        self._agent, self._options, self._parent = agent, options, parent
        self.expected = None if output is None else Expected(output)
        self._ticket: str | None = None
        self._uncontested = False
        """Whether the turn was announced, and nobody has written to its tape since."""

    async def run(self, admitted: Admitted) -> TurnResult[Any]:
        assert not isinstance(admitted, Elsewhere)
        if isinstance(admitted, Turn):
            return await play(admitted)
        return outcome(admitted, self.expected)

    async def start(self, prompt: Prompt, ticket: str | None = None) -> Admitted:
        """Make a turn durable. With a ticket or a dispatcher, leave its tape to a worker."""
        if ticket or self._agent.dispatcher:
            check_portable(self._options)
            self._ticket = ticket or new_id()
        turn = await self.begin(prompt, wait=False)
        if not isinstance(turn, Turn) or self._uncontested:
            return turn
        try:
            await establish(turn)
        except BaseException:
            await release(turn)
            raise
        if not turn.ledger.queued:
            return turn
        await release(turn)
        return Elsewhere(turn.id, turn.tape, self._ticket)

    async def begin(self, prompt: Prompt, *, wait: bool = True) -> Admitted:
        """A new turn, or the one that has this id already. `wait` is for the latter."""
        options, tapes = self._options, self.tapes
        message = user_message(prompt)
        cwd = folder(options.get("cwd") or self._agent.setup.cwd)
        shape = self.expected.shape if self.expected else None
        capped = caps_cost(options.get("budget"), self._parent)
        self._agent.check(Demand(cwd, shape, capped, message.attachments))
        id, digest = options.get("id"), None
        if id is not None:
            # A delegate's prompt comes back from its caller's tape, where it may be redacted.
            digest = "" if self._parent else _digest(message)
            known = board_of(tapes).ledgers.get(options.get("tape") or "")
            announced = known is not None and known.place[0] == _announcement(id)
            if not announced and (earlier := await self._earlier(id, digest, cwd, wait)):
                return earlier
        turn_id, name = id or self._ticket or new_id(), options.get("tape") or tapes.new_name()
        canned = None
        if self._agent.setup.hooked:
            context = Context(options.get("deps"), options.get("caller"), name, turn_id, cwd)
            message, canned = await self._intercept(context, message)
        if canned is not None:  # That answer is known only here, and needs no worker.
            self._ticket = None
        writer, ledger = await self._hold_in_line(name)
        try:
            # A used id fails the commit, but by then an unfinished turn would be written off.
            if id is None or not (ledger.unfinished and await tapes.marked(r.TURN + id)):
                turn = await self._open(writer, ledger, turn_id, cwd, message, digest)
                turn.canned = canned
                return self._enrol(turn)
        except MarkTaken:
            pass
        except BaseException:
            await writer.release()
            raise
        await writer.release()  # The same id was submitted twice at once, and the other won.
        return await self.begin(prompt, wait=wait)

    async def _hold_in_line(self, name: str) -> tuple[Writer, Ledger]:
        """A turn that is for workers keeps its place on its tape while no worker holds that."""
        while True:
            writer = await self.tapes.hold(name)
            try:
                ledger = await self._ledger(writer)
            except BaseException:
                await writer.release()
                raise
            started, seen = ledger.started, writer.head
            if not started or ledger.ended or "ticket" not in started.settings:
                return writer, ledger
            if started.turn_id == self._options.get("id"):  # Submitted twice at once.
                return writer, ledger
            await writer.release()
            async for entry in self.tapes.follow(name, seen):
                if entry.kind == r.KINDS[r.Ended]:
                    break

    async def _open(
        self, writer: Writer, ledger: Ledger, id: str, cwd: str, prompt: Message, digest: str | None
    ) -> Turn:
        agent, options = self._agent, self._options
        if ledger.turn_id and ledger.unfinished:
            if ledger.ended or ledger.requests:
                raise TapeWaiting(
                    f"the last turn on tape {writer.name!r} waits: decide its requests and resume "
                    "it, or cancel it"
                )
            orphan = Turn(agent, ledger.turn_id, self.tapes, writer, ledger, {}, cwd)
            await abandon(orphan, "its host died, and a new turn began on its tape")
        if writer.head == 0 and agent.keeps_view:
            ledger.view = View()
        turn = self._turn(writer, ledger, id, options, cwd)
        marks = [r.TURN + id, r.UNFINISHED + id]
        if self._ticket:
            marks.append(r.TICKET + self._ticket)
        settings = settings_of(turn, digest, self._ticket)
        started = r.Started(id, agent.name, False, settings, ledger.rules, tuple(ledger.bequest))
        turn.record(started, marks)
        turn.record(prompt)
        if digest is not None and not self._uncontested:
            await establish(turn)
        return turn

    async def _earlier(self, id: str, digest: str, cwd: str, wait: bool) -> Admitted | None:
        if (marked := await self.tapes.marked(r.TURN + id)) is None:
            return None
        first = cast(r.Started, marked.entry.record())
        other = "prompt" if first.settings.get("digest", digest) != digest else None
        if not (other or self._parent):
            other = difference(first, marked.tape, self._agent, cwd, self._options)
        if other:
            raise UsageError(f"the id {id!r} belongs to a turn with another {other}")
        if not wait and (ticket := ticket_of(marked)):
            return await final_result(self.tapes, id) or Elsewhere(id, marked.tape, ticket)
        return await self.resume(marked.tape, id, wait=wait)

    async def resume(self, tape: str, id: str | None = None, *, wait: bool = True) -> Admitted:
        """The tape's last turn, or the turn `id` on it."""
        tapes = self.tapes
        if id is None:
            await tapes.info(tape)  # Raises for an unknown tape, which `hold` would make.
        elif result := await final_result(tapes, id):
            return result
        if (writer := await tapes.hold(tape, wait=wait)) is None:
            return Elsewhere(id or "", tape)
        try:
            admitted = await self._reopen(writer, await self._ledger(writer), id)
            if isinstance(admitted, Turn):
                return self._enrol(admitted)
        except BaseException:
            await writer.release()
            raise
        await writer.release()
        return admitted

    async def _reopen(self, writer: Writer, ledger: Ledger, id: str | None) -> Admitted:
        started, ended = ledger.started, ledger.ended
        if started is None:
            raise NotFound(f"tape {writer.name!r} has no turn to resume")
        if not ledger.unfinished or id not in (None, started.turn_id):
            result = await final_result(self.tapes, id or started.turn_id)
            assert result is not None
            return result
        settings = started.settings
        options = restored_options(settings, self._options)
        attended = not isinstance(options.get("interactions"), Defer | None)
        undecided = ledger.undecided
        if ended and undecided and not (attended or ledger.wish or any(map(expired, undecided))):
            delegated = (request for request in ended.pending if request.tape != writer.name)
            return replace(ended, output=None, pending=(*undecided, *delegated))
        cwd = settings["cwd"]
        if not ledger.wish:
            if parent := self._parent:
                cwd = delegate_folder(ledger, parent.ledger, parent.cwd)
            elif "parent" in settings:  # Whose rules would not bind it.
                raise UsageError(f"this is a delegate's turn: resume tape {settings['parent']!r}")
            else:
                cwd = folder(options.get("cwd") or cwd)
            deps, caller = options.get("deps"), options.get("caller")
            context = Context(deps, caller, writer.name, started.turn_id, cwd)
            capped = caps_cost(options.get("budget"), parent)
            await check_resumption(self._agent, self.tapes, ledger, self.expected, context, capped)
        turn = self._turn(writer, ledger, started.turn_id, options, cwd)
        if (policy := Policy(**settings["policy"])) != turn.setup.policy:
            turn.gate.also(policy)  # Whoever resumes a turn cannot widen what it may do.
        turn.record(r.Started(turn.id, self._agent.name, resumed=True))
        return turn

    def _turn(
        self, writer: Writer, ledger: Ledger, id: str, options: TurnOptions, cwd: str
    ) -> Turn:
        return Turn(
            self._agent, id, self.tapes, writer, ledger, options, cwd, self.expected, self._parent
        )

    def _enrol(self, turn: Turn) -> Turn:
        board_of(self.tapes).live[turn.id] = turn
        self._agent.turns[turn] = asyncio.Event()
        return turn

    async def _ledger(self, writer: Writer) -> Ledger:
        self._agent.check_open()  # It may have been closed during the wait for the tape.
        known = board_of(self.tapes).ledgers.pop(writer.name, None)
        if known and known.place[0] == _announcement(self._options.get("id")):
            self._uncontested = writer.head == known.place[1] and not self._ticket
            known.place = (writer.uid, known.place[1])
        return await load_ledger(self.tapes, writer, known)

    async def _intercept(
        self, context: Context[Any], prompt: Message
    ) -> tuple[Message, str | None]:
        try:
            opinion = await self._agent.setup.hooks.on_input(context, prompt.text)
        except Exception as error:
            raise HookError(f"a hook {raised(error)}") from error
        if isinstance(opinion, Answer):
            return prompt, "\n".join(opinion.each)
        return prompt if opinion is None else user_message([opinion, *prompt.attachments]), None


async def readmit(
    agent: "Agent", first: Marked, output: Any, options: TurnOptions
) -> Admitted | None:
    """Admit a turn that nobody has asked for. None, and a warning, if this agent cannot run it."""
    started = cast(r.Started, first.entry.record())
    output = output if "output" in started.settings else None
    admission = Admission(agent, output, as_defaults(options, started.settings))
    cause: object = misfit(agent, started, admission.expected)
    try:
        if not cause:
            return await admission.resume(first.tape, started.turn_id, wait=False)
    except (UsageError, NotInstalled) as error:  # Such as a folder that this machine lacks.
        cause = error
    log.warning("cannot resume turn %s: %s", started.turn_id, cause)
    return None


def announce_first_turn(tapes: Tapes, tape: str, head: int, id: str) -> None:
    """Vouch that `id` is new, and that the tape has no turn, but all it takes to begin that one.

    The turn then begins with no read and no commit, unless another process gets there first.
    """
    ledger = Ledger()
    ledger.place = (_announcement(id), head)
    board_of(tapes).remember(tape, ledger)


def _announcement(id: str | None) -> object:
    """Stands in for the tape's uid, which only its holder learns."""
    return "announced", id


def _digest(prompt: Message) -> str:
    import hashlib

    return hashlib.sha256(encode(prompt)).hexdigest()[:32]
