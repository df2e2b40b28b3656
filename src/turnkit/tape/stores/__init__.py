"""The built-in stores, and the URLs that name them."""

import os

from turnkit.core.errors import UsageError
from turnkit.tape.store import TapeStore
from turnkit.tape.stores.memory import MemoryStore

_FORMS = "use sqlite:///FILE, jsonl:///FOLDER, postgresql://HOST/DATABASE or memory://"


def open_store(store: str | TapeStore | None) -> TapeStore:
    """The store that a URL names. Nothing is read or connected until it is used."""
    if store is None:
        return MemoryStore()
    if not isinstance(store, str):
        if isinstance(store, TapeStore):
            return store
        raise UsageError(f"a store is a URL or a TapeStore, not {type(store).__name__}: {_FORMS}")
    scheme, separator, rest = store.strip().partition("://")
    match scheme.lower().partition("+")[0] if separator else None, rest:
        case ("memory", "") | ("sqlite", "" | "/:memory:"):
            return MemoryStore()
        case "sqlite", _:
            from turnkit.tape.stores.sqlite import SqliteStore

            return SqliteStore(_path("sqlite", rest))
        case "jsonl", _:
            from turnkit.tape.stores.jsonl import JsonlStore

            return JsonlStore(_path("jsonl", rest))
        case "postgresql" | "postgres", _:
            from turnkit.tape.stores.postgres import PostgresStore

            return PostgresStore(f"postgresql://{rest}")
    raise UsageError(f"the store's URL is of no known kind: {_FORMS}")  # It may hold a password.


def _path(scheme: str, rest: str) -> str:
    if not rest.startswith("/") or rest == "/" or "\0" in rest:
        raise UsageError(f"write {scheme}:///relative/path or {scheme}:////absolute/path")
    return os.path.expanduser(rest[1:])
