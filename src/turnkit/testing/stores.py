"""The contract of a `TapeStore`, as tests for pytest with pytest-asyncio in auto mode.

Subclass `StoreContract` under a name that starts with `Test`, and give it a `store` fixture that
yields an empty store.
"""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import pytest

from turnkit.core.errors import LeaseLost, NotFound, UsageError
from turnkit.core.messages import Message
from turnkit.tape import Entry, MarkTaken, Tapes, TapeStore
from turnkit.tape.entry import draft
from turnkit.tape.records import Anchor, Finished, Forked, Handle
from turnkit.tape.store import Append

AWKWARD_NAMES = (
    *("", " ", ".", "..", "../up", "/root", "a/b", "a_b", "A/B", "-rf", "%s ? {x}", "'; --"),
    *("nul\0", "line\n", "\ud800", "\udfff", "日本語", "é", "e\u0301", "long" * 3000),
)


def say(text: str) -> Message:
    return Message("user", text)


def texts(entries: Sequence[Entry]) -> list[str]:
    """The text of each message, and the kind of each other entry."""
    return [entry.payload.get("text", entry.kind) for entry in entries]


async def write(tapes: Tapes, name: str, *said: str) -> None:
    writer = await tapes.hold(name)
    for text in said:
        writer.add(say(text))
    await writer.release()


class StoreContract:
    @pytest.fixture
    def tapes(self, store: TapeStore) -> Tapes:
        return Tapes(store)

    async def test_an_entry_reads_back_as_written(self, tapes: Tapes) -> None:
        began = datetime.now(UTC)
        assert await tapes.append("t", say("one"), "turn", marks=["m"]) == 1
        [entry] = await tapes.read("t")
        assert (entry.id, entry.kind, entry.turn_id) == (1, "message", "turn")
        assert entry.payload == {"role": "user", "text": "one"}
        assert entry.meta == {"turn_id": "turn", "marks": ["m"]}
        assert entry.record() == say("one")
        assert began <= entry.date <= datetime.now(UTC)

    async def test_awkward_values_read_back_the_same(self, tapes: Tapes) -> None:
        state = {"nul": "a\0b\n\u2028", "lone": "\ud800", "nan": float("nan"), "huge": 10**40}
        await tapes.append("t", Handle("p", "id", state))
        await tapes.append("t", Finished("c", "completed", "é" * 3_000_000))
        handle, large = await tapes.read("t")
        assert handle.payload["state"] == {**state, "lone": "\ufffd", "nan": None}
        assert large.payload["output"] == "é" * 3_000_000

    async def test_any_string_is_a_name(self, tapes: Tapes) -> None:
        for number, name in enumerate(AWKWARD_NAMES):
            await write(tapes, name, str(number))
        for number, name in enumerate(AWKWARD_NAMES):
            assert texts(await tapes.read(name)) == [str(number)]
        assert {tape.name for tape in await tapes.list()} == set(AWKWARD_NAMES)

    async def test_an_unknown_tape_is_not_found(self, tapes: Tapes) -> None:
        for call in (tapes.read, tapes.info, tapes.fork, tapes.delete):
            with pytest.raises(NotFound):
                await call("absent")
        with pytest.raises(NotFound):
            await tapes.search("word", tape="absent")
        assert await tapes.list() == []

    async def test_reading_by_cursor_kind_time_and_anchor(self, tapes: Tapes) -> None:
        for record in (say("a"), Anchor("x"), say("b"), Handle("p", "h"), Anchor("y"), say("c")):
            await tapes.append("t", record)
        dates = [entry.date for entry in await tapes.read("t")]

        async def ids(**query: Any) -> list[int]:
            return [entry.id for entry in await tapes.read("t", **query)]

        assert await ids(after=2, before=5) == [3, 4]
        assert await ids(limit=2) == [1, 2]
        assert await ids(limit=2, newest_first=True) == [6, 5]
        assert await ids(kinds=["anchor"], limit=1, newest_first=True) == [5]
        assert await ids(kinds=["handle", "anchor"]) == [2, 4, 5]
        assert await ids(since=dates[2], until=dates[4]) == [3, 4]
        assert await ids(anchor=True) == [5, 6]
        assert await ids(anchor="x", kinds=["message"]) == [3, 6]
        assert await ids(kinds=[]) == await ids(limit=0) == await ids(after=6) == []

    async def test_concurrent_appends_leave_no_gaps(self, tapes: Tapes) -> None:
        ids = await asyncio.gather(*(tapes.append("t", say(str(n))) for n in range(40)))
        read = {entry.id: entry.payload["text"] for entry in await tapes.read("t")}
        assert list(read) == list(range(1, 41))
        assert [read[id] for id in ids] == [str(n) for n in range(40)]

    async def test_listing_pages_from_the_last_held(self, tapes: Tapes) -> None:
        for name in "abcdb":
            await write(tapes, name, "x")
        first = await tapes.list(limit=3)
        assert [(tape.name, tape.head) for tape in first] == [("b", 2), ("d", 1), ("c", 1)]
        assert [tape.name for tape in await tapes.list(after=first[-1].cursor)] == ["a"]

    async def test_a_lease_has_one_holder(self, store: TapeStore) -> None:
        tries = await asyncio.gather(*(store.acquire("t", f"h{n}", 60, None) for n in range(8)))
        [holder] = {tape.holder for tape in tries}
        await store.append(Append("t", [], holder, release=True))
        assert (await store.acquire("t", "next", 60, None)).holder == "next"

    async def test_an_evicted_holder_can_do_nothing(self, tapes: Tapes, store: TapeStore) -> None:
        await store.acquire("t", "old", 60, None)
        assert (await store.acquire("t", "new", 60, "other")).holder == "old"
        assert (await store.acquire("t", "new", 60, "old")).holder == "new"
        with pytest.raises(LeaseLost):
            await store.append(Append("t", [draft(say("late"))], "old", release=True))
        with pytest.raises(LeaseLost):
            await store.delete("t", "old")
        await store.renew({"t": "old"}, 0)
        assert (await store.acquire("t", "third", 60, None)).holder == "new"
        assert await tapes.read("t") == []

    async def test_a_lease_runs_out_unless_it_is_renewed(self, store: TapeStore) -> None:
        await store.acquire("renewed", "first", 0.01, None)
        await store.acquire("left", "second", 0.01, None)
        await store.renew({"renewed": "first"}, 60)
        async with asyncio.timeout(30):
            while (await store.acquire("left", "next", 60, None)).holder != "next":
                pass
        assert (await store.acquire("renewed", "next", 60, None)).holder == "first"

    async def test_a_holder_is_told_what_others_appended(self, tapes: Tapes) -> None:
        await write(tapes, "t", "before")
        writer, foreign = await tapes.hold("t"), list[Entry]()
        writer.on_foreign = foreign.append
        for text in "ab":
            await tapes.store.append(Append("t", [draft(say(text))]))
            writer.add(say("own"))
            await writer.commit()
        await writer.release()
        assert (texts(foreign), writer.head) == (["a", "b"], 5)

    async def test_a_taken_mark_fails_the_whole_append(self, tapes: Tapes) -> None:
        await tapes.append("t", say("first"), marks=["taken", "kept"])
        drafts = [draft(say("a"), marks=["new"], clears=["kept"]), draft(say("b"), marks=["taken"])]
        for name in ("t", "other"):
            with pytest.raises(MarkTaken) as refusal:
                await tapes.store.append(Append(name, drafts))
            assert refusal.value.mark == "taken"
        assert [marked.mark for marked in await tapes.marks("")] == ["kept", "taken"]
        assert [(tape.name, tape.head) for tape in await tapes.list()] == [("t", 1)]

    async def test_one_of_many_gets_a_mark(self, tapes: Tapes) -> None:
        tries = (tapes.append(f"t{n}", say("x"), marks=["m"]) for n in range(10))
        results = await asyncio.gather(*tries, return_exceptions=True)
        assert sorted(isinstance(each, MarkTaken) for each in results) == [False] + [True] * 9
        assert [tape.name for tape in await tapes.list()] == [f"t{results.index(1)}"]

    async def test_an_append_can_depend_on_a_mark(self, tapes: Tapes) -> None:
        await tapes.append("t", say("a"), marks=["open"])
        closing = Append("t", [draft(say("b"), clears=["open"])], only_if="open")
        await tapes.store.append(closing)
        with pytest.raises(NotFound):
            await tapes.store.append(closing)
        assert texts(await tapes.read("t")) == ["a", "b"]

    async def test_marks_move_and_are_listed_in_order(self, tapes: Tapes) -> None:
        keys = ["p/", "p/B", "p/a", "p/a\0", "p/a/x", "p/é", "p/\uffff", "p/😀"]
        await tapes.append("t", say("one"), marks=["p", "q", *reversed(keys)])
        await tapes.append("u", say("two"), marks=["p/a"], clears=["p/a", "never set"])
        moved = await tapes.marked("p/a")
        assert moved
        assert (moved.tape, texts([moved.entry])) == ("u", ["two"])
        assert await tapes.marked("p/a/") is None
        for found, expected in (
            (await tapes.marks("p/"), keys),
            (await tapes.marks("p/", after="p/a", limit=2), keys[3:5]),
            (await tapes.marks("p/", after="p/a", reverse=True), keys[1::-1]),
            (await tapes.marks("p/", tape="u"), ["p/a"]),
        ):
            assert [marked.mark for marked in found] == expected
        for low, high, limit, count in (("p/", "q", 99, 8), ("p/", "q", 3, 3), ("q", "p", 9, 0)):
            assert await tapes.store.count_marks(low, high, limit) == count

    async def test_a_fork_shares_history_and_nothing_else(self, tapes: Tapes) -> None:
        await tapes.append("t", Handle("p", "h"), marks=["m"])
        await write(tapes, "t", "a", "b")
        await tapes.fork("t", 2, "fork")
        await write(tapes, "fork", "c")
        await write(tapes, "t", "d")
        await tapes.fork("fork", to="tip")
        assert texts(await tapes.read("tip")) == ["handle", "a", "fork", "c", "fork"]
        forks = await tapes.read("tip", kinds=["fork"])
        assert [entry.record() for entry in forks] == [Forked("t"), Forked("fork", at_head=True)]
        last = await tapes.read("tip", kinds=["handle"], newest_first=True, limit=1)
        assert [entry.id for entry in last] == [1]
        assert await tapes.marks("", tape="tip") == []
        assert texts(await tapes.read(await tapes.fork("tip", 1))) == ["handle", "fork"]
        assert texts(await tapes.read(await tapes.fork("tip", 0))) == ["fork"]
        with pytest.raises(UsageError, match="already"):
            await tapes.fork("t", to="tip")

    async def test_a_long_chain_of_forks_reads_as_one_tape(self, tapes: Tapes) -> None:
        await write(tapes, "0", "root")
        for number in range(60):
            await tapes.fork(str(number), to=str(number + 1))
        assert [entry.id for entry in await tapes.read("60")] == list(range(1, 62))
        assert [e.id for e in await tapes.read("60", after=9, before=40, limit=2)] == [10, 11]
        assert [e.id for e in await tapes.read("60", before=9, limit=1, newest_first=True)] == [8]
        assert texts(await tapes.read("60", kinds=["message"], newest_first=True)) == ["root"]

    async def test_deleting_erases_a_tape_and_spares_its_forks(self, tapes: Tapes) -> None:
        await tapes.append("t", say("shared"), marks=["m"])
        await write(tapes, "t", "private")
        await tapes.fork("t", 1, "fork")
        uid = (await tapes.info("t")).uid
        assert await tapes.search("private")
        await tapes.delete("t")
        assert [tape.name for tape in await tapes.list()] == ["fork"]
        assert await tapes.search("private") == await tapes.marks("") == []
        assert texts(await tapes.read("fork")) == ["shared", "fork"]
        assert len(await tapes.search("shared", tape="fork")) == 1
        await write(tapes, "t", "anew")
        assert texts(await tapes.read("t")) == ["anew"]
        assert (await tapes.info("t")).uid != uid

    async def test_search_finds_whole_words_newest_first(self, tapes: Tapes) -> None:
        await write(tapes, "a", "The Café is open", "closed cafe", "cafeteria")
        await write(tapes, "b", "CAFE open_late", "東京都に行く")
        await tapes.fork("a", 1, "fork")

        async def hits(text: str, tape: str | None = None, limit: int = 9) -> list[str]:
            found = await tapes.search(text, tape=tape, limit=limit)
            return [f"{each.tape}{each.entry.id}" for each in found]

        assert await hits("cafe") == ["b1", "a2", "a1"]
        assert await hits("cafe", limit=2) == ["b1", "a2"]
        assert await hits('open* "café') == ["b1", "a1"]
        assert await hits("cafe", "fork") == ["fork1"]
        assert await hits("京都") == ["b2"]
        assert await hits("open OR closed") == await hits("user") == await hits("*") == []
        await write(tapes, "a", "a later cafe")
        assert await hits("cafe later") == ["a4"]

    async def test_an_export_imports_as_history(self, tapes: Tapes) -> None:
        await tapes.append("t", say("one"), "turn", marks=["m"])
        await write(tapes, "t", *map(str, range(600)))
        await tapes.import_([line async for line in tapes.export("t")], "copy")
        *copied, last = await tapes.read("copy")
        assert copied[1:] == await tapes.read("t", after=1)
        assert (copied[0].meta, last.record()) == ({"turn_id": "turn"}, Forked())
        assert [marked.tape for marked in await tapes.marks("")] == ["t"]
