"""The chat client."""

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from turnkit.chat.faults import Fault
from turnkit.chat.http import STALL_TIMEOUT, Http
from turnkit.chat.model import RETRIES, Audience, Model
from turnkit.chat.values import ModelSettings, Query, Reply
from turnkit.chat.vendors import ApiKey, WireName, resolve, same_origin
from turnkit.core.errors import ContextOverflow, UsageError
from turnkit.core.events import Sink
from turnkit.core.messages import History, ToolSpec

if TYPE_CHECKING:
    from ssl import SSLContext


class ChatClient:
    """Talks to a model's API, with retries and fallbacks. Making one does no network I/O."""

    def __init__(
        self,
        model: str | None = None,
        *,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        settings: ModelSettings | None = None,
        fallbacks: "Sequence[str | ChatClient]" = (),
        store: Any = None,
        wire: WireName | None = None,
        retries: int = RETRIES,
        stall_timeout: float = STALL_TIMEOUT,
        proxy: str | None = None,
        certificates: "str | os.PathLike[str] | SSLContext | None" = None,
    ) -> None:
        if retries < 0:
            raise UsageError("retries must be 0 or more")
        if isinstance(fallbacks, str):
            raise UsageError("fallbacks is a list of models")
        settings = settings or ModelSettings()
        target = resolve(model, base_url, api_key, wire)
        http = Http(stall_timeout, proxy, certificates)
        self._models = [Model(target, http, settings, retries)]
        for fallback in fallbacks:
            if isinstance(fallback, ChatClient):
                self._models += fallback._models
            else:
                other = target.sibling(fallback)
                shared = settings if other.url == target.url else settings.portable()
                self._models.append(Model(other, http, shared, retries))
        self.model = target.model
        self.tapes = store

    @property
    def secrets(self) -> tuple[str, ...]:
        """The keys that the client holds now, for redaction."""
        return tuple({secret: None for model in self._models for secret in model.secrets})

    async def complete(
        self,
        history: History,
        *,
        system: str = "",
        tools: tuple[ToolSpec, ...] = (),
        sink: Sink | None = None,
        settings: ModelSettings | None = None,
    ) -> Reply:
        """One streamed model request. It runs no tool and records nothing."""
        return await self._complete(Query(history, system, tools), sink, settings)

    async def _complete(
        self, query: Query, sink: Sink | None, changes: ModelSettings | None
    ) -> Reply:
        audience = Audience(sink)
        for position, model in enumerate(self._models, 1):
            settings = model.settings
            if changes is not None:
                at_home = same_origin(model.target.url, self._models[0].target.url)
                settings |= changes if at_home else changes.portable()
            try:
                attempt = partial(model.complete, query, settings, audience)
                return await model.persist(attempt, settings, audience)
            except Fault as fault:
                error, cause = fault.error(model.target.model), fault.__cause__
            if position == len(self._models) or isinstance(error, ContextOverflow):
                break
            await audience.falling_back(str(error), self._models[position].target.model)
        raise error from cause

    async def disconnect(self) -> None:
        """Drop this event loop's connections. The client stays usable."""
        for model in self._models:
            await model.http.disconnect()

    async def close(self) -> None:
        await self.disconnect()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
