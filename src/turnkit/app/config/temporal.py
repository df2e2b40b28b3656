"""`[temporal]`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import turnkit as tk
from turnkit.app.config.sections import Secret, Section, Text, read_text

if TYPE_CHECKING:
    from turnkit.fleet.temporal import Temporal

MAX_PEM_BYTES = 1024 * 1024
"""The size of a file of certificates."""


class TlsConfig(Section, frozen=True):
    ca: Path | None = None
    certificate: Path | None = None
    key: Secret | None = None

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise tk.UsageError("give both a certificate and its key, or neither")


class TemporalConfig(Section, frozen=True):
    address: Text = "localhost:7233"
    namespace: Text = "default"
    api_key: Secret | None = None
    tls: TlsConfig | None = None
    """With this table, even an empty one, or with a key, the connection is encrypted."""

    def make(self) -> "Temporal":
        from turnkit.fleet.temporal import Temporal  # Names the extra, if that is missing.

        from temporalio import runtime  # isort: skip
        from temporalio.client import TLSConfig  # isort: skip

        tls = self.tls and TLSConfig(
            server_root_ca_cert=_pem(self.tls.ca),
            client_cert=_pem(self.tls.certificate),
            client_private_key=self.tls.key.reveal().encode() if self.tls.key else None,
        )
        key = self.api_key.reveal() if self.api_key else None
        # Left alone, the SDK's core prints coloured lines into the command's output and JSON log.
        forwarding = runtime.LogForwardingConfig(logging.getLogger("turnkit.temporal"))
        logs = runtime.LoggingConfig(runtime.LoggingConfig.default.filter, forwarding)
        return Temporal(
            self.address,
            namespace=self.namespace,
            api_key=key,
            tls=tls or bool(key),
            runtime=runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=logs)),
        )


def _pem(path: Path | None) -> bytes | None:
    return read_text(path, MAX_PEM_BYTES).encode() if path else None
