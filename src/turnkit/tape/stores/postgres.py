"""Tapes in PostgreSQL, for several machines. Work in flight outlasts a restart of the server."""

import threading
import time
from collections.abc import Sequence
from functools import lru_cache, partial

from turnkit.core.errors import MissingExtra, StoreError, UsageError
from turnkit.tape.store import LEASE_SECONDS
from turnkit.tape.stores.sql import SqlStore
from turnkit.tape.stores.tables import SCHEMA, Row, check_format
from turnkit.tape.stores.workers import TIMEOUT_SECONDS, Job, Workers

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict, make_conninfo
except ImportError:
    raise MissingExtra("postgres", "a PostgreSQL store") from None

READERS = 2
"""Connections for reading, opened as they are needed."""

WRITERS = 6
"""Connections for writing, likewise."""

RETRY_SECONDS = TIMEOUT_SECONDS - 5
"""How long to keep trying a server that has answered before."""

FIRST_PAUSE_SECONDS = 0.01
"""The wait before the second try. It doubles for each further one."""

MAX_PAUSE_SECONDS = 0.5
"""The longest wait between tries."""

_DEFAULTS = {
    "application_name": "turnkit",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "20000",
}

_SETTINGS = f"""
    SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '{RETRY_SECONDS:g}s';
    -- A paused process must not keep a tape's row locked for longer than its lease.
    SET idle_in_transaction_session_timeout = '{LEASE_SECONDS:g}s';
    -- Every statement has an index. A plan made while a table was small would go on without it.
    SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""

_SCHEMA_LOCK = int.from_bytes(b"turnkit")
_COPY_FROM_ROWS = 16


@lru_cache(256)
def _translate(sql: str) -> bytes:
    filled = sql.format(
        blob="bytea",
        serial="bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        keyed="",
        now="CAST(extract(epoch FROM clock_timestamp()) * 1e6 AS bigint)",
        lock="FOR UPDATE",
    )
    return filled.replace("?", "%s").encode()


class Postgres:
    """One connection, opened on first use and again after it breaks."""

    def __init__(self, conninfo: str, label: str, reached: threading.Event) -> None:
        self._conninfo = conninfo
        self._label = label
        self._reached = reached
        self._opened = False

    def query(self, sql: str, *parameters: object) -> list[Row]:
        cursor = self._cursor.execute(_translate(sql), parameters)
        return [] if cursor.rownumber is None else cursor.fetchall()

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if len(rows) < _COPY_FROM_ROWS:
            values = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
            self.query(f"INSERT INTO {table} VALUES {values}", *(v for row in rows for v in row))
            return
        with self._connection.cursor().copy(f"COPY {table} FROM STDIN".encode()) as copy:
            for row in rows:
                copy.write_row(row)

    def among(self, column: str, values: Sequence[object]) -> tuple[str, Sequence[object]]:
        if len(values) == 1:
            return f"{column} = ?", values
        return f"{column} = ANY(?)", [list(values)]

    def run(self, jobs: list[Job]) -> None:
        [job] = jobs
        deadline, pause = time.monotonic() + RETRY_SECONDS, FIRST_PAUSE_SECONDS
        while True:
            try:
                self._try(job)
                return
            except psycopg.Error as error:
                passing = self._is_passing(error)
                self.close()
                if not (passing and self._reached.is_set()) or time.monotonic() > deadline:
                    # The lines after the first may quote a row.
                    reason = str(error).partition("\n")[0]
                    raise StoreError(
                        f"{self._label} cannot be used: {reason}", retryable=passing
                    ) from None
            time.sleep(pause)
            pause = min(pause * 2, MAX_PAUSE_SECONDS)

    def close(self) -> None:
        if self._opened:
            self._opened = False
            self._connection.close()

    def _is_passing(self, error: psycopg.Error) -> bool:
        if not self._opened:
            return isinstance(error, psycopg.OperationalError)
        # The last is what a primary says once it has become a standby.
        again = psycopg.errors.DeadlockDetected, psycopg.errors.ReadOnlySqlTransaction
        return self._connection.closed or isinstance(error, again)

    def _try(self, job: Job) -> None:
        if not self._opened:
            self._open()
        if not job.writes:
            job.result = job.work(self)
            return
        with self._connection.transaction():
            # A result is left from an earlier try only if the connection broke at its commit.
            if not (job.result and job.landed and job.landed(self, job.result)):
                job.result = None
                job.result = job.work(self)

    def _open(self) -> None:
        self._connection = psycopg.connect(self._conninfo, autocommit=True)
        self._cursor = self._connection.cursor(binary=True)
        try:
            self._connection.execute(_SETTINGS.encode())
            if not self._has_tables():
                with self._connection.transaction():
                    self.query("SELECT pg_advisory_xact_lock(?)", _SCHEMA_LOCK)
                    if not self._has_tables():
                        for statement in SCHEMA:
                            self.query(statement)
        except BaseException:
            self._connection.close()
            raise
        self._opened = True
        self._reached.set()

    def _has_tables(self) -> bool:
        if not self.query(
            "SELECT 1 FROM pg_class WHERE relname = 'turnkit_format' AND pg_table_is_visible(oid)"
        ):
            return False
        check_format(self.query("SELECT version FROM turnkit_format")[0][0], self._label)
        return True


class PostgresStore(SqlStore):
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # Its message may quote the password.
            raise UsageError(
                "the PostgreSQL URL is not valid: write postgresql://USER:PASSWORD@HOST/DATABASE, "
                "with special characters percent-encoded"
            ) from None
        conninfo = make_conninfo("", **{**_DEFAULTS, **given})
        label = "the PostgreSQL store"
        connection = partial(Postgres, conninfo, label, threading.Event())
        super().__init__(
            Workers(label, connection, READERS, 1), Workers(label, connection, WRITERS, 1)
        )
