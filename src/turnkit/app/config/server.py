"""`[server]`."""

import re
from typing import Annotated

from msgspec import Meta

from turnkit.app.config.sections import Mistake, Secret, Section, Text

OWNER = "owner"
"""The caller who has the server's own token."""

DRAIN_TIMEOUT = 20.0
"""Seconds that a server or a worker lets running turns go on after a signal, unless set."""
MAX_DRAIN_TIMEOUT = 86_400
"""The most that it can be set to."""

Port = Annotated[int, Meta(ge=0, le=65535)]

_ORIGIN = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?/?", re.IGNORECASE)


class CallerConfig(Section, frozen=True):
    name: Text
    token: Secret
    approver: bool = False

    def __post_init__(self) -> None:
        if self.name == OWNER:
            raise Mistake(".name", f"{OWNER!r} is the caller who has the server's own token")


class WebhookConfig(Section, frozen=True):
    url: Text | Secret
    secret: Secret
    include_input: bool = False


class ServerConfig(Section, frozen=True):
    host: Text = "127.0.0.1"
    port: Port = 8420
    public_url: Text | None = None
    token: Secret | None = None
    callers: tuple[CallerConfig, ...] = ()
    webhook: WebhookConfig | None = None
    push_allow: tuple[Text, ...] = ()
    drain_timeout: Annotated[float, Meta(ge=0, le=MAX_DRAIN_TIMEOUT)] = DRAIN_TIMEOUT

    def __post_init__(self) -> None:
        if self.public_url and not _ORIGIN.fullmatch(self.public_url):
            raise Mistake(".public_url", "give an address with no path, as in https://example.com")
