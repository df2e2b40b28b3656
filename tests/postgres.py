"""A real PostgreSQL server for the session, and a fresh database for each test that asks."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import pytest

INSTALL = Path(__file__).parents[1] / "scripts" / "install-postgres"
START_SECONDS = 60


class PostgresServer:
    """Listens only on a socket in its own temporary folder."""

    def __init__(self):
        self._bin = Path(subprocess.check_output([INSTALL], text=True).strip())
        # Not under pytest's folder, which only its owner may enter and is too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="turnkit-pg-"))
        self._numbers = itertools.count()
        self._process = None
        self._options = {"cwd": self.folder, "env": {"LC_ALL": "C"}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _command(self, program, *arguments):
        return [self._bin / program, "-D", self.folder / "data", *arguments]

    def __enter__(self):
        initdb = self._command("initdb", "-U", "turnkit", "-A", "trust", "-E", "UTF8", "--no-sync")
        try:
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._options)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        import psycopg

        settings = ["listen_addresses=", "fsync=off", "max_connections=200", "shared_buffers=32MB"]
        command = self._command("postgres", "-k", self.folder, *(f"--{s}" for s in settings))
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                psycopg.connect(self.url("postgres")).close()
                return
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError((self.folder / "log").read_text()) from None
                time.sleep(0.02)

    def stop(self):
        """Stop as in a crash: without a checkpoint, and cutting every connection."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(START_SECONDS)
            self._process = None

    def url(self, database):
        return f"postgresql://turnkit@/{database}?host={quote(str(self.folder), safe='')}&port=5432"

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return name


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    name = postgres_server.new_database()
    yield postgres_server.url(name)
    postgres_server.execute(f"DROP DATABASE {name} WITH (FORCE)")
