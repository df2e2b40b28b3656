"""A real Temporal dev server for the session, on loopback."""

import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

INSTALL = Path(__file__).parents[1] / "scripts" / "install-temporal"
START_SECONDS = 60


class TemporalServer:
    """Keeps its state in a file, so that it can be restarted."""

    def __init__(self):
        self._program = subprocess.check_output([INSTALL], text=True).strip()
        self.folder = Path(tempfile.mkdtemp(prefix="turnkit-temporal-"))
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self._port}"
        # The server would otherwise report its version and counts to its makers.
        self._env = {"HOME": str(self.folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        command = [
            *(self._program, "server", "start-dev", "--headless"),
            *("--ip", "127.0.0.1", "--port", str(self._port)),
            *("--db-filename", self.folder / "state.db"),
            *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=OFF"),
            *("--dynamic-config-value", "frontend.enableServerVersionCheck=false"),
        ]
        log = self.folder / "log"
        with open(log, "wb") as file:
            self._process = subprocess.Popen(command, stdout=file, stderr=file, env=self._env)
        deadline = time.monotonic() + START_SECONDS
        while "Temporal Server:" not in log.read_text():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(log.read_text())
            time.sleep(0.05)

    def stop(self):
        """Stop as in a crash."""
        if self._process:
            self._process.kill()
            self._process.wait(START_SECONDS)
            self._process = None


@pytest.fixture(scope="session")
def temporal_server():
    with TemporalServer() as server:
        yield server
