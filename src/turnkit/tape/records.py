"""What turns write on a tape: the payload of each kind of entry, and the marks that index them.

These shapes are stored, so a field may be added with a default but never renamed or removed.
"""

from datetime import datetime
from typing import Any, Literal

from turnkit.core.calls import Call, FinalStatus
from turnkit.core.events import Notice, PlanUpdated, Retrying
from turnkit.core.interactions import Allow, Answer, Deny, Request
from turnkit.core.messages import Attachment, Message
from turnkit.core.results import TurnResult, Usage
from turnkit.core.value import Value


class Cut(Value, frozen=True):
    """A call that started and never finished. A repeat of it inherits its idempotency key."""

    call: Call
    key: str
    lost: bool = False
    """Whether its outcome is unknown, and it is not idempotent: a repeat then needs approval."""
    failed: bool = False
    """Whether it is a function that raised or timed out, which may have been after its effect."""


class Started(Value, frozen=True):
    """A turn begins or resumes."""

    turn_id: str
    agent: str
    resumed: bool = False
    settings: dict[str, Any] = {}  # noqa: RUF012
    """What `resume` restores: the folder, the policy and the like."""
    rules: tuple[str, ...] = ()
    """Rules that handlers have allowed for the rest of the tape, carried from turn to turn."""
    cut: tuple[Cut, ...] = ()
    """The calls that the turn before left unfinished."""


class Called(Value, frozen=True):
    """The gate let a call through. Durable before its tool starts."""

    call: Call
    key: str
    """The idempotency key."""
    grant: str | None = None
    """The id of the approved request that this call used up."""
    idempotent: bool = False


class Finished(Value, frozen=True):
    """A call has its final status."""

    _sensitive = ("output",)

    call_id: str
    status: FinalStatus
    output: str = ""
    attachments: tuple[Attachment, ...] = ()
    call: Call | None = None
    """The call, if it never started and so has no `call` entry."""
    lost: bool = False
    """Whether its outcome is unknown: the host died while it ran, or it timed out."""


class Asked(Value, frozen=True):
    """Durable before anyone is asked."""

    request: Request


class Deferred(Value, frozen=True):
    """The handler put a request off until `expires`."""

    request_id: str
    expires: datetime


class Decided(Value, frozen=True):
    """Anyone may append this, without the lease. The entry's date says when."""

    request_id: str
    decision: Allow | Deny | Answer
    by: str


class Control(Value, frozen=True):
    """A wish for a running turn. Anyone may append this, without the lease."""

    turn_id: str
    action: Literal["cancel", "interrupt", "steer"]
    text: str = ""


class Spent(Value, frozen=True):
    """What one model request used."""

    usage: Usage
    model: str | None = None
    delegated: bool = False
    """Whether this repeats what a delegate has on its own tape."""
    calls: int = 0
    """The tool calls that a delegate made."""


class Handle(Value, frozen=True):
    """The provider's id for its conversation, with what its driver needs to continue it."""

    provider: str
    id: str
    state: dict[str, Any] = {}  # noqa: RUF012


class Noted(Value, frozen=True):
    event: Notice | PlanUpdated | Retrying


class Anchor(Value, frozen=True):
    """Context restarts here, from the summary and the messages in `kept`."""

    name: str
    summary: str = ""
    kept: tuple[Message, ...] = ()


class Forked(Value, frozen=True):
    """The first entry of a fork's own, and the last of an import. All before it is history only."""

    source: str | None = None
    at_head: bool = False


class Ended(Value, frozen=True):
    """Durable before `run` returns. A turn that ends as `waiting` may start again."""

    result: TurnResult[Any]


class Part(Value, frozen=True):
    """A piece of an A2A message or artifact: text, a file's bytes, a file's URL, or else data."""

    _sensitive = ("text", "raw", "url", "data")

    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: Any = None
    filename: str = ""
    media_type: str = ""


class TaskOpened(Value, frozen=True):
    """An A2A server has accepted a task. Its turn has the same id, and may begin much later."""

    id: str
    context_id: str
    caller: str
    tape: str
    """Where its turn runs."""
    after: str | None = None
    """The task whose history it continues."""


class TaskMessage(Value, frozen=True):
    """What an A2A caller sent: a task's prompt, or the reply to a request's questions."""

    message_id: str
    parts: tuple[Part, ...]
    request_id: str | None = None
    question: str = ""


class TaskArtifact(Value, frozen=True):
    """What a turn hands over beside its answer: to its A2A caller, or from a remote agent."""

    parts: tuple[Part, ...]
    name: str = ""
    direct: bool = False


class TaskClosed(Value, frozen=True):
    """An A2A task has its final state, which it reached at `micros`."""

    id: str
    context_id: str
    state: str
    micros: int
    reason: str = ""


class TaskPush(Value, frozen=True):
    """Where to post an A2A task's news. Without a URL, it only carries changes of marks."""

    _sensitive = ("url", "token", "credentials")

    id: str = ""
    url: str = ""
    token: str = ""
    scheme: str = ""
    credentials: str = ""
    version: str = "1.0"
    """That of the client which set it, and so of what it is posted."""


class JobBefore(Value, frozen=True):
    """A batch job's folder before a turn: a tree in git, if git can tell, and what differs."""

    tree: str | None = None
    files: dict[str, str] = {}  # noqa: RUF012
    """A fingerprint of each file that differs from the tree."""


class JobAfter(Value, frozen=True):
    """What a batch job's turn changed."""

    changed: tuple[str, ...] = ()
    by_git: bool = False
    not_before: float = 0.0
    """After a rate limit, the Unix time at which to go on."""


Record = (
    Started
    | Message
    | Called
    | Finished
    | Asked
    | Deferred
    | Decided
    | Control
    | Spent
    | Handle
    | Noted
    | Anchor
    | Forked
    | Ended
    | TaskOpened
    | TaskMessage
    | TaskArtifact
    | TaskClosed
    | TaskPush
    | JobBefore
    | JobAfter
)

KINDS: dict[type[Record], str] = {
    Started: "turn_started",
    Message: "message",
    Called: "call",
    Finished: "result",
    Asked: "request",
    Deferred: "deferral",
    Decided: "decision",
    Control: "control",
    Spent: "usage",
    Handle: "handle",
    Noted: "event",
    Anchor: "anchor",
    Forked: "fork",
    Ended: "turn_ended",
    TaskOpened: "task_opened",
    TaskMessage: "task_message",
    TaskArtifact: "task_artifact",
    TaskClosed: "task_closed",
    TaskPush: "task_push",
    JobBefore: "job_before",
    JobAfter: "job_after",
}

# A mark is a key, unique in its store, that points at one entry. These prefixes take an id.
TURN = "turn/"
"""On a turn's first entry, for good: an id can be used once."""
ENDED = "ended/"
"""On a turn's last entry, once it can never start again."""
UNFINISHED = "unfinished/"
"""On a turn's first entry, until the turn ends otherwise than as `waiting`."""
TICKET = "ticket/"
"""On the first entry of a turn that was handed to workers, for good. It takes a ticket."""
REQUEST = "request/"
"""On a request, for good."""
PENDING = "pending/"
"""On a request, until it is decided."""
DECISION = "decision/"
"""On a decision, for good: the first one wins."""
BUDGET = "budget/"
"""On each entry that draws on a named budget: the name, a slash and an id that sorts by time."""
