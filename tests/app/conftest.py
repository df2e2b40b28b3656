"""The real command as a child process, in pipes or at a terminal, on a scripted model."""

import fcntl
import json
import os
import select
import signal
import struct
import subprocess
import sys
import termios
import time

import pytest

from tests.contract.rig import PROVIDERS, processes_with

PATIENCE = 90


class Command:
    def __init__(self, model, repo):
        self.repo, self.home = repo, repo.parent / "home"
        self.env = dict(os.environ)
        for provider in PROVIDERS:
            self.env |= model.env(provider, self.home)
        self.embedded = ["-m", "scripted", "--base-url", model.base_url]
        self.children = []

    def start(self, *words, env=None, python=(), prefix=(), **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        child = subprocess.Popen(
            [*prefix, sys.executable, *python, "-m", "turnkit", *map(str, words)],
            env=self.env | (env or {}),
            start_new_session=True,
            **{"cwd": self.repo, **pipes, **options},
        )
        self.children.append(child)
        return child

    def __call__(self, *words, status=0, input=b"", **options):
        child = self.start(*words, **options)
        out, err = (data.decode() for data in child.communicate(input, PATIENCE))
        assert child.returncode == status, out + err
        assert "Traceback" not in err
        return subprocess.CompletedProcess(words, status, out, err)

    def run(self, *words, **options):
        return self("run", *self.embedded, *words, **options)

    def json(self, *words, **options):
        return [json.loads(line) for line in self(*words, "--json", **options).stdout.splitlines()]

    def terminal(self, *words, **options):
        return Terminal(self, words, options)

    def processes(self):
        return list(processes_with(f"HOME={self.home}").values())

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)


class Terminal:
    def __init__(self, command, words, options):
        self.output, self._seen = b"", 0
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 40, 100, 0, 0))
        # A session's leader takes the first terminal that it opens as its own.
        prefix = ["sh", "-c", f': <{os.ttyname(slave)}; exec "$@"', "sh"]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave) | options
        self.child = command.start(*words, env={"TERM": "xterm"}, prefix=prefix, **streams)
        os.close(slave)

    def _read(self):
        assert select.select([self._master], [], [], PATIENCE)[0], self.output
        try:
            self.output += (data := os.read(self._master, 65536))
        except OSError:
            return False
        return bool(data)

    def expect(self, text):
        while (found := self.output.find(text.encode(), self._seen)) < 0:
            assert self._read(), self.output
        self._seen = found + len(text.encode())

    def type(self, keys):
        os.write(self._master, keys.encode())

    def reply(self, label, line):
        self.expect(label)
        self.type(line + "\r")
        self.expect("\x1b[?2004l")  # The prompt has let go of the terminal.

    def finish(self):
        while self._read():
            pass
        assert termios.tcgetattr(self._master)[3] & termios.ECHO
        os.close(self._master)
        return self.child.wait(PATIENCE)


@pytest.fixture
def turnkit(model, repo):
    yield (command := Command(model, repo))
    for child in command.children:
        with child:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
