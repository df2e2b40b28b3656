"""The store protocol over the shared tables: each method is a job for a worker thread."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from functools import partial

from turnkit.tape.entry import Draft, Entry
from turnkit.tape.store import Append, Appended, Found, Marked, Query, TapeInfo, new_uid
from turnkit.tape.stores import index, queries, tables
from turnkit.tape.stores.tables import CHUNK, Database
from turnkit.tape.stores.workers import BULK_TIMEOUT_SECONDS, Job, Workers

INDEX_PAUSE_SECONDS = 0.02
"""The gap between slices of indexing, in which other processes can take the write lock."""


class SqlStore:
    """Readers have threads of their own, so that a blocked write holds up no read."""

    def __init__(self, readers: Workers, writers: Workers) -> None:
        self._readers = readers
        self._writers = writers

    def lookup(self, names: Sequence[str]) -> Awaitable[Sequence[TapeInfo]]:
        return self._readers.submit(Job(lambda db: queries.lookup(db, names)))

    def tapes(self, before: tuple[int, str], limit: int) -> Awaitable[Sequence[TapeInfo]]:
        return self._readers.submit(Job(lambda db: queries.tapes(db, before, limit)))

    def read(self, name: str, query: Query) -> Awaitable[Sequence[Entry]]:
        return self._readers.submit(Job(lambda db: queries.read(db, name, query)))

    def marks(
        self, low: str, high: str, tape: str | None, limit: int, reverse: bool
    ) -> Awaitable[Sequence[Marked]]:
        job = Job(lambda db: queries.marks(db, low, high, tape, limit, reverse))
        return self._readers.submit(job)

    def count_marks(self, low: str, high: str, limit: int) -> Awaitable[int]:
        return self._readers.submit(Job(lambda db: queries.count_marks(db, low, high, limit)))

    async def search(self, words: frozenset[str], tape: str | None, limit: int) -> Sequence[Found]:
        behind, done = await self._readers.submit(Job(lambda db: index.behind(db, tape))), 0
        while done < len(behind):
            work = partial(index.catch_up, tapes=behind[done : done + 10 * CHUNK])
            done += await self._writers.submit(Job(work, writes=True))
            if done < len(behind):
                await asyncio.sleep(INDEX_PAUSE_SECONDS)
        job = Job(lambda db: index.search(db, words, tape, limit))
        found: list[Found] = await self._readers.submit(job)
        return found

    def create(
        self, name: str, drafts: Sequence[Draft], source: str | None, at: int
    ) -> Awaitable[None]:
        uid = new_uid()
        job = Job(
            lambda db: self._create(db, name, uid, drafts, source, at), writes=True, durable=True
        )
        if len(drafts) > CHUNK:
            job.timeout = BULK_TIMEOUT_SECONDS
        return self._writers.submit(job)

    def acquire(
        self, name: str, token: str, seconds: float, evict: str | None
    ) -> Awaitable[TapeInfo]:
        return self._writers.submit(
            Job(lambda db: self._acquire(db, name, token, seconds, evict), writes=True)
        )

    def renew(self, tokens: Mapping[str, str], seconds: float) -> Awaitable[None]:
        return self._writers.submit(Job(lambda db: tables.renew(db, tokens, seconds), writes=True))

    def append(self, append: Append) -> Awaitable[Appended]:
        job = Job(lambda db: self._append(db, append), writes=True, durable=append.durable)
        job.landed = partial(tables.landed, append)
        return self._writers.submit(job)

    async def delete(self, name: str, token: str) -> None:
        # An empty tape, such as a batch's lock, leaves nothing that is worth rewriting the file.
        erases = any(tape.head for tape in await self.lookup([name]))
        job = Job(
            lambda db: self._delete(db, name, token), writes=True, durable=True, erases=erases
        )
        job.timeout = BULK_TIMEOUT_SECONDS
        await self._writers.submit(job)

    async def close(self) -> None:
        # In this order: the last SQLite connection to close folds the log into the file.
        await self._readers.close()
        await self._writers.close()

    # The JSONL store adds its files to these four.

    def _create(
        self,
        db: Database,
        name: str,
        uid: str,
        drafts: Sequence[Draft],
        source: str | None,
        at: int,
    ) -> None:
        tables.create(db, name, uid, drafts, source, at)

    def _acquire(
        self, db: Database, name: str, token: str, seconds: float, evict: str | None
    ) -> TapeInfo:
        return tables.acquire(db, name, token, seconds, evict)

    def _append(self, db: Database, append: Append) -> Appended:
        return tables.append(db, append)

    def _delete(self, db: Database, name: str, token: str) -> list[int]:
        return index.delete(db, name, token)
