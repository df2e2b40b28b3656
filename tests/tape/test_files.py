"""What is on the disk: exports, SQLite files and JSONL folders."""

import asyncio
import codecs
import json
import random
import sqlite3
import stat
import threading
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkit.core.errors import StoreError, UsageError
from turnkit.tape import Tapes
from turnkit.tape.lines import history
from turnkit.tape.stores import sqlite
from turnkit.tape.stores.workers import Job, Workers
from turnkit.testing.stores import AWKWARD_NAMES, say, texts, write

LINE = (
    b'{"id":1,"kind":"message","payload":{"role":"user"},"meta":{},"date":"2026-01-01T00:00:00Z"}'
)


@pytest.fixture(params=["sqlite", "jsonl"])
def file_url(request, tmp_path):
    return f"{request.param}:///{tmp_path}/store"


@pytest.fixture
async def folder(tmp_path):
    """A closed JSONL store whose tape `t` says a and b: its URL, and that tape's file."""
    async with Tapes(url := f"jsonl:///{tmp_path}") as tapes:
        await write(tapes, "t", "a", "b")
    return url, next(tmp_path.glob("t.*.jsonl"))


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "url",
    ["tapes.db", "mysql://u:secret@h/d", "sqlite://x.db", "jsonl://", "postgresql://:secret%@", 3],
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(UsageError) as refusal:
        Tapes(url)
    assert "secret" not in str(refusal.value)


async def test_files_appear_on_first_use_for_the_user_alone(file_url, tmp_path):
    async with Tapes(file_url) as tapes:
        assert not any(tmp_path.iterdir())
        await write(tapes, "t", "a")
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} <= {0o600, 0o700}
    async with Tapes(file_url) as tapes:
        assert texts(await tapes.read("t")) == ["a"]


async def test_deleted_text_is_in_no_file(file_url, tmp_path):
    rng, names = random.Random(1), ["doomed", "fork", "kept"]
    async with Tapes(file_url) as tapes:
        await write(tapes, "doomed", "inherited")
        await tapes.fork("doomed", to="fork")
        for _ in range(60):
            name = rng.choice(names)
            words = (f"{rng.randrange(10**6)}in{name} " * rng.choice([1, 9, 900]) for _ in range(9))
            await write(tapes, name, *words)
        assert await tapes.search("inherited")
        for name, gone, kept in (
            ("doomed", b"indoomed", b"inherited"),
            ("fork", b"inherited", b"inkept"),
        ):
            await tapes.delete(name)
            everything = b"".join(contents(tmp_path).values())
            assert (gone in everything, kept in everything) == (False, True)


@pytest.mark.parametrize("large", [False, True])
async def test_sqlite_keeps_no_copy_of_rows_that_moved(tmp_path, monkeypatch, large):
    if large:
        monkeypatch.setattr(sqlite, "REWRITE_AT_ONCE_BYTES", 0)
    rng, names = random.Random(24), [f"tape{letter}q" for letter in "abcdefgh"]
    repeats = [1, 1, 9, 30, 900]
    async with Tapes(f"sqlite:///{tmp_path}/db") as tapes:
        for round in range(150):
            name = rng.choice(names)
            said = (f"{rng.randrange(10**6)}in{name} " * rng.choice(repeats) for _ in range(9))
            await write(tapes, name, *said)
            if round % 20 == 0:
                await tapes.search("word")
        for name in names:
            await tapes.delete(name)
            if large:
                await tapes.close()
            assert not any(name.encode() in data for data in contents(tmp_path).values())


async def test_a_newer_format_is_refused_untouched(file_url, tmp_path):
    async with Tapes(file_url) as tapes:
        await write(tapes, "t", "a")
    if file_url.startswith("jsonl"):
        (tmp_path / "store/.format").write_text("2\n")
    else:
        with closing(sqlite3.connect(tmp_path / "store")) as db, db:
            db.execute("UPDATE turnkit_format SET version = 2")
    before = contents(tmp_path)
    async with Tapes(file_url) as tapes:
        with pytest.raises(StoreError, match=r"format 2.*upgrade turnkit"):
            await tapes.hold("t")
    assert contents(tmp_path) == before


async def test_a_file_of_another_kind_is_refused_untouched(file_url, tmp_path):
    (tmp_path / "store").write_text("notes\n" * 100)
    async with Tapes(file_url) as tapes:
        with pytest.raises(StoreError, match=str(tmp_path)):
            await tapes.hold("t")
    assert contents(tmp_path) == {tmp_path / "store": b"notes\n" * 100}


async def test_a_locked_file_holds_up_neither_the_loop_nor_reads(tmp_path):
    async with Tapes(f"sqlite:///{tmp_path}/db") as tapes:
        await write(tapes, "t", "a")
        with closing(sqlite3.connect(tmp_path / "db")) as other:
            other.execute("BEGIN IMMEDIATE")
            blocked = asyncio.ensure_future(tapes.append("t", say("b")))
            assert texts(await tapes.read("t")) == ["a"]
            assert not blocked.done()
        assert await blocked == 2


async def test_waiting_for_a_lock_has_an_end(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", 0.05)
    async with Tapes(f"sqlite:///{tmp_path}/db") as tapes:
        await write(tapes, "t", "a")
        with closing(sqlite3.connect(tmp_path / "db")) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="another process has kept"):
                await tapes.hold("t")


async def test_a_store_that_does_not_answer_fails_in_time_and_skips_stale_work():
    unblock, done = threading.Event(), []

    class Blocked:
        def run(self, jobs):
            unblock.wait()
            done.extend(job.work for job in jobs)

        def close(self):
            pass

    workers = Workers("the store", Blocked, threads=1, batch=1)
    first = workers.submit(Job("first"))
    with pytest.raises(StoreError, match="the store did not answer"):
        await workers.submit(Job("stale", timeout=0.01))
    unblock.set()
    await first
    await workers.close()
    assert done == ["first"]


async def test_a_full_disk_fails_the_commit_and_spoils_nothing(file_url, spawn):
    body = """
        import resource
        writer = await tapes.hold("t")
        writer.add(Message("user", "fits"))
        await writer.commit()
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
        writer.add(Message("user", "x" * 600_000))
        try:
            await writer.commit()
        except StoreError:
            print("refused")
    """
    assert (await (await spawn(file_url, body)).communicate())[0] == b"refused\n"
    async with Tapes(file_url) as tapes:
        await write(tapes, "t", "more")
        assert texts(await tapes.read("t")) == ["fits", "more"]


async def test_a_full_disk_fails_a_turn_before_its_tool_acts(file_url, spawn):
    body = """
        import resource
        import turnkit as tk
        from turnkit.testing import ScriptedModel, Use

        def act(text: str) -> None:
            print("acted")

        def fill(request):
            resource.setrlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
            return Use("act", text="now")

        with ScriptedModel(fill, Use("act", text="later"), "Done.") as model:
            agent = tk.build("m", base_url=model.base_url, tools=[act], store=tapes).agent
            try:
                await agent.run("Go.", tape="t")
            except StoreError:
                print("refused")
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            print((await agent.run("Again.", tape="t")).status)
    """
    output, _ = await (await spawn(file_url, body)).communicate()
    assert output.split() == [b"refused", b"acted", b"completed"]


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda data: data + b'{"id":3,"kind":"mess', "ab"),
        (lambda data: data + b"\0" * 99, "ab"),
        (lambda data: data[:-9], "a"),
        (lambda data: data[:-1], "ab"),
        (lambda data: data.replace(b'"b"', b'"edited"'), ["a", "edited"]),
        (lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n\r\n"), "ab"),
        (lambda data: data + data.splitlines(True)[-1].replace(b'"id":2', b'"id":3'), "abb"),
    ],
)
async def test_a_changed_jsonl_file_is_read_and_appended_to(folder, change, left):
    url, file = folder
    file.write_bytes(change(file.read_bytes()))
    for rebuilt in (False, True):
        async with Tapes(url) as tapes:
            if not rebuilt:
                await write(tapes, "t", "next")
            assert texts(await tapes.read("t")) == [*left, "next"]
        (file.parent / ".index.db").unlink()


async def test_a_line_torn_while_the_store_is_open_is_cut_off(folder):
    url, file = folder
    async with Tapes(url) as tapes:
        writer = await tapes.hold("t")
        file.write_bytes(file.read_bytes() + b'{"id":3')
        writer.add(say("c"))
        await writer.release()
    assert [line[:8] for line in file.read_bytes().splitlines()[2:]] == [b'{"id":2,', b'{"id":3,']


async def test_a_bad_line_within_a_jsonl_file_is_named(folder):
    url, file = folder
    file.write_bytes(broken := file.read_bytes().replace(b'"a"', b'"a'))
    async with Tapes(url) as tapes:
        with pytest.raises(StoreError, match=f"{file.name} has a bad line 2"):
            await tapes.read("t")
    assert file.read_bytes() == broken


@pytest.mark.parametrize(
    "change",
    [{"uid": "a", "parent": "a", "base": 1}, {"base": -1}, {"made": 2**63}, {"uid": "../a"}],
)
async def test_a_damaged_header_is_named(folder, change):
    url, file = folder
    file.write_text(json.dumps(json.loads(file.read_bytes().splitlines()[0]) | change) + "\n")
    async with Tapes(url) as tapes:
        with pytest.raises(StoreError, match=f"{file.name} .* Repair the file"):
            await tapes.read("t")


async def test_the_index_is_rebuilt_from_the_files(tmp_path):
    async def everything(tapes):
        names = sorted(tape.name for tape in await tapes.list())
        entries = [await tapes.read(name) for name in names]
        return names, entries, await tapes.marks(""), await tapes.search("word")

    async with Tapes(f"jsonl:///{tmp_path}") as tapes:
        for number, name in enumerate(AWKWARD_NAMES):
            await tapes.append(name, say("word"), marks=[str(number), "moves"], clears=["moves"])
        await tapes.append("", say("word"), marks=["moves"], clears=["moves", "5"])
        await tapes.fork(".", to="fork")
        await tapes.delete(".")
        before = await everything(tapes)
    (tmp_path / ".index.db").unlink()
    async with Tapes(f"jsonl:///{tmp_path}") as tapes:
        assert await everything(tapes) == before


async def test_an_export_imports_however_it_was_saved(tapes, tmp_path):
    await write(tapes, "t", "é", "two\nlines\u2028")
    lines = [line.rstrip() async for line in tapes.export("t")]
    (tmp_path / "x").write_bytes(codecs.BOM_UTF8 + b"\r\n" + b"\r\n \r\n".join(lines))
    copy = await tapes.import_(tmp_path / "x")
    assert await tapes.read(copy, limit=2) == await tapes.read("t")


@pytest.mark.parametrize(
    "bad",
    [LINE[:-1], b"[]", b"\xff\xfe{\0", LINE.replace(b"role", b"x"), LINE.replace(b"{}", b"1")],
)
async def test_a_bad_line_is_named_and_nothing_is_imported(bad):
    with pytest.raises(UsageError, match="line 3 "):
        await (tapes := Tapes()).import_([LINE, b"\n", bad])
    assert await tapes.list() == []


async def test_an_unknown_kind_is_kept():
    tapes = Tapes()
    name = await tapes.import_([LINE.replace(b"message", b"novel")])
    [entry] = await tapes.read(name, kinds=["novel"])
    assert (entry.record(), entry.payload) == (None, {"role": "user"})


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, len(LINE)), st.integers(0, 5), st.binary(max_size=4))
def test_a_damaged_line_is_refused_or_readable(at, cut, noise):
    try:
        [read] = history([LINE[:at] + noise + LINE[at + cut :]])
    except UsageError:
        return
    assert isinstance(read.numbered(1).payload, dict)
    assert read.numbered(1).date.tzinfo
