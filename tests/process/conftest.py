import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from turnkit.process import spawn


class Folder:
    """Runs programs in a folder of their own, by which the test finds them whatever they do."""

    def __init__(self, path):
        self.path = str(path.resolve())
        self.children = []

    async def spawn(self, *argv, env=None, **options):
        env = {"PATH": os.defpath} if env is None else env
        self.children.append(child := await spawn(argv, cwd=self.path, env=env, **options))
        return child

    async def bash(self, script, **options):
        return await self.spawn("bash", "-c", script, **options)

    async def python(self, source, **options):
        return await self.spawn(sys.executable, "-I", "-S", "-u", "-c", source, **options)

    def running(self):
        """The command line of each living process in the folder, by pid."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(entry / "cwd") == self.path:
                    words = (entry / "cmdline").read_text().rstrip("\0").split("\0")
                    found[int(entry.name)] = " ".join(words)
        return found

    def sleepers(self):
        """The arguments of the running `sleep` commands, which tests use as labels."""
        lines = self.running().values()
        return sorted(int(line.split()[1]) for line in lines if line.startswith("sleep "))

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.005)


@pytest.fixture
async def folder(tmp_path):
    yield (folder := Folder(tmp_path))
    for child in folder.children:
        await child.kill()
    for pid in folder.running():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
