"""A real PostgreSQL server for the session, and a fresh database for each test that asks."""

import itertools
import os
import pwd
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.servers import Server

INSTALL = Path(__file__).parents[1] / "scripts" / "install-postgres"


class PostgresServer(Server):
    """Listens only on a socket in its own temporary folder."""

    crash_signal = signal.SIGQUIT  # Without a checkpoint. SIGKILL would orphan its backends.

    def __init__(self):
        self._bin = Path(subprocess.check_output([INSTALL], text=True).strip())
        super().__init__("turnkit-pg-")
        self._numbers = itertools.count()
        self._options = {"cwd": self.folder, "env": {"LC_ALL": "C"}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _command(self, program, *arguments):
        return [self._bin / program, "-D", self.folder / "data", *arguments]

    def start(self):
        if not (self.folder / "data").exists():
            flags = "-U", "turnkit", "-A", "trust", "-E", "UTF8", "--no-sync"
            initdb = self._command("initdb", *flags)
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._options)
        settings = ["listen_addresses=", "fsync=off", "max_connections=200", "shared_buffers=32MB"]
        command = self._command("postgres", "-k", self.folder, *(f"--{s}" for s in settings))
        self._launch(command, self._answers, **self._options)

    def _answers(self):
        import psycopg

        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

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
