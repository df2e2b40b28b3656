"""`[server]`."""

from typing import Annotated

from msgspec import Meta

from turnkit.app.config.sections import Secret, Section, Text


class CallerConfig(Section, frozen=True):
    name: Text
    token: Secret
    approver: bool = False


class WebhookConfig(Section, frozen=True):
    url: Text
    secret: Secret


class ServerConfig(Section, frozen=True):
    host: Text = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8420
    public_url: Text | None = None
    callers: tuple[CallerConfig, ...] = ()
    webhook: WebhookConfig | None = None
    push_allow: tuple[Text, ...] = ()
