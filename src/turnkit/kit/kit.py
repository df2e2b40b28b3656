"""An agent with its client, tapes and hooks, from one call."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Self, Unpack

from turnkit.chat import ChatClient, ModelSettings
from turnkit.chat.vendors import ApiKey
from turnkit.core.errors import UsageError
from turnkit.kit.agent import CONTEXT_WINDOW, MAX_STEPS, EmbeddedAgent
from turnkit.tape import Tapes, TapeStore
from turnkit.turn.options import AgentOptions, Folder, Setup, check_names


class Kit:
    """What `build` gives. Leaving `async with` closes it."""

    def __init__(self, agent: EmbeddedAgent, on_close: Callable[[], object] | None) -> None:
        self.agent = agent
        self.client = agent.client
        self.tapes = agent.tapes
        self.hooks = agent.setup.hooks
        self.store = agent.tapes.store
        self._on_close = on_close
        self._owned = AsyncExitStack()
        """What `build` opened, as opposed to what it was handed."""

    async def close(self) -> None:
        """Cancel running turns, run `on_close` once, and close what the kit itself opened."""
        on_close, self._on_close = self._on_close, None
        self.agent.closed = True
        async with self._owned:
            await self.agent.stop_turns()
            await self.agent._close_servers()
            if on_close and inspect.isawaitable(closing := on_close()):
                await closing

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def build(
    model: str | ChatClient | None = None,
    *,
    base_url: str | None = None,
    api_key: ApiKey | None = None,
    settings: ModelSettings | None = None,
    fallbacks: Sequence[str | ChatClient] = (),
    store: str | TapeStore | Tapes | None = None,
    cwd: Folder = ".",
    max_steps: int = MAX_STEPS,
    context_window: int = CONTEXT_WINDOW,
    on_close: Callable[[], object] | None = None,
    **options: Unpack[AgentOptions],
) -> Kit:
    """A tool-using agent. `model` is `vendor:name`, a name with `base_url`, or a `ChatClient`."""
    check_names(options, {*AgentOptions.__optional_keys__, *(build.__kwdefaults__ or ())})
    setup = Setup.of(cwd, options)
    if not isinstance(model, ChatClient):
        client = ChatClient(
            model,
            base_url=base_url,
            api_key=api_key,
            settings=settings,
            fallbacks=fallbacks,
            store=store,
        )
    elif base_url or api_key or settings or fallbacks or store is not None:
        raise UsageError("give base_url, api_key, settings, fallbacks and store to the ChatClient")
    else:
        client = model
    name = options.get("name", client.model)
    kit = Kit(EmbeddedAgent(name, client, setup, max_steps, context_window), on_close)
    if client is not model:
        kit._owned.push_async_callback(client.close)
    return kit
