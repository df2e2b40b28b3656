"""What a script can make the model do, in words that name no provider."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal, Self, TypeAlias

from turnkit.core.errors import UsageError
from turnkit.testing.request import Request


@dataclass(frozen=True)
class Say:
    """Text, in deltas of `chunk` characters (one delta by default), `pace` seconds apart."""

    text: str
    chunk: int | None = None
    pace: float = 0.0
    stop: Literal["length", "filter"] | None = None

    def __post_init__(self) -> None:
        if self.chunk is not None and self.chunk < 1:
            raise UsageError(f"chunk must be at least 1, not {self.chunk}")
        if self.stop not in (None, "length", "filter"):
            raise UsageError(f'stop must be "length" or "filter", not {self.stop!r}')


@dataclass(frozen=True)
class Think:
    """Reasoning, signed where the wire has signatures."""

    text: str


@dataclass(frozen=True)
class Shell:
    """Run a command."""

    command: str
    description: str = "Run a command"


@dataclass(frozen=True)
class Read:
    """Read a file."""

    path: str | PathLike[str]


@dataclass(frozen=True)
class Write:
    """Create or replace a file."""

    path: str | PathLike[str]
    content: str


@dataclass(frozen=True)
class Edit:
    """Replace the one occurrence of `old` in a file."""

    path: str | PathLike[str]
    old: str
    new: str


@dataclass(init=False)
class Use:
    """Call a tool by name, also when a CLI offers it under an MCP prefix or in a namespace."""

    name: str
    arguments: dict[str, Any]

    def __init__(self, name: str, /, **arguments: Any) -> None:
        self.name, self.arguments = name, arguments


@dataclass(init=False)
class Ask:
    """Put a question to the user. The CLIs want two to four options."""

    question: str
    options: tuple[str, ...]

    def __init__(self, question: str, *options: str) -> None:
        self.question, self.options = question, options


@dataclass(init=False)
class Plan:
    """Publish a to-do list."""

    steps: tuple[str, ...]

    def __init__(self, *steps: str) -> None:
        self.steps = steps


@dataclass(init=False)
class Delegate:
    """Start the CLI's own subagent with `prompt`, and answer its requests from `steps`."""

    prompt: str
    steps: tuple["Step", ...]

    def __init__(self, prompt: str, *steps: "Step") -> None:
        self.prompt, self.steps = prompt, steps


@dataclass(frozen=True)
class Output:
    """Structured output: through the agent's tool for it, or else as JSON text."""

    value: object


@dataclass(frozen=True)
class Fail:
    """An API error in the wire's own form. After other actions, it arrives inside the stream."""

    status: int
    message: str = "The scripted model failed on purpose."
    code: str | None = None
    retry_after: float | None = None

    @classmethod
    def bad_key(cls) -> Self:
        """The API key is wrong."""
        return cls(401, "Incorrect API key provided.", "invalid_api_key")

    @classmethod
    def quota(cls) -> Self:
        """The account has no credit left. The messages wire reports this as a 400."""
        return cls(429, "You exceeded your current quota.", "insufficient_quota")

    @classmethod
    def rate_limit(cls, retry_after: float | None = None) -> Self:
        """Too many requests."""
        return cls(429, "Rate limit reached for requests.", "rate_limit_exceeded", retry_after)

    @classmethod
    def context_overflow(cls) -> Self:
        """The request does not fit the model's context window."""
        message = "Your input exceeds the context window of this model."
        return cls(400, message, "context_length_exceeded")


@dataclass(frozen=True)
class Hang:
    """Stall until the client leaves."""


@dataclass(frozen=True)
class Raw:
    """An exact HTTP response."""

    body: bytes | str
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


ToolAction: TypeAlias = Shell | Read | Write | Edit | Use | Ask | Plan | Delegate | Output
Action: TypeAlias = Say | Think | ToolAction | Fail | Hang | Raw
Step: TypeAlias = str | Action | Sequence[str | Action] | Callable[[Request], "Step"]


def actions_of(step: Step) -> list[Action]:
    """The actions of a step that is not a function."""
    actions: list[Action] = []
    for item in step if isinstance(step, list | tuple) else [step]:
        if not isinstance(item, str | Action):
            raise UsageError(
                "a step is a string, an action, a list of those, or a function of the request, "
                f"not {type(item).__name__}"
            )
        actions.append(Say(item) if isinstance(item, str) else item)
    if len(actions) > 1 and any(isinstance(action, Raw) for action in actions):
        raise UsageError("Raw is a whole response, so it cannot share a step")
    return actions
