"""A2A over HTTP, beside a2a-sdk: the server, the server under strain, and the client."""

from benchmarks.a2a.load import STREAMS
from benchmarks.lab import Figures, open_lab
from benchmarks.table import TIMES, Row, amount, compare, show, verdict

_SIDES = ("turnkit", "a2a-sdk")
_REQUESTS = {
    "send 1": "`SendMessage`, 1 kB each way",
    "send 10": "10 kB",
    "crowd 10": "1 kB, 10 at a time",
    "stream 1": "`SendStreamingMessage`, 20 deltas",
    "stream 10": "200",
    "get 1": "`GetTask` among 100 tasks",
    "get 10": "1,000",
    "list 1": "`ListTasks`, 50 of 100 tasks",
    "list 10": "50 of 1,000",
}


def _by_side(found: Figures, jobs: dict[str, str]) -> dict[str, Figures]:
    return {side: {key: found[f"{side} {key}"] for key in jobs} for side in _SIDES}


def server() -> None:
    from tests.postgres import PostgresServer

    with open_lab() as lab, PostgresServer() as postgres:
        stores = {
            "in memory": ["", ""],
            "on JSONL": [f"jsonl:///{lab.folder}/tapes"],
            "on SQLite": [f"sqlite:///{lab.folder}/{side}.db" for side in _SIDES],
            "on PostgreSQL": [postgres.url(postgres.new_database()) for _ in _SIDES],
        }
        for title, urls in stores.items():
            found = lab.measure("a2a.load", "requests", *urls)
            if len(urls) == 1:
                rows = [
                    [label, amount(found[f"turnkit {key}"], "ms")]
                    for key, label in _REQUESTS.items()
                ]
                show([f"Server CPU {title}, for", "turnkit"], rows)
                continue
            higher = ("send 1", "send 10", "crowd 10") if title == "on SQLite" else ()
            rows = [
                Row(label, key, "ms", times=5 if key in higher else TIMES)
                for key, label in _REQUESTS.items()
            ]
            compare(f"Server CPU {title}, for", _by_side(found, _REQUESTS), rows)


def strain() -> None:
    with open_lab() as lab:
        streams, kill = lab.measure("a2a.load", "open_streams"), lab.measure("a2a.load", "kill")
    sent, completed = kill["acknowledged"], kill["completed"]
    rows = [
        [f"Memory for {STREAMS:,} open streams", amount(streams["memory"], "MB"), ""],
        ["CPU while they are idle", f"{streams['idle']:.0%} of a core", ""],
        [
            "Acknowledged tasks that complete after a kill",
            f"{completed:,} of {sent:,}",
            verdict("all", completed == sent),
        ],
    ]
    show(["On SQLite", "turnkit", "Target"], rows)


def client() -> None:
    with open_lab() as lab:
        found = lab.measure("a2a.clients", "tasks")
    titles = {"echo 1": "1 kB each way", "echo 10": "10 kB", "say 1": "20 deltas", "say 10": "200"}
    rows = [Row(title, key, "ms", times=TIMES) for key, title in titles.items()]
    compare("Client CPU for a streamed task of", _by_side(found, titles), rows)
