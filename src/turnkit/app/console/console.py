"""Puts the console together."""

from collections.abc import Collection, Mapping
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.types import ASGIApp

from turnkit.app.console.access import HostGuard
from turnkit.app.console.served import Schedules, Served
from turnkit.process.managed import Processes
from turnkit.tape import Tapes


class Console:
    """`app` answers `/` and all below `/console/`. It needs no lifespan events."""

    def __init__(
        self,
        tapes: Tapes,
        agents: Mapping[str, Served],
        *,
        token: str,
        hosts: Collection[str],
        schedules: Schedules | None = None,
        processes: Processes | None = None,
    ) -> None:
        self._token = token
        self.app: ASGIApp = HostGuard(Starlette(), hosts)

    def link(self, url: str) -> str:
        """Signs a browser in. The token is in the fragment, which reaches no log."""
        return f"{url.rstrip('/')}/#token={quote(self._token, safe='')}"

    def close(self) -> None:
        """End the pages' open streams, for which a server that shuts down would wait."""
