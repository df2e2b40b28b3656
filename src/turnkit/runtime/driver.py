"""What a driver is: the translation of one CLI's protocol, with no I/O on its way.

The runtime feeds it the process's lines and carries out the actions that it gives back, so a test
of a driver is a list of frames.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from turnkit.core.calls import Call
from turnkit.core.capabilities import Capabilities
from turnkit.core.errors import TurnError, UsageError
from turnkit.core.events import Notice, PlanUpdated, ReasoningDelta, Retrying, TextDelta
from turnkit.core.interactions import Answer, Question
from turnkit.core.messages import Message, ToolSpec
from turnkit.core.schema import Shape
from turnkit.process import Child
from turnkit.tape.records import Finished as Finished
from turnkit.tape.records import Handle as Handle
from turnkit.tape.records import Spent as Spent
from turnkit.turn.context import Describe
from turnkit.turn.gate import Verdict
from turnkit.turn.mcp import McpServer
from turnkit.turn.tools import ToolOutput

if TYPE_CHECKING:
    from turnkit.process.sandboxes import Needs, Sandbox


@dataclass(frozen=True)
class Provider:
    """The facts about a CLI that hold before it runs."""

    executable: str
    install: str
    """The command that installs it."""
    login: str
    """The command that logs in."""
    tested_version: str = ""
    variables: tuple[str, ...] = ()
    """The names of its own environment variables. One that ends in `*` is a prefix."""
    withheld: tuple[str, ...] = ()
    """Those among them that are not inherited, such as the marks of running inside the CLI."""
    bills_later: bool = False
    """Whether it gives an answer's cost as `Billed`, whatever the model."""
    exit_timeout: float = 2.0
    """Seconds that it gets to save its conversation and exit, before it is killed."""
    capabilities: Capabilities = field(default_factory=Capabilities)


@dataclass(frozen=True)
class Launch:
    """All that a process is started with. A warm one is reused only for an equal launch."""

    cwd: str
    executable: str
    env: dict[str, str] = field(repr=False)
    model: str | None = None
    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()
    """The program's own tools, which the CLI must offer and hand back as `Invoke`."""
    mcp_servers: dict[str, McpServer] = field(default_factory=dict)
    output: Shape[Any] | None = None
    trust_project: bool = False
    sandbox: "Sandbox | None" = None
    private: tuple[str, ...] = ()
    """What the sandbox must hide."""


@dataclass(frozen=True)
class Conversation:
    """The conversation that a process opens: a new one, if there is no handle."""

    handle: Handle | None = None
    fork: bool = False
    replay: tuple[Call, ...] = ()
    """Parked calls, now decided, that the driver said it `replays`. Each must come as a `Gate`."""
    prewarming: bool = False
    """Whether no prompt is waiting, so that more may be done before `Ready`."""


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: dict[str, str] = field(repr=False)
    cwd: str
    ports: tuple[int, ...] = ()
    """Where the CLI will listen for the driver."""


@dataclass(slots=True)
class Gate:
    """The CLI wants to make a call. Once it is let through, a `Finished` must follow.

    For a `Defer`, the call must not run and the model must not go on: `park` comes next.
    """

    call: Call
    reply: Callable[[Verdict], "Actions"]
    describe: Describe | None = None
    """Given where the CLI can run the call with other arguments."""


@dataclass(slots=True)
class Invoke:
    """The CLI calls one of the program's tools, which the runtime gates, runs and reports."""

    call_id: str
    name: str
    input: dict[str, Any]
    reply: Callable[[ToolOutput], "Actions"]
    """Not called if the call is deferred."""
    parent: str | None = None


@dataclass(slots=True)
class Ask:
    """The CLI has questions for the user. The runtime reports them as a call of `ask_user`."""

    call_id: str
    questions: tuple[Question, ...]
    reply: Callable[[Answer | None], "Actions"]
    """Not called if the questions are deferred."""
    parent: str | None = None


@dataclass(slots=True)
class Withdrawn:
    """The CLI no longer waits for the reply to a `Gate`, `Invoke` or `Ask`."""

    call_id: str


@dataclass(slots=True)
class Billed:
    """The dollars since the last `Billed`, from a CLI whose `Spent` cannot carry them."""

    cost: float


@dataclass(slots=True)
class Ready:
    """The conversation is open, and the gate is attached."""

    handle: Handle


@dataclass(slots=True)
class Lost:
    """The provider does not have the conversation. The runtime starts again, with a briefing."""


@dataclass(slots=True)
class Done:
    """The provider is idle: it has answered all that it was sent, or has stopped as asked."""

    output: str | dict[str, Any] | None = None
    """Its structured output, unchecked. Left out, the last message is taken for that."""
    reusable: bool = True
    """False if the process may still do work of its own, and so must not be kept warm."""


Action = (
    bytes  # For the CLI.
    | TextDelta
    | ReasoningDelta
    | Message  # A whole assistant message, after its deltas.
    | PlanUpdated
    | Retrying
    | Notice
    | Gate
    | Invoke
    | Ask
    | Withdrawn
    | Finished  # For a call that the gate let through or, with `call`, one that the CLI refused.
    | Spent  # One model request's own usage.
    | Billed
    | Handle  # Its id or state has changed.
    | Ready
    | Lost
    | Done
)
Actions = Iterable[Action]


class Link(Protocol):
    """The lines to and from a CLI. By default they are its standard input and output."""

    async def read_lines(self) -> list[bytes]:
        """At least one line, or none at the end. Cancelling it loses nothing."""

    def write(self, data: bytes, /) -> None: ...


class Driver(ABC):
    """One instance serves one process. A failure of the turn is raised, as a `TurnError`."""

    provider: ClassVar[Provider]

    def __init__(self, launch: Launch, conversation: Conversation) -> None:
        self.launch = launch
        self.conversation = conversation

    @classmethod
    def named_variables(cls, env: Mapping[str, str]) -> Iterable[str]:
        """The variables that the user's own settings name, and that the CLI so needs."""
        return ()

    @classmethod
    def logged_in(cls, env: Mapping[str, str]) -> bool | None:
        """Whether there is a login or a key; None if only trying can tell."""
        return None

    @classmethod  # noqa: B027
    def check(cls, launch: Launch) -> None:
        """Raise `UsageError` if this launch cannot be honoured or would not be safe."""

    @classmethod
    def needs(cls, env: Mapping[str, str]) -> "Needs":
        """Its state folders, and its model's address and key, for a sandbox."""
        raise UsageError(f"the driver of {cls.provider.executable} does not support a sandbox")

    @classmethod
    def replays(cls, call: Call, handle: Handle) -> bool:
        """Whether a new process can run this parked call with no help from the model."""
        return False

    @abstractmethod
    def command(self, scratch: str) -> Command:
        """How to start the CLI. `scratch` is a private folder that lasts as long as it does."""

    async def link(self, child: Child) -> Link:
        return child

    async def unlink(self) -> None:  # noqa: B027
        """Close what `link` opened."""

    @abstractmethod
    def open(self) -> Actions:
        """Begin the handshake, which ends in `Ready` or `Lost`."""

    @abstractmethod
    def prompt(self, message: Message | None) -> Actions:
        """Begin an answer, which ends in `Done`. None: the replayed calls are all there is."""

    @abstractmethod
    def receive(self, line: bytes) -> Actions: ...

    def steer(self, text: str) -> Actions:
        """Add a message to the running answer. `Done` then waits until it is answered too."""
        raise NotImplementedError

    def interrupt(self) -> Actions:
        """Stop the answer, so that the conversation can go on in another process."""
        return (Done(),)

    def park(self) -> Actions:
        """As `interrupt`, once all that is left of the answer waits on deferred requests."""
        return self.interrupt()

    def explain(self, stderr: str) -> TurnError | Lost | None:
        """What it means that the process exited early with this on stderr, if that is known."""
        return None
