"""An agent that runs behind someone's A2A endpoint."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from ssl import SSLContext
from typing import Any, Self

import httpx
from a2a.client import Client, ClientConfig, ClientFactory
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import TaskNotCancelableError

from turnkit.a2a.auth import checked_token
from turnkit.a2a.connection import BINDINGS, failure, find_card, open_http
from turnkit.a2a.conversation import SDK_ERRORS, Conversation
from turnkit.a2a.direct import DirectClient, new_session
from turnkit.a2a.register import artifacts_of
from turnkit.a2a.settings import absolute_url
from turnkit.chat.http import Sessions, tls_context
from turnkit.core.errors import StoreError, TurnError, UsageError
from turnkit.core.results import TurnResult
from turnkit.tape import Tapes, TapeStore
from turnkit.tape.records import Part
from turnkit.turn.agent import Agent
from turnkit.turn.context import Context
from turnkit.turn.hooks import Hooks, PluginManager
from turnkit.turn.options import Demand, Setup
from turnkit.turn.turn import Turn

CANCEL_TIMEOUT = 5.0
"""Seconds to tell the server that a turn no longer wants its task."""

log = logging.getLogger("turnkit")


class RemoteAgent(Agent):
    """A turn is a task, and a tape is a context. Leaving `async with` closes it."""

    def __init__(
        self,
        base_url: str,
        *,
        token: str | None = None,
        name: str | None = None,
        store: str | TapeStore | Tapes | None = None,
        hooks: Hooks | Iterable[Hooks] = (),
        certificates: str | os.PathLike[str] | SSLContext | None = None,
    ) -> None:
        self._base = absolute_url("base_url", base_url)
        self._token = None if token is None else checked_token(token)
        self._tls = None if certificates is None else tls_context(certificates)
        self._card: pb.AgentCard | None = None
        self._sessions = Sessions(partial(new_session, self._tls))
        self._direct: DirectClient | None = None
        self._owns_tapes = not isinstance(store, Tapes)
        address = str(self._base.with_query(None)).rstrip("/")
        self.provider = f"a2a:{address}"
        tapes = store if isinstance(store, Tapes) else Tapes(store)
        setup = Setup.of(".", {"hooks": PluginManager(_Withdrawal(self), PluginManager(hooks))})
        if setup.tools:
            raise UsageError("a remote agent has its own tools, and cannot use those of hooks")
        super().__init__(name or address, tapes, setup)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancel running turns, and close the store unless it was passed in as an object."""
        await self.stop_turns()
        await self._sessions.close()
        if self._owns_tapes:
            await self.tapes.close()

    def settings(self) -> dict[str, Any]:
        return {"provider": self.provider}

    def keys(self, cwd: str) -> Iterable[str]:
        return [self._token] if self._token else []

    def check(self, demand: Demand) -> None:
        if demand.caps_cost:
            raise UsageError(f"cost cannot be capped, as {self.name} does not report it")

    async def drive(self, turn: Turn) -> None:
        async with self._connect() as (client, card):
            await Conversation(turn, self.provider, client, card.capabilities.streaming).run()

    async def parts(self, result: TurnResult[Any]) -> list[Part]:
        """The files, links and data that came with a result. No link is fetched."""
        artifacts = await artifacts_of(self.tapes, result.turn_id)
        return [part for artifact in artifacts for part in artifact.parts]

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[tuple[Client | DirectClient, pb.AgentCard]]:
        async with AsyncExitStack() as stack:
            client: Client | DirectClient | None
            card, client = self._card, self._direct
            if not (card and client):
                http = await stack.enter_async_context(
                    open_http(self._base, self._token, self._tls)
                )
                try:
                    card = card or await find_card(http, self._base, has_token=bool(self._token))
                    self._direct = DirectClient.of(
                        card, self.name, self._sessions, self._base, self._token
                    )
                    client = self._direct or _sdk_client(card, http)
                except SDK_ERRORS as error:
                    raise failure(self.name, error) from None
                self._card = card
            try:
                yield client, card
            except TurnError:
                self._card = None  # It may be out of date.
                raise

    async def _withdraw(self, task_id: str) -> None:
        try:
            async with asyncio.timeout(CANCEL_TIMEOUT), self._connect() as (client, _):
                await client.cancel_task(pb.CancelTaskRequest(id=task_id))
        except TaskNotCancelableError:
            return
        except (*SDK_ERRORS, TurnError, TimeoutError):
            log.warning("%s could not be told to cancel task %r", self.name, task_id)


def _sdk_client(card: pb.AgentCard, http: httpx.AsyncClient) -> Client:
    polling = not card.capabilities.streaming
    config = ClientConfig(polling=polling, httpx_client=http, supported_protocol_bindings=BINDINGS)
    return ClientFactory(config).create(card)


class _Withdrawal(Hooks):
    """Cancels the task of a turn that gives up. A hook, as a waiting turn ends without `drive`."""

    def __init__(self, agent: RemoteAgent) -> None:
        self._agent = agent

    async def after_turn(self, ctx: Context[Any], result: TurnResult[Any]) -> None:
        turn, handle = ctx.turn, ctx.turn.ledger.handle
        # After a suspension or a lost lease, whoever resumes the turn follows the task again.
        goes_on = turn.stopped == "suspended" or isinstance(turn.stopped, StoreError)
        if result.status in ("completed", "waiting") or goes_on:
            return
        if handle and handle.provider == self._agent.provider and handle.state["task"]:
            await self._agent._withdraw(handle.state["task"])
