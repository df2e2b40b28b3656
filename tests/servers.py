"""What the real servers that tests start have in common."""

import shutil
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from pathlib import Path

START_SECONDS = 60


class Server(ABC):
    """Runs inside `with`, on a temporary folder that outlasts `stop` and `start`."""

    crash_signal: int

    def __init__(self, prefix):
        # Not under pytest's folder, which only its owner may enter and is too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix=prefix))
        self._log = self.folder / "log"
        self._process = None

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

    @abstractmethod
    def start(self):
        """Return once it answers."""

    def stop(self):
        """Stop as in a crash, cutting every connection."""
        if self._process:
            self._process.send_signal(self.crash_signal)
            self._process.wait(START_SECONDS)
            self._process = None

    def _launch(self, command, is_ready, **options):
        with open(self._log, "wb") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(self._log.read_text())
            time.sleep(0.02)
