import asyncio
import signal
from collections import Counter

import pytest

from turnkit.core.errors import NotFound
from turnkit.tape import Tapes, keeper
from turnkit.testing.stores import say, texts, write


@pytest.fixture
async def tapes(shared_url):
    async with Tapes(shared_url) as tapes:
        yield tapes


async def test_many_processes_open_a_new_store_and_take_turns(shared_url, spawn, tapes):
    body = """
        import os
        keeper.POLL_SECONDS = 0.005
        for _ in range(10):
            writer = await tapes.hold("t")
            for _ in range(2):
                writer.add(Message("user", str(os.getpid())))
                await writer.commit()
            await writer.release()
            await tapes.append("free", Message("user"))
    """
    children = [await spawn(shared_url, body) for _ in range(4)]
    assert [await child.wait() for child in children] == [0] * 4
    said = texts(await tapes.read("t"))
    assert said[::2] == said[1::2]
    assert Counter(said) == {str(child.pid): 20 for child in children}
    assert (await tapes.info("free")).head == 40


async def test_a_killed_holder_is_recovered_at_once_with_all_it_committed(shared_url, spawn, tapes):
    body = """
        keeper.LEASE_SECONDS = 600
        writer = await tapes.hold("t")
        while True:
            writer.add(Message("user"))
            await writer.commit()
            print(writer.head)
    """
    child = await spawn(shared_url, body)
    await child.stdout.readuntil(b"20\n")
    assert await tapes.hold("t", wait=False) is None
    child.kill()
    acknowledged = int((b"20 " + (await child.communicate())[0]).split()[-1])
    writer = await tapes.hold("t", wait=False)
    assert writer.head >= acknowledged
    writer.add(say("next"))
    await writer.release()
    assert [entry.id for entry in await tapes.read("t")] == list(range(1, writer.head + 1))


async def test_a_paused_holder_that_wakes_appends_nothing(shared_url, spawn, tapes):
    body = """
        import os, signal
        keeper.LEASE_SECONDS = 0.1
        writer = await tapes.hold("t")
        print("held")
        os.kill(os.getpid(), signal.SIGSTOP)
        writer.add(Message("user", "stale"))
        try:
            await writer.commit()
        except LeaseLost:
            print("lost")
    """
    child = await spawn(shared_url, body)
    await child.stdout.readline()
    await write(tapes, "t", "fresh")
    while child.returncode is None:  # It may not have stopped yet.
        child.send_signal(signal.SIGCONT)
        await asyncio.wait([asyncio.ensure_future(child.wait())], timeout=0.5)
    assert await child.stdout.read() == b"lost\n"
    assert texts(await tapes.read("t")) == ["fresh"]


async def test_an_idle_holder_renews_its_lease(monkeypatch):
    monkeypatch.setattr(keeper, "LEASE_SECONDS", 0)
    monkeypatch.setattr(keeper, "RENEW_SECONDS", 0)
    tapes, renewed = Tapes(), asyncio.Event()
    writer, renew = await tapes.hold("t"), tapes.store.renew
    monkeypatch.setattr(keeper, "LEASE_SECONDS", 600)
    tapes.store.renew = lambda *arguments: renewed.set() or renew(*arguments)
    await renewed.wait()
    assert (await tapes.store.acquire("t", "other", 60, None)).holder == writer.token
    await writer.release()


async def test_holders_and_followers_hear_from_other_processes(shared_url, spawn, tapes):
    writer, foreign = await tapes.hold("t"), asyncio.Queue()
    writer.on_foreign = foreign.put_nowait
    follower = tapes.follow("t")
    await spawn(shared_url, 'await tapes.append("t", Message("user", "hello"))')
    assert texts([await anext(follower), await foreign.get()]) == ["hello", "hello"]
    await writer.release()
    await spawn(shared_url, 'await tapes.delete("t")')
    with pytest.raises(NotFound):
        await anext(follower)


async def test_one_object_serves_successive_and_simultaneous_loops(url):
    async with Tapes(url) as tapes:

        def turns():
            for _ in range(3):
                asyncio.run(write(tapes, "t", "a", "b"))

        await asyncio.gather(*(asyncio.to_thread(turns) for _ in range(3)))
        assert texts(await tapes.read("t")) == ["a", "b"] * 9


async def test_a_store_that_is_not_used_is_not_imported(spawn):
    body = 'await tapes.list(); print({"sqlite3", "psycopg"} & set(sys.modules))'
    assert (await (await spawn("memory://", body)).communicate())[0] == b"set()\n"
