"""An agent as routes of an ASGI app."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self, Unpack

from a2a.server.routes import create_rest_routes
from starlette.applications import Starlette
from starlette.routing import Route

from turnkit.a2a.approvals import Approvals
from turnkit.a2a.auth import Auth, Authenticator
from turnkit.a2a.card import Cards
from turnkit.a2a.dispatch import Dispatcher
from turnkit.a2a.guard import Contexts, Guard
from turnkit.a2a.handler import Handler
from turnkit.a2a.rpc import Rpc
from turnkit.a2a.settings import ServerOptions, Settings
from turnkit.core.errors import UsageError
from turnkit.tape.stores.memory import MemoryStore
from turnkit.turn.agent import Agent
from turnkit.turn.options import Demand

CARD_PATH = "/.well-known/agent-card.json"

log = logging.getLogger("turnkit")


class Server:
    """One agent's routes, and the work behind them. Leaving `async with` drains it."""

    def __init__(self, agent: Agent, *, auth: Auth, **options: Unpack[ServerOptions]) -> None:
        if not isinstance(agent, Agent):
            raise UsageError(f"serve an agent, such as kit.agent, not a {type(agent).__name__}")
        settings, authenticator = Settings.of(options), Authenticator(auth)
        cards = Cards(agent.name, settings, options, authenticator.required)
        self._dispatcher = dispatcher = Dispatcher(agent, settings)
        budget = options.get("budget")
        agent.check(Demand(agent.setup.cwd, caps_cost=bool(budget and budget.cost is not None)))
        self._handler = handler = Handler(dispatcher, cards)
        self._started = False
        self.steward = dispatcher.steward
        self.mount_path = path = settings.mount_path

        guard, approvals = Guard(authenticator, settings, self._start), Approvals(dispatcher)
        rpc = guard(Rpc(handler), rpc=True)
        rest = create_rest_routes(handler, Contexts(), path_prefix=path)
        self.routes = [
            Route(path, rpc, methods=["POST"]),
            Route(f"{path}/", rpc, methods=["POST"]),
            *(
                Route(route.path, guard(route.endpoint), methods=route.methods)
                for route in rest
                if isinstance(route, Route)  # The SDK's mount for tenants would catch every path.
            ),
            Route(f"{path}/approvals", guard(approvals.pending), methods=["GET"]),
            Route(f"{path}/approvals/{{id}}", guard(approvals.decide), methods=["POST"]),
            Route(path + CARD_PATH, cards.serve),
            Route(CARD_PATH, cards.serve),
        ]

    def _start(self) -> None:
        """Also called for each request, since an app that is mounted in another has no lifespan."""
        if not self._started:
            self._started = True
            self.steward.start()
            if isinstance(self.steward.agent.tapes.store, MemoryStore):
                log.warning('A2A tasks end with this process: pass a store="sqlite:///tapes.db"')

    async def __aenter__(self) -> Self:
        self._started = self._dispatcher.draining = False
        self._start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._dispatcher.drain()
        await self._handler.pusher.drain()


def mount(host: Starlette, agent: Agent, *, auth: Auth, **options: Unpack[ServerOptions]) -> Server:
    """Add an agent to a Starlette or FastAPI app. It starts after the app, and drains before it."""
    server = Server(agent, auth=auth, **options)
    routes, lifespan = host.router.routes, host.router.lifespan_context
    taken = {route.path for route in routes if isinstance(route, Route)}
    if server.mount_path in taken:
        raise UsageError(f"the app has a route {server.mount_path!r}: choose another mount_path")
    # In front of any catch-all. The first agent keeps the card at the origin.
    routes[:0] = [
        route for route in server.routes if route.path != CARD_PATH or CARD_PATH not in taken
    ]

    @asynccontextmanager
    async def both(app: Any) -> AsyncIterator[Any]:
        async with lifespan(app) as state, server:
            yield state

    host.router.lifespan_context = both
    return server


def app(agent: Agent, *, auth: Auth, **options: Unpack[ServerOptions]) -> Starlette:
    """An ASGI app that serves an agent over A2A."""
    mount(host := Starlette(), agent, auth=auth, **options)
    return host
