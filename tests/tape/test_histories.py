"""Random histories of appends, forks and deletions, against a model made of lists."""

import asyncio
import itertools

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from turnkit.tape import Tapes
from turnkit.testing.stores import texts, write

numbers = st.integers(0, 12)
steps = st.tuples(st.sampled_from(["write", "fork", "fork", "delete", "search"]), numbers, numbers)


async def play(tapes, history):
    serial, model = map(str, itertools.count()), {}
    for action, which, number in history:
        if not model:
            model[name := next(serial)] = []
            await write(tapes, name)
        name = list(model)[-1 - which % len(model)]
        if action == "write":
            said = [f"w{index % 3} {next(serial)}" for index in range(number)]
            await write(tapes, name, *said)
            model[name] += said
        elif action == "fork":
            at = max(len(model[name]) - number, 0)
            model[await tapes.fork(name, at, next(serial))] = [*model[name][:at], "fork"]
        elif action == "delete":
            await tapes.delete(name)
            del model[name]
        else:
            found = await tapes.search("w1", tape=name, limit=99)
            expected = [text for text in reversed(model[name]) if text.startswith("w1")]
            assert texts([each.entry for each in found]) == expected[:99]
    for (name, said), (_, after, limit) in zip(model.items(), history, strict=False):
        assert texts(await tapes.read(name)) == said
        assert texts(await tapes.read(name, after=after, limit=limit)) == said[after:][:limit]
        last = await tapes.read(name, kinds=["message"], newest_first=True, limit=limit)
        assert texts(last) == [text for text in reversed(said) if text != "fork"][:limit]
    for name in model:
        await tapes.delete(name)
    assert await tapes.list() == []


def test_every_store_agrees_with_the_model(url):
    tapes = Tapes(url)

    @settings(
        derandomize=True, max_examples=12, deadline=None, suppress_health_check=[*HealthCheck]
    )
    @given(st.lists(steps, min_size=15, max_size=30))
    def check(history):
        asyncio.run(play(tapes, history))

    check()
    asyncio.run(tapes.close())
