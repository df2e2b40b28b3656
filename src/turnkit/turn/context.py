"""What tools and hooks are told about the turn that they run in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from turnkit.core.calls import Call
from turnkit.core.errors import UsageError
from turnkit.core.interactions import Answer, Defer, Question

if TYPE_CHECKING:
    from turnkit.process import Child
    from turnkit.turn.turn import Turn

Deps = TypeVar("Deps")
Describe = Callable[[dict[str, Any]], Call]
"""Gives a call again with other arguments. Raises `ValueError` if they do not fit."""


class Parked(BaseException):
    """Unwinds a tool whose turn must wait. The tool starts again when the turn resumes."""


@dataclass(slots=True)
class Context(Generic[Deps]):
    deps: Deps = field(default=None, repr=False)  # type: ignore[assignment]
    """What the program passed as `deps=`."""
    caller: str | None = None
    """Who asked for the turn, where a server knows."""
    tape: str = ""
    turn_id: str = ""
    cwd: str = "."
    call_id: str = ""
    idempotency_key: str = ""
    """The same for every attempt at one call. Pass it to services that accept one."""
    _turn: "Turn | None" = field(default=None, repr=False)
    _describe: Describe | None = field(default=None, repr=False)

    @property
    def turn(self) -> "Turn":
        if self._turn is None:
            raise UsageError("this context belongs to no running turn")
        return self._turn

    def rewritten(self, input: dict[str, Any]) -> Call:
        """In `before_call`: the call as it would be with these arguments."""
        if self._describe is None:
            raise UsageError("this provider cannot change the arguments of this call")
        return self._describe(input)

    async def ask(self, question: str, options: Sequence[str] = ()) -> str | None:
        """Ask the user. None means no answer. Only an idempotent tool can wait for a later one."""
        reply = await self.turn.desk.ask(self.call_id, (Question(question, tuple(options)),))
        if isinstance(reply, Defer):
            raise Parked
        return reply.each[0] if isinstance(reply, Answer) else None

    async def spawn(self, argv: Sequence[str], **options: Any) -> "Child":
        """Start a supervised process in the turn's folder, with its environment and sandbox."""
        from turnkit.process import environment, spawn

        if boundary := self.turn.boundary:
            child = await boundary.spawn(argv, **options)
        else:
            env = environment(self.cwd, extra=self.turn.setup.env)
            child = await spawn(argv, cwd=self.cwd, env=env, **options)
        self.turn.children.add(child)
        return child

    async def keep(self, child: "Child") -> None:
        """Once `child` has exited: leave what it detached to the turn's ending."""
        if not await child.detached():
            await child.kill()
            self.turn.children.discard(child)
