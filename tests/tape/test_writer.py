import asyncio

import pytest

from turnkit.core.errors import LeaseLost, NotFound, StoreError, UsageError
from turnkit.core.messages import Message
from turnkit.tape import MarkTaken, Tapes
from turnkit.tape.stores.memory import MemoryStore
from turnkit.testing.stores import say, texts, write


class GatedStore(MemoryStore):
    """Records its appends, and holds them and acquisitions back until `gate` is set."""

    def __init__(self):
        super().__init__()
        self.gate, self.appends, self.error = asyncio.Event(), [], None
        self.gate.set()

    async def acquire(self, *arguments):
        await self.gate.wait()
        return await super().acquire(*arguments)

    async def append(self, append):
        self.appends.append(append)
        await self.gate.wait()
        if self.error:
            raise self.error
        return await super().append(append)


async def started(coroutine):
    task = asyncio.ensure_future(coroutine)
    await asyncio.sleep(0)
    return task


def test_a_turn_in_memory_never_yields_to_the_loop():
    async def main():
        turn = write(Tapes(), "t", "a")
        with pytest.raises(StopIteration):
            turn.send(None)

    asyncio.run(main())


async def test_entries_are_written_without_a_commit(tapes):
    writer = await tapes.hold("t")
    writer.add(say("a"))
    assert writer.dirty
    await tapes.changed("t", 0)
    assert texts(await tapes.read("t")) == ["a"]
    await writer.release()
    assert not writer.dirty


async def test_commits_share_a_write_and_sync_only_when_needed():
    tapes = Tapes(store := GatedStore())
    writer = await tapes.hold("t")

    async def commit(text):
        writer.add(say(text))
        await writer.commit()

    await asyncio.gather(*map(commit, "abcd"))
    await writer.commit()
    writer.add(say("e"))
    await writer.flush()
    await writer.commit()
    await writer.release()
    sent = [(len(each.drafts), each.durable) for each in store.appends]
    assert sent == [(1, True), (3, True), (1, False), (0, True), (0, False)]


@pytest.mark.parametrize("method", ["commit", "release"])
async def test_a_cancelled_write_still_happens_once(method):
    tapes = Tapes(store := GatedStore())
    writer = await tapes.hold("t")
    store.gate.clear()
    writer.add(say("a"))
    (await started(getattr(writer, method)())).cancel()
    store.gate.set()
    if method == "commit":
        await writer.release()
    await write(tapes, "t", "b")
    assert texts(await tapes.read("t")) == ["a", "b"]


async def test_a_cancelled_hold_leaves_no_lease():
    tapes = Tapes(store := GatedStore())
    store.gate.clear()
    (await started(tapes.hold("t"))).cancel()
    following = await started(write(tapes, "t", "a"))
    store.gate.set()
    await following
    assert (await tapes.info("t")).holder is None


async def test_holders_take_their_turn_in_order(tapes):
    first = await tapes.hold("t")
    assert await tapes.hold("t", wait=False) is None
    others = [await started(write(Tapes(tapes.store), "t", text)) for text in "abcd"]
    others[1].cancel()
    await first.release()
    await asyncio.wait(others)
    assert texts(await tapes.read("t")) == ["a", "c", "d"]


async def test_a_holder_cancelled_as_its_turn_comes_passes_it_on():
    tapes = Tapes()
    first = await tapes.hold("t")
    second, third = [await started(write(tapes, "t", text)) for text in "ab"]
    await first.release()
    second.cancel()
    await third
    assert texts(await tapes.read("t")) == ["b"]


async def test_a_taken_mark_costs_only_the_commit_that_set_it(tapes):
    await tapes.append("other", say("winner"), marks=["m"])
    writer = await tapes.hold("t")
    writer.add(say("in flight"))
    first = await started(writer.commit())
    writer.add(say("earlier"))
    writer.add(say("loser"), marks=["m"])
    writer.add(say("depends on it"))
    refused = await started(writer.commit())
    writer.add(say("later"))
    await writer.release()
    await first
    with pytest.raises(MarkTaken):
        await refused
    assert texts(await tapes.read("t")) == ["in flight", "earlier", "later"]


async def test_a_mark_refused_in_the_background_is_raised_once_by_the_next_commit(tapes):
    await tapes.append("t", say("winner"), marks=["m"])
    writer = await tapes.hold("t")
    writer.add(say("kept"))
    writer.add(say("loser"), marks=["m"])
    await tapes.changed("t", 1)
    with pytest.raises(MarkTaken):
        await writer.commit()
    await writer.release()


@pytest.mark.parametrize("error", [StoreError("the disk is full"), OSError("a store's own error")])
async def test_a_failure_is_sticky_and_frees_the_tape(error):
    tapes = Tapes(store := GatedStore())
    writer, lost = await tapes.hold("t"), asyncio.Queue()
    writer.on_lost, store.error = lost.put_nowait, error
    writer.add(say("a"))
    assert str(error) in str(await lost.get())
    store.error = None
    writer.add(say("b"))
    for method in (writer.commit, writer.flush, writer.release):
        with pytest.raises(StoreError):
            await method()
    await write(tapes, "t", "c")
    assert texts(await tapes.read("t")) == ["c"]
    assert lost.empty()


async def test_an_idle_holder_learns_that_it_was_evicted(tapes):
    writer, lost = await tapes.hold("t"), asyncio.Queue()
    writer.on_lost = lost.put_nowait
    await tapes.store.acquire("t", "other", 60, writer.token)
    assert isinstance(await lost.get(), LeaseLost)
    with pytest.raises(LeaseLost):
        await writer.release()
    assert (await tapes.info("t")).holder == "other"


async def test_foreign_entries_arrive_in_order_and_once(tapes):
    writer, foreign = await tapes.hold("t"), []
    writer.on_foreign = foreign.append

    async def own():
        for _ in range(50):
            writer.add(say("own"))
            await writer.flush()
            await asyncio.sleep(0)

    async def others():
        for number in range(50):
            await tapes.append("t", say(str(number)))
            await asyncio.sleep(0)

    await asyncio.gather(own(), others())
    await writer.release()
    assert (texts(foreign), writer.head) == ([str(number) for number in range(50)], 100)


async def test_a_held_tape_is_not_deleted_and_a_released_one_not_written(tapes):
    writer = await tapes.hold("t")
    with pytest.raises(UsageError, match="in use"):
        await tapes.delete("t")
    await writer.release()
    await writer.release()
    with pytest.raises(LeaseLost, match="released"):
        writer.add(say("late"))


async def test_memory_drops_only_idle_unnamed_tapes():
    tapes = Tapes(MemoryStore(max_unnamed=2))
    held, *idle = [tapes.new_name() for _ in range(5)]
    writer = await tapes.hold(held)
    for name in ("named", *idle):
        await write(tapes, name, "x")
    assert {tape.name for tape in await tapes.list()} == {held, "named", *idle[2:]}
    with pytest.raises(NotFound, match="name the tape, or use a store"):
        await tapes.hold(idle[0])
    await writer.release()


async def test_a_record_that_could_not_be_read_back_is_refused(tapes):
    await write(tapes, "t", "a")
    with pytest.raises(UsageError, match="name"):
        await tapes.anchor("t", 5)
    with pytest.raises(UsageError, match="role"):
        await tapes.append("t", Message("system", "Be brief."))
    with pytest.raises(UsageError, match="dict"):
        await tapes.append("t", {"role": "user"})
    assert (await tapes.info("t")).head == 1
