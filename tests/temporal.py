"""A real Temporal dev server for the session, on loopback."""

import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.servers import Server

INSTALL = Path(__file__).parents[1] / "scripts" / "install-temporal"


class TemporalServer(Server):
    """Keeps its state in a file, so that it can be restarted."""

    crash_signal = signal.SIGKILL

    def __init__(self):
        self._program = subprocess.check_output([INSTALL], text=True).strip()
        super().__init__("turnkit-temporal-")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self._port}"
        # The server would otherwise report its version and counts to its makers.
        self._env = {"HOME": str(self.folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}

    def start(self):
        command = [
            *(self._program, "server", "start-dev", "--headless"),
            *("--ip", "127.0.0.1", "--port", str(self._port)),
            *("--db-filename", self.folder / "state.db"),
            *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=OFF"),
            *("--dynamic-config-value", "frontend.enableServerVersionCheck=false"),
        ]
        self._launch(command, lambda: "Temporal Server:" in self._log.read_text(), env=self._env)


@pytest.fixture(scope="session")
def temporal_server():
    with TemporalServer() as server:
        yield server
