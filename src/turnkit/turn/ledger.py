"""Where a tape's last turn stands: a fold of its records.

A running turn applies each record as it writes it, and another process gets the same state by
reading them back. That is all there is to resuming.
"""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from turnkit.core.calls import Call
from turnkit.core.errors import UsageError
from turnkit.core.events import Notice
from turnkit.core.interactions import Allow, ApprovalRequest, Request
from turnkit.core.messages import Message
from turnkit.core.results import TurnResult, Usage
from turnkit.policy import Policy
from turnkit.tape import Entry, Tapes, Writer
from turnkit.tape import records as r
from turnkit.tape.view import MAX_BRIEFED_RESULT, View, shorten
from turnkit.turn.options import SANDBOX_ACCESS


class Ledger:
    def __init__(self) -> None:
        self.place: tuple[object, int] = (None, 0)
        """The tape's uid and the last entry applied, while no turn holds this."""
        self.view: View | None = None
        """Kept only for agents that build their own requests."""
        self.handle: r.Handle | None = None
        """The provider's conversation, if it holds all that this turn has done."""
        self.handle_turn: str | None = None
        """The turn that recorded `handle`."""
        self.handle_owner: str | None = None
        """In a fork: the tape whose conversation `handle` is."""
        self._begin(None)

    def _begin(self, started: r.Started | None) -> None:
        self.started = started
        self.ended: TurnResult[object] | None = None
        self.queued = bool(started and "ticket" in started.settings)
        """Whether the turn was handed to workers, and none has taken it up yet."""
        self.anchored = False
        """Whether the context has restarted in this turn, so that `handle` ends with it."""
        self.crashed = False
        """Whether a host died in this turn, and no provider has taken the turn up since."""
        self.rules = started.rules if started else ()
        self.cut = list(started.cut) if started else []
        self.earlier: r.Handle | None = None
        """The provider's conversation as the turn before left it."""
        self.aborted: tuple[str, list[r.Finished]] = "", []
        """The prompt and the effects of the turn before, if it did not end in good order."""
        self.prompt: Message | None = None
        self.text = ""
        self.usage = Usage()
        self.steps = 0
        self.fallbacks = 0
        """How many agents of a `Fallback` have given the turn up."""
        self.heard: int | None = None
        """From a resumption until a provider takes the turn up: how many of `done` it knows of."""
        self.calls = 0
        self.running: dict[str, r.Called] = {}
        self.done: dict[str, r.Finished] = {}
        """Each with its call, and with its output cut short."""
        self.requests: dict[str, Request] = {}
        """Those that are undecided, or whose decision no call has used yet."""
        self.decisions: dict[str, r.Decided] = {}
        self.inbox: list[str] = []
        """Steering messages that the model has not been given."""
        self.steered = False
        self.wish: str | None = None
        """`cancel` or `interrupt`, once someone has asked for it."""

    @property
    def turn_id(self) -> str | None:
        return self.started.turn_id if self.started else None

    @property
    def unfinished(self) -> bool:
        return self.started is not None and (self.ended is None or self.ended.status == "waiting")

    @property
    def undecided(self) -> list[Request]:
        return [request for id, request in self.requests.items() if id not in self.decisions]

    @property
    def grants(self) -> list[ApprovalRequest]:
        """The approvals that no call has used yet."""
        return [request for request in self.approved if request.call.name != SANDBOX_ACCESS]

    @property
    def approved(self) -> list[ApprovalRequest]:
        """Those, and the grants that widen the sandbox."""
        return [
            request
            for id, request in self.requests.items()
            if isinstance(request, ApprovalRequest)
            and id in self.decisions
            and isinstance(self.decisions[id].decision, Allow)
        ]

    @property
    def denied(self) -> tuple[Call, ...]:
        return tuple(f.call for f in self.done.values() if f.status == "denied" and f.call)

    @property
    def effects(self) -> list[r.Finished]:
        """The calls that ran to their end, and may have changed something."""
        ran = (f for f in self.done.values() if f.status in ("completed", "failed"))
        return [result for result in ran if result.call and acts(result.call)]

    @property
    def _failed(self) -> bool:
        return self.ended is not None and self.ended.error is not None

    @property
    def bequest(self) -> list[r.Cut]:
        """The cuts that bind the next turn. One that failed does not use up those that it got."""
        got = self.started.cut if self.started else ()
        return [cut for cut in self.cut if cut not in got or (cut.lost and self._failed)]

    def fold(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.apply(entry.record(), entry.turn_id)

    def apply(self, record: r.Record | None, turn_id: str | None) -> None:
        if self.view is not None:
            self.view.apply(record)
        if isinstance(record, r.Started):
            self._start(record)
        elif isinstance(record, r.Forked):
            self._fork(record)
        elif self.started and turn_id == self.started.turn_id:
            self._advance(record)
        elif isinstance(record, Message | r.Anchor):  # The provider has not seen this.
            self.handle = None

    def _start(self, record: r.Started) -> None:
        if record.resumed and record.turn_id == self.turn_id:
            if self.queued:
                self.queued = False
                return
            self.crashed, self.ended = self.crashed or self.ended is None, None
            self.heard = len(self.done) if self.heard is None else self.heard
            return
        earlier = None if self.anchored else self.handle
        aborted = self.prompt.text if self.prompt else "", self.effects if self._failed else []
        self._begin(record)
        self.earlier, self.handle, self.aborted = earlier, None, aborted

    def _fork(self, record: r.Forked) -> None:
        if not record.at_head or self.unfinished or self.anchored or self._failed:
            self.handle = None
        self.handle_owner = self.handle_owner or record.source
        lost = [cut for cut in self.bequest if cut.lost]
        self._begin(None)
        self.cut = lost

    def _advance(self, record: r.Record | None) -> None:
        match record:
            case Message(role="assistant", parent=None):
                self.text = record.text or self.text
                self.steps += 1
            case r.Spent():
                self.usage += record.usage
                self.calls += record.calls
            case r.Called():
                self._call(record)
            case r.Finished():
                self._finish(record)
            case Message(role="user"):
                self.prompt = self.prompt or record
                if self.inbox and self.inbox[0] == record.text:
                    del self.inbox[0]
                    self.steered = True
            case r.Ended():
                self.ended = record.result
            case r.Asked():
                self.requests[record.request.id] = record.request
            case r.Deferred() if request := self.requests.get(record.request_id):
                self.requests[request.id] = replace(request, expires=record.expires)
            case r.Decided():
                self.decisions[record.request_id] = record
                if isinstance(record.decision, Allow) and record.decision.rule:
                    self._allow(record.decision.rule)
            case r.Noted(event=Notice(code="fallback")):
                self.fallbacks += 1
            case r.Anchor():
                self.anchored = True
            case r.Handle():
                self.handle, self.handle_turn, self.handle_owner = record, self.turn_id, None
                self.crashed, self.heard = False, None
            case r.Control(action="steer"):
                self.inbox.append(record.text)
            case r.Control() if self.wish != "cancel":
                self.wish = record.action

    def _allow(self, rule: str) -> None:
        with suppress(UsageError):  # `decide` cannot check it, and it would fail every later call.
            Policy(allow=[rule])
            self.rules = tuple(dict.fromkeys((*self.rules, rule)))

    def _call(self, called: r.Called) -> None:
        self.calls += 1
        self.running[called.call.id] = called
        if called.grant:
            self.requests.pop(called.grant, None)
        if self.cut:
            self.cut = [cut for cut in self.cut if cut.key != called.key]

    def _finish(self, result: r.Finished) -> None:
        called = self.running.pop(result.call_id, None)
        if called and result.status == "interrupted":
            # A command is killed with its turn, but a function's or a server's work may go on.
            lost = result.lost or is_function(called.call) or called.call.kind == "other"
            self.cut.append(r.Cut(called.call, called.key, lost and not called.idempotent))
        elif called and result.status == "failed" and (result.lost or is_function(called.call)):
            lost = result.lost and not called.idempotent
            self.cut.append(r.Cut(called.call, called.key, lost, failed=True))
        output = shorten(result.output, MAX_BRIEFED_RESULT)
        call = called.call if called else result.call
        self.done[result.call_id] = r.Finished(result.call_id, result.status, output, (), call)
        for id in [id for id in self.requests if id in self.decisions]:
            if call_id_of(self.requests[id]) == result.call_id:
                del self.requests[id]


def acts(call: Call) -> bool:
    return call.kind not in ("read", "search") and call.standing != "bookkeeping"


def is_function(call: Call) -> bool:
    return call.standing in ("trusted", "approval") and call.kind != "delegate"


def delegate_id(turn_id: str | None, key: str) -> str:
    """The id of the turn that a call with this idempotency key delegates."""
    return f"{turn_id}/{key}"


def call_id_of(request: Request) -> str:
    return request.call.id if isinstance(request, ApprovalRequest) else request.call_id


async def load_ledger(tapes: Tapes, writer: Writer, known: Ledger | None) -> Ledger:
    """Catch `known` up with the tape, or else read the tape's last turn."""
    name, head = writer.name, writer.head
    if known is not None and known.place[0] == writer.uid:
        ledger, after = known, known.place[1]
    else:
        ledger, after = Ledger(), head and await _last_turn_start(tapes, name, head)
    while after < writer.head:  # Decisions and wishes may come in while this reads.
        head = writer.head
        ledger.fold(await tapes.read(name, after=after, before=head + 1))
        after = head
    return ledger


async def read_ledger(tapes: Tapes, name: str) -> Ledger:
    """The tape's last turn as it stands now, for one who does not hold the tape."""
    ledger, head = Ledger(), (await tapes.info(name)).head
    ledger.fold(await tapes.read(name, after=await _last_turn_start(tapes, name, head)))
    return ledger


async def _last_turn_start(tapes: Tapes, name: str, head: int) -> int:
    """The id before the first entry of the tape's last turn."""
    before = head + 1
    kinds = [r.KINDS[r.Started]]
    while found := await tapes.read(name, kinds=kinds, before=before, newest_first=True, limit=1):
        before = found[0].id
        if not found[0].payload.get("resumed"):
            return before - 1
    return head
