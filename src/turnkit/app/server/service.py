"""All that a server runs, and the order in which it starts and stops."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH as CARD_PATH
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router

import turnkit as tk
from turnkit.a2a import Server
from turnkit.app.config import Agents, Config
from turnkit.app.config.sections import Mistake
from turnkit.app.console import Console, HostGuard
from turnkit.app.server.logs import AccessLog, note
from turnkit.app.server.served import ServedAgent, ServedSchedules
from turnkit.app.server.tokens import Tokens
from turnkit.app.server.webhook import Notifier, Webhook
from turnkit.fleet.schedules import Scheduler
from turnkit.process.managed import Processes

READY_TIMEOUT = 2.0
"""Seconds for the store to answer a readiness check."""
SUSPEND_TIMEOUT = 10.0
"""Seconds past `drain_timeout` after which each agent's own drain gives up."""

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Service:
    """`app` is the whole ASGI app, and `running` does the work behind it."""

    def __init__(self, config: Config, agents: Agents, tokens: Tokens, url: str) -> None:
        self._config, self._tapes, self._url = config, agents.tapes, url
        self._opened = agents
        self._agents = {
            name: ServedAgent(
                agent, config.agents[name].description or "", config.turn_options(name)
            )
            for name, agent in agents.items()
        }
        self._servers = {name: self._over_a2a(name, tokens) for name in agents}
        self._webhook = config.server.webhook and Webhook(config.server.webhook)

        hosts = [*_LOOPBACK, config.server.host, url.partition("//")[2]]
        self.console = Console(
            self._tapes,
            self._agents,
            token=tokens.owner,
            hosts=hosts,
            schedules=ServedSchedules(config, self._agents),
            processes=Processes(),
        )
        # Clients fall back on the root's card, so among several a mistyped name would reach it.
        routes: list[BaseRoute] = [
            route
            for server in self._servers.values()
            for route in server.routes
            if route.path != CARD_PATH or len(agents) == 1
        ]
        guarded = HostGuard(Router([*routes, Mount("", self.console.app)]), hosts)
        # A probe knows the server by its address alone, and learns nothing that needs a guard.
        probes = [Route("/healthz", self._alive), Route("/readyz", self._ready)]
        self.app = AccessLog(Router([*probes, Mount("", guarded)]))

    def address(self, name: str) -> str:
        return f"{self._url}/agents/{name}"

    def _over_a2a(self, name: str, tokens: Tokens) -> Server:
        served, settings = self._agents[name], self._config.server
        try:
            return Server(
                served.agent,
                auth=tokens.callers,
                mount_path=self.address(name).removeprefix(self._url),
                public_invoke_url=self.address(name),
                card={"description": served.description} if served.description else {},
                push_allow=settings.push_allow,
                drain_timeout=settings.drain_timeout + SUSPEND_TIMEOUT,
                **served.options,
            )
        except tk.UsageError as error:
            raise Mistake(f"cannot serve {name}", str(error)) from None

    async def _alive(self, _: Request) -> Response:
        return JSONResponse({"status": "alive"})

    async def _ready(self, _: Request) -> Response:
        if any(served.draining for served in self._agents.values()):
            return JSONResponse({"status": "draining"}, 503)
        try:
            async with asyncio.timeout(READY_TIMEOUT):
                await self._tapes.list(limit=1)
        except (tk.StoreError, TimeoutError):
            return JSONResponse({"status": "the store does not answer"}, 503)
        return JSONResponse({"status": "ready"})

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if self._webhook:
                await stack.enter_async_context(Notifier(self._tapes, self._webhook, self._url))
            for server in self._servers.values():
                await server.__aenter__()
            stack.push_async_callback(self._drain)
            for name, served in self._agents.items():
                schedules = self._config.schedules_of(name)
                if schedules and not served.agent.dispatcher:  # Else its workers keep the time.
                    scheduler = Scheduler(served.agent, schedules, **served.options)
                    await stack.enter_async_context(scheduler)
            yield

    async def _drain(self) -> None:
        """Let turns end, until the timeout or another signal. Leave the rest to the next start."""
        for served in self._agents.values():
            served.draining = True
        note("draining", turns=self._opened.count_turns())
        drains = asyncio.gather(*(server.__aexit__() for server in self._servers.values()))
        with suppress(asyncio.CancelledError):
            await asyncio.wait([drains], timeout=self._config.server.drain_timeout)
        left = self._opened.count_turns()
        self._opened.suspend_turns()
        await drains
        note("stopped", turns_left=left)
