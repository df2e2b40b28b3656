import asyncio

import psycopg
import pytest

from tests.postgres import PostgresServer
from turnkit.core.errors import StoreError
from turnkit.tape import Tapes
from turnkit.testing.stores import say, texts, write


async def test_writers_outlast_a_crash_of_the_server():
    async def count(tapes, name, restarted):
        writer, said = await tapes.hold(name), []
        while len(said) < 20 or not restarted.is_set():
            said.append(str(len(said)))
            writer.add(say(said[-1]))
            await writer.commit()
        await writer.release()
        assert texts(await tapes.read(name)) == said

    with PostgresServer() as server:
        async with Tapes(server.url("postgres")) as tapes, asyncio.TaskGroup() as group:
            await write(tapes, "0")
            restarted = asyncio.Event()
            for number in range(8):
                group.create_task(count(tapes, str(number), restarted))
            await tapes.changed("0", 5)
            await asyncio.to_thread(lambda: (server.stop(), server.start()))
            restarted.set()


@pytest.mark.parametrize("committed", [True, False])
async def test_a_commit_that_goes_unanswered_happens_once(postgres_url, monkeypatch, committed):
    leave, cut = psycopg.Transaction.__exit__, []

    def break_at_commit(transaction, *error):
        if cut:
            cut.clear()
            if committed:
                leave(transaction, *error)
            transaction.connection.close()
            raise psycopg.OperationalError("the connection is lost")
        return leave(transaction, *error)

    monkeypatch.setattr(psycopg.Transaction, "__exit__", break_at_commit)
    async with Tapes(postgres_url) as tapes:
        await write(tapes, "t", "a")
        cut.append(True)
        writer = await tapes.hold("t")
        writer.add(say("b"), marks=["m"])
        for step in (writer.commit, writer.release, lambda: tapes.fork("t", to="fork")):
            cut.append(True)
            await step()
        assert texts(await tapes.read("fork")) == ["a", "b", "fork"]


async def test_a_newer_format_is_refused_untouched(postgres_url):
    async with Tapes(postgres_url) as tapes:
        await tapes.list()
    with psycopg.connect(postgres_url, autocommit=True) as db:
        db.execute("UPDATE turnkit_format SET version = 2")
        async with Tapes(postgres_url) as tapes:
            with pytest.raises(StoreError, match=r"format 2.*upgrade turnkit"):
                await tapes.hold("t")
        assert db.execute("SELECT * FROM turnkit_tapes").fetchall() == []


async def test_a_wrong_database_is_named_and_the_password_is_not(postgres_server):
    async with Tapes(postgres_server.url("absent") + "&password=hunter2") as tapes:
        with pytest.raises(StoreError, match='"absent" does not exist') as failure:
            await tapes.list()
    assert "hunter2" not in str(failure.value)
