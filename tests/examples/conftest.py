import asyncio
import os
import socket
import subprocess
import sys

import aiohttp
import pytest

from tests.environment import ROOT


class Deployment:
    """An example under uvicorn, on a port that stays its own across restarts."""

    def __init__(self, example, folder, env):
        self._example, self._folder, self._env = example, folder, env
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        """Requests queue on the socket until the server is ready."""
        fd = self.listener.fileno()
        command = [sys.executable, "-m", "uvicorn", f"{self._example}:app", "--fd", str(fd)]
        command += ["--app-dir", ROOT / "examples", "--timeout-graceful-shutdown", "5"]
        self.process = subprocess.Popen(command, cwd=self._folder, env=self._env, pass_fds=[fd])

    async def stop(self):
        self.process.terminate()
        await asyncio.to_thread(self.process.wait, 60)


@pytest.fixture
async def deploy(tmp_path):
    deployments = []

    def start(example, **env):
        deployments.append(deployment := Deployment(example, tmp_path, os.environ | env))
        deployment.start()
        return deployment

    yield start
    await asyncio.gather(*(deployment.stop() for deployment in deployments))
    for deployment in deployments:
        deployment.listener.close()


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session
