"""One model at one address: its key, its requests and their retries."""

import asyncio
import inspect
import random
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import urlsplit

from turnkit.chat.faults import Cut, Fault
from turnkit.chat.http import Http
from turnkit.chat.values import ModelSettings, Query, Reply
from turnkit.chat.vendors import Target
from turnkit.chat.wires import load_wire
from turnkit.core.errors import ModelError, NotLoggedIn, UsageError
from turnkit.core.events import Notice, Retrying, Sink, TextDelta

T = TypeVar("T")

RETRIES = 4
"""How many times a request is sent again to one model."""
FIRST_DELAY = 0.5
"""Seconds before the first retry. They double for each further one, less up to half as jitter."""
MAX_DELAY = 60.0
"""The longest wait for a retry. A server that asks for more is not tried again."""
KEYS_REMEMBERED = 8
"""How many of a callable's keys are kept for redaction."""


class Audience:
    """A sink, and how much text it was shown of the attempt in progress."""

    def __init__(self, sink: Sink | None) -> None:
        self.sink = sink
        self.shown = 0
        self._attempt = 0

    async def retrying(self, reason: str, delay: float | None = None) -> None:
        self._attempt += 1
        discard, self.shown = self.shown, 0
        if self.sink is not None:
            await self.sink(Retrying(self._attempt, reason, delay, discard))

    async def falling_back(self, reason: str, model: str) -> None:
        await self.retrying(reason)
        if self.sink is not None:
            await self.sink(Notice("model_fallback", f"Falling back to {model}: {reason}"))


class Model:
    def __init__(self, target: Target, http: Http, settings: ModelSettings, retries: int) -> None:
        self.target, self.http, self.settings, self.retries = target, http, settings, retries
        self.wire = load_wire(target)
        self._url = self.url(self.wire.path)
        self._keys: deque[str] = deque(maxlen=KEYS_REMEMBERED)
        self._key = self._checked(target.key) if isinstance(target.key, str) else ""
        self._headers = self._headers_for(self._key, target.vendor.key_header)

    @property
    def secrets(self) -> tuple[str, ...]:
        return (*self._keys, *_header_secrets(self.settings))

    def sibling(self, model: str) -> "Model":
        target = self.target.sibling(model)
        settings = self.settings if target.url == self.target.url else self.settings.portable()
        return Model(target, self.http, settings, self.retries)

    def url(self, path: str) -> str:
        parts = urlsplit(self.target.url)
        # People paste a whole endpoint as often as its base.
        base = parts.path.rstrip("/").removesuffix(self.wire.path) or self.target.vendor.root
        return parts._replace(path=self.wire.base(base) + path).geturl()

    async def complete(self, query: Query, settings: ModelSettings, audience: Audience) -> Reply:
        """One attempt at a streamed request."""
        reader, sink = self.wire.reader(settings), audience.sink

        async def receive(chunk: bytes) -> bool:
            deltas = reader.feed(chunk)
            if sink is not None:
                for delta in deltas:
                    if type(delta) is TextDelta:
                        audience.shown += len(delta.text)
                    await sink(delta)
            return reader.done

        headers = await self.headers(settings)
        body = self.wire.request(query, settings)
        try:
            await self.http.post(self._url, headers, body, receive)
        except Fault as fault:
            if isinstance(fault, Cut) and reader.stop is not None:
                return self.wire.reply(reader, query.history)  # It can lack only the usage.
            if fault.status not in (400, 422) or fault.kind is not ModelError:
                raise
            self.wire.do_without(fault.text, query)
            if self.wire.request(query, settings) == body:
                raise
            return await self.complete(query, settings, audience)
        return self.wire.reply(reader, query.history)

    async def persist(
        self, attempt: Callable[[], Awaitable[T]], settings: ModelSettings, audience: Audience
    ) -> T:
        """Repeat `attempt` while that can help. The last fault is raised with no key in it."""
        retries, may_refresh = 0, callable(self.target.key)
        while True:
            try:
                return await attempt()
            except Fault as fault:
                fault.redact((*self._keys, *_header_secrets(settings)))
                delay = _delay(retries, fault.retry_after)
                if fault.kind is NotLoggedIn and may_refresh:
                    may_refresh, delay = False, 0.0
                elif fault.retryable and retries < self.retries and delay <= MAX_DELAY:
                    retries += 1
                else:
                    raise
                reason = fault.describe(self.target.model)
            await audience.retrying(reason, delay)
            await asyncio.sleep(delay)

    async def headers(self, settings: ModelSettings) -> dict[str, str]:
        headers, key = self._headers, self.target.key
        if callable(key):
            # Azure takes the short-lived tokens that a callable gives only as bearer tokens.
            header = self.target.vendor.key_header if self.target.wire == "messages" else None
            headers = self._headers_for(await self._fetch(key), header)
        if settings.extra_headers:
            for name, text in settings.extra_headers.items():
                if not (name + text).isprintable():
                    raise UsageError(f"the header {name!r} has control characters")
            return headers | {name.lower(): text for name, text in settings.extra_headers.items()}
        if not key and self.target.lacks_key:
            advice = f"set {self.target.vendor.key_variable}, or pass api_key"
            raise Fault(f"has no key: {advice}", NotLoggedIn, delivered=False)
        return headers

    async def _fetch(self, source: Callable[[], str | Awaitable[str]]) -> str:
        try:
            async with asyncio.timeout(self.http.stall_timeout):
                is_async = inspect.iscoroutinefunction(source)
                key = source() if is_async else await asyncio.to_thread(source)
                return self._checked(await key if inspect.isawaitable(key) else key)
        except Exception as error:
            text = f"has no key: the api_key callable failed with {type(error).__name__}"
            raise Fault(text, NotLoggedIn, delivered=False) from error

    def _checked(self, key: str) -> str:
        key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise UsageError(f"the key for {self.target.model} has characters that no key has")
        if key and key not in self._keys:
            self._keys.append(key)
        return key

    def _headers_for(self, key: str, key_header: str | None) -> dict[str, str]:
        headers = {"content-type": "application/json", "user-agent": "turnkit", **self.wire.headers}
        if key:
            headers[key_header or "authorization"] = key if key_header else f"Bearer {key}"
        return headers


def _header_secrets(settings: ModelSettings) -> list[str]:
    return [
        value.split()[-1]
        for name, value in (settings.extra_headers or {}).items()
        if value.strip()
        and any(word in name.lower() for word in ("auth", "key", "token", "secret"))
    ]


def _delay(retries: int, asked: float | None) -> float:
    if asked is not None:
        return asked if asked > MAX_DELAY else min(asked * random.uniform(1, 1.2), MAX_DELAY)
    return min(FIRST_DELAY * 2.0**retries, MAX_DELAY) * random.uniform(0.5, 1)
