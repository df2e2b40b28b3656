"""The places where a program or a plugin steps into a turn."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    contextmanager,
    nullcontext,
    suppress,
)
from typing import TYPE_CHECKING, Any

from turnkit.core.calls import Call
from turnkit.core.errors import HookError, TurnError, UsageError, raised
from turnkit.core.events import ToolCall
from turnkit.core.interactions import Allow, Answer, Deny
from turnkit.core.messages import Message
from turnkit.core.results import TurnResult
from turnkit.turn.context import Context

if TYPE_CHECKING:
    from turnkit.turn.tools import Tool

Intervention = Allow | Deny | dict[str, Any] | None

NO_SCOPE = nullcontext()


class Hooks:
    """Does nothing. Subclass it, and override what you need."""

    def tools(self) -> "Iterable[Tool | Callable[..., Any]]":
        """Tools to offer. Asked once, when the agent is made."""
        return ()

    async def current_tools(self, ctx: Context[Any]) -> "Sequence[Tool]":
        """Tools that may change. Asked before each step of the loop, and once a turn on a CLI."""
        return ()

    def around_turn(self, ctx: Context[Any]) -> AbstractContextManager[object]:
        """Entered in the turn's task as it starts or resumes, and left once it has ended."""
        return NO_SCOPE

    def around_call(self, ctx: Context[Any]) -> AbstractContextManager[object]:
        """Entered while a Python tool runs, in its task."""
        return NO_SCOPE

    def secrets(self) -> Iterable[str]:
        """Strings to keep off the tape and out of events. Asked at the start of each turn."""
        return ()

    async def instructions(self, ctx: Context[Any]) -> str | None:
        """A fragment of the system prompt. Asked once a turn, so that prompt caches hit."""
        return None

    async def on_input(self, ctx: Context[Any], text: str) -> str | Answer | None:
        """See the prompt first. Return other text for it, or an `Answer` to reply with no model."""
        return None

    async def before_call(self, ctx: Context[Any], call: Call) -> Intervention:
        """Return `Deny`, new arguments, or `Allow` to skip asking. Raising denies the call.

        The policy judges the call afterwards, and its denials stand.
        """
        return None

    async def after_call(self, ctx: Context[Any], call: ToolCall) -> None:
        """A call has its final status."""

    async def after_step(self, ctx: Context[Any], message: Message) -> None:
        """The model has finished a message."""

    async def after_compaction(self, ctx: Context[Any], summary: str) -> None:
        """The embedded loop has restarted its context from this summary."""

    async def after_turn(self, ctx: Context[Any], result: TurnResult[Any]) -> None:
        """The turn's ending is recorded, whatever it was."""

    async def close(self) -> None:
        """Free what the hooks hold. Whoever made them calls this, or their `PluginManager`."""


class PluginManager(Hooks):
    """Several plugins as one. They run in order, and close in reverse."""

    def __init__(self, plugins: Hooks | Iterable[Hooks] = (), *more: Hooks) -> None:
        self.plugins = [*(plugins if isinstance(plugins, Iterable) else [plugins]), *more]
        for plugin in self.plugins:
            if not isinstance(plugin, Hooks):
                raise UsageError(f"a plugin must be an instance of tk.Hooks, not {plugin!r}")

    def tools(self) -> "Iterable[Tool | Callable[..., Any]]":
        return [tool for plugin in self.plugins for tool in plugin.tools()]

    async def current_tools(self, ctx: Context[Any]) -> "Sequence[Tool]":
        return [tool for plugin in self.plugins for tool in await plugin.current_tools(ctx)]

    def around_turn(self, ctx: Context[Any]) -> AbstractContextManager[object]:
        return _entered(plugin.around_turn(ctx) for plugin in self.plugins)

    def around_call(self, ctx: Context[Any]) -> AbstractContextManager[object]:
        return _entered(plugin.around_call(ctx) for plugin in self.plugins)

    def secrets(self) -> Iterable[str]:
        return [secret for plugin in self.plugins for secret in plugin.secrets()]

    async def instructions(self, ctx: Context[Any]) -> str | None:
        fragments = [await plugin.instructions(ctx) for plugin in self.plugins]
        return "\n\n".join(filter(None, fragments))

    async def on_input(self, ctx: Context[Any], text: str) -> str | Answer | None:
        for plugin in self.plugins:
            match await plugin.on_input(ctx, text):
                case Answer() as answer:
                    return answer
                case str() as changed:
                    text = changed
        return text

    async def before_call(self, ctx: Context[Any], call: Call) -> Intervention:
        allowed = False
        changed: dict[str, Any] | None = None
        for plugin in self.plugins:
            match await plugin.before_call(ctx, call):
                case None:
                    continue
                case Allow(input=None):
                    allowed = True
                    continue
                case Allow(input=dict() as input):
                    allowed = True
                case dict() as input:
                    allowed = False  # An earlier plugin allowed other arguments.
                case refusal:
                    return refusal
            call = ctx.rewritten(changed := input)
        return Allow(changed) if allowed else changed

    async def after_call(self, ctx: Context[Any], call: ToolCall) -> None:
        for plugin in self.plugins:
            await plugin.after_call(ctx, call)

    async def after_step(self, ctx: Context[Any], message: Message) -> None:
        for plugin in self.plugins:
            await plugin.after_step(ctx, message)

    async def after_compaction(self, ctx: Context[Any], summary: str) -> None:
        for plugin in self.plugins:
            await plugin.after_compaction(ctx, summary)

    async def after_turn(self, ctx: Context[Any], result: TurnResult[Any]) -> None:
        for plugin in self.plugins:
            await plugin.after_turn(ctx, result)

    async def close(self) -> None:
        async with AsyncExitStack() as stack:  # One that raises does not stop the rest.
            for plugin in self.plugins:
                stack.push_async_callback(plugin.close)

    async def __aenter__(self) -> "PluginManager":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _entered(scopes: Iterable[AbstractContextManager[object]]) -> AbstractContextManager[object]:
    with ExitStack() as stack:
        for scope in scopes:
            stack.enter_context(scope)
        return stack.pop_all()


@contextmanager
def as_hook() -> Iterator[None]:
    """Report what the block raises as a hook's failure."""
    try:
        yield
    except TurnError:
        raise
    except Exception as error:
        raise HookError(f"a hook {raised(error)}") from error


@contextmanager
def within(
    around: Callable[[Context[Any]], AbstractContextManager[object]], ctx: Context[Any]
) -> Iterator[None]:
    """Enter an `around` hook. Unlike `with`, this lets it neither swallow nor replace an error."""
    with as_hook():
        scope = around(ctx)
        scope.__enter__()
    try:
        yield
    except BaseException as error:
        with suppress(Exception):
            scope.__exit__(type(error), error, error.__traceback__)
        raise
    with as_hook():
        scope.__exit__(None, None, None)


class Redact(Hooks):
    """Keeps these strings off the tape and out of events."""

    def __init__(self, *secrets: str) -> None:
        if not all(isinstance(secret, str) and secret for secret in secrets):
            raise UsageError("each secret must be a string that is not empty")
        self._secrets: Sequence[str] = secrets

    def secrets(self) -> Iterable[str]:
        return self._secrets
