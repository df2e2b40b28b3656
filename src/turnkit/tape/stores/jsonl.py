"""Tapes as a folder of JSONL files, one for each tape.

The files are the truth. A SQLite index beside them holds the leases and answers every query; it
can be deleted while no process uses the store, and is then built again.
"""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from turnkit.core.errors import StoreError
from turnkit.tape.entry import Draft
from turnkit.tape.lines import to_line
from turnkit.tape.store import FORMAT, Append, Appended, TapeInfo
from turnkit.tape.stores.folder import FILES_TABLE, Folder
from turnkit.tape.stores.sql import SqlStore
from turnkit.tape.stores.sqlite import MAX_BATCH, Sqlite
from turnkit.tape.stores.tables import Database, check_format, own_part
from turnkit.tape.stores.workers import Workers

INDEX = ".index.db"
VERSION = ".format"


class _Index(Sqlite):
    syncs = False  # The files are synced instead.

    def __init__(self, folder: Folder, label: str, reconciled: threading.Event) -> None:
        super().__init__(os.path.join(folder.path, INDEX), label)
        self._folder = folder
        self._reconciled = reconciled

    def _open(self) -> None:
        path = os.path.join(self._folder.path, VERSION)
        with suppress(FileNotFoundError), open(path, encoding="utf-8-sig") as file:
            try:
                version = int(file.read())
            except ValueError:
                raise StoreError(f"{path} should hold the format's version number") from None
            check_format(version, self._label)
        super()._open()

    def _prepare(self) -> None:
        super()._prepare()
        if self._reconciled.is_set():
            return
        with self._transaction(durable=False):
            if not os.path.exists(os.path.join(self._folder.path, VERSION)):
                self._folder.replace(VERSION, [b"%d\n" % FORMAT])
            self.query(FILES_TABLE)
            self._folder.reconcile(self)
        self._reconciled.set()


class JsonlStore(SqlStore):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)
        self._folder = Folder(self.path)
        label = f"the JSONL store {self.path}"
        self._reconciled = threading.Event()
        index = partial(_Index, self._folder, label, self._reconciled)
        super().__init__(Workers(label, index, 1, MAX_BATCH), Workers(label, index, 1, MAX_BATCH))

    async def close(self) -> None:
        await super().close()
        self._reconciled.clear()

    def _create(
        self,
        db: Database,
        name: str,
        uid: str,
        drafts: Sequence[Draft],
        source: str | None,
        at: int,
    ) -> None:
        self._folder.checked(db, name)
        # A fork must not outlast a loss of power that its history does not.
        if source is not None and (parent := self._folder.checked(db, source)):
            self._folder.extend(db, *parent, b"", durable=True)
        super()._create(db, name, uid, drafts, source, at)
        self._folder.save(db, own_part(db, name).num)

    def _acquire(
        self, db: Database, name: str, token: str, seconds: float, evict: str | None
    ) -> TapeInfo:
        known = self._folder.checked(db, name)
        tape = super()._acquire(db, name, token, seconds, evict)
        if not known:
            self._folder.save(db, own_part(db, name).num)
        return tape

    def _append(self, db: Database, append: Append) -> Appended:
        known = self._folder.checked(db, append.tape)
        head, unseen = super()._append(db, append)
        if known:
            numbered = enumerate(append.drafts, head - len(append.drafts) + 1)
            lines = b"".join(to_line(each.numbered(id)) for id, each in numbered)
            self._folder.extend(db, *known, lines, append.durable)
        else:
            self._folder.save(db, own_part(db, append.tape).num)
        return head, unseen

    def _delete(self, db: Database, name: str, token: str) -> list[int]:
        cut = super()._delete(db, name, token)
        for num in cut:
            self._folder.save(db, num)
        return cut
