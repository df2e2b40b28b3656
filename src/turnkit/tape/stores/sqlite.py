"""Tapes in one SQLite file, which any number of processes on one machine may share."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial

from turnkit.core.errors import StoreError, TurnkitError
from turnkit.tape.stores.sql import SqlStore
from turnkit.tape.stores.tables import SCHEMA, Row, check_format
from turnkit.tape.stores.workers import TIMEOUT_SECONDS, Job, Workers

MAX_BATCH = 256
"""Writes, of any tapes, that share one transaction and one sync."""

LOCK_SECONDS = TIMEOUT_SECONDS - 5
"""How long to wait while another process holds the write lock."""

MAX_IDLE_LOG_BYTES = 16 * 1024 * 1024
"""What the write-ahead log shrinks to after a large transaction."""

REWRITE_AT_ONCE_BYTES = 32 * 1024 * 1024
"""A file with up to this much data is rewritten by each deletion, which leaves no trace."""

REWRITE_AT_CLOSE_BYTES = 1024 * 1024 * 1024
"""A larger one is rewritten when the store closes. Past this, other writers would wait too long."""

_creating = threading.Lock()


@lru_cache(256)
def _translate(sql: str) -> str:
    return sql.format(
        blob="blob",
        serial="integer PRIMARY KEY AUTOINCREMENT",
        keyed="WITHOUT ROWID",
        now="CAST((julianday('now') - 2440587.5) * 86400e6 AS integer)",
        lock="",
    )


class Sqlite:
    """One connection, opened on first use."""

    syncs = True

    def __init__(self, path: str, label: str) -> None:
        self._path = path
        self._label = label
        self._opened = False
        self._durable: bool | None = None
        self._has_remnants = False

    def query(self, sql: str, *parameters: object) -> list[Row]:
        return self._connection.execute(_translate(sql), parameters).fetchall()

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        slots = ", ".join("?" * len(rows[0]))
        self._connection.executemany(f"INSERT INTO {table} VALUES ({slots})", rows)

    def among(self, column: str, values: Sequence[object]) -> tuple[str, Sequence[object]]:
        return f"{column} IN ({', '.join('?' * len(values))})", values

    def run(self, jobs: list[Job]) -> None:
        try:
            if not self._opened:
                self._open()
            if jobs[0].writes:
                self._write(jobs)
            else:
                for job in jobs:
                    try:
                        job.result = job.work(self)
                    except TurnkitError as error:
                        job.error = error
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def close(self) -> None:
        if self._opened:
            if self._has_remnants:
                self._erase_remnants(REWRITE_AT_CLOSE_BYTES)
            self._opened = False
            self._connection.close()

    def _failure(self, error: sqlite3.Error | OSError) -> StoreError:
        if _is_busy(error):
            message = f"another process has kept {self._label} locked for {LOCK_SECONDS:g} s"
            return StoreError(message, retryable=True)
        return StoreError(f"{self._label} cannot be used: {error}")

    @contextmanager
    def _transaction(self, durable: bool) -> Iterator[None]:
        execute = self._connection.execute
        durable = durable and self.syncs
        if durable != self._durable:
            execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        execute("BEGIN IMMEDIATE")
        try:
            yield
            execute("COMMIT")
        except BaseException:
            self._connection.rollback()
            raise

    def _write(self, jobs: list[Job]) -> None:
        execute = self._connection.execute
        with self._transaction(any(job.durable for job in jobs)):
            for job in jobs:
                if len(jobs) == 1:
                    job.result = job.work(self)
                    break
                execute("SAVEPOINT job")
                try:
                    job.result = job.work(self)
                except TurnkitError as error:
                    job.error = error
                    execute("ROLLBACK TO job")
                execute("RELEASE job")
        if any(job.erases for job in jobs):
            self._has_remnants = True
            self._erase_remnants(REWRITE_AT_ONCE_BYTES)

    def _erase_remnants(self, max_bytes: int) -> None:
        """Deleted rows are zeroed, but not their copies in the log or in pages that they left."""
        with suppress(sqlite3.Error):  # The deletion stands, and closing tries again.
            self.query("PRAGMA wal_checkpoint(TRUNCATE)")
            [(size,)] = self.query(
                "SELECT (page_count - freelist_count) * page_size "
                "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            )
            if size <= max_bytes:
                self.query("VACUUM")
                [(self._has_remnants, _, _)] = self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def _open(self) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise StoreError(f"SQLite 3.35 or newer is needed; Python has {sqlite3.sqlite_version}")
        self._create_file()
        self._connection = sqlite3.connect(self._path, timeout=LOCK_SECONDS, isolation_level=None)
        self._durable = None
        try:
            self._prepare()
        except BaseException:
            self._connection.close()
            raise
        self._opened = True

    def _create_file(self) -> None:
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        # Closing any descriptor of a file drops every lock that the process has on it.
        with _creating, suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))

    def _prepare(self) -> None:
        ready = self._has_tables()
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                self.query("PRAGMA journal_mode = WAL")
                break
            except sqlite3.Error as error:  # This statement does not wait for a lock by itself.
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        self.query("PRAGMA secure_delete = ON")
        self.query("PRAGMA fullfsync = ON")
        self.query(f"PRAGMA journal_size_limit = {MAX_IDLE_LOG_BYTES}")
        if not ready:
            with self._transaction(durable=True):
                if not self._has_tables():
                    for statement in SCHEMA:
                        self.query(statement)

    def _has_tables(self) -> bool:
        if not self.query("SELECT 1 FROM sqlite_master WHERE name = 'turnkit_format'"):
            return False
        check_format(self.query("SELECT version FROM turnkit_format")[0][0], self._label)
        return True


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


class SqliteStore(SqlStore):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)
        label = f"the SQLite store {self.path}"
        connection = partial(Sqlite, self.path, label)
        super().__init__(
            Workers(label, connection, 1, MAX_BATCH), Workers(label, connection, 1, MAX_BATCH)
        )
