from datetime import UTC, datetime, timedelta

import pytest

import turnkit as tk
from turnkit.app.usage import totals
from turnkit.tape.records import Handle, Spent, Started
from turnkit.turn.budget import priced

USED = tk.Usage(1000, 100)
PRICE = priced(USED, "openai:gpt-5").cost


async def write(tapes, name, *records):
    for record in (Started(name, name), *records):
        await tapes.append(name, record)


async def test_a_bill_replaces_the_estimate_of_its_own_providers_requests():
    async with tk.Tapes() as tapes:
        first = Handle("codex", "1"), Spent(USED, "gpt-5")
        second = Handle("claude", "2"), Spent(USED, "claude-sonnet-4-5"), Spent(tk.Usage(cost=2))
        await write(tapes, "a", *first, *second)
        found = await totals(tapes, ["model"])
    costs = {model: (total.usage.cost, total.estimated_cost) for (model,), total in found.items()}
    assert costs == {"gpt-5": (PRICE, PRICE), "claude-sonnet-4-5": (2, 0)}


async def test_forks_imports_and_earlier_days_add_nothing():
    async with tk.Tapes() as tapes:
        await write(tapes, "a", Spent(USED, "gpt-5"), Spent(USED, "gpt-5", delegated=True))
        await tapes.import_([line async for line in tapes.export(await tapes.fork("a"))])
        [(key, total)] = (await totals(tapes, ["tape"])).items()
        assert (key, total.usage.input_tokens) == (("a",), 1000)
        assert await totals(tapes, ["tape"], datetime.now(UTC) + timedelta(1)) == {}


async def test_the_table_says_what_is_estimated_and_what_has_no_price(turnkit):
    async with tk.Tapes(store := f"sqlite:///{turnkit.home}/t.db") as tapes:
        await write(tapes, "a", Spent(USED, "openai:gpt-5"), Spent(USED, "scripted"))
    shown = turnkit("usage", "--store", store).stdout
    assert f"~${PRICE:.4f}+" in shown
    assert "estimated from published prices" in shown
    assert "1,100 tokens have no known price" in shown


@pytest.mark.parametrize("words", [["usage"], ["tape", "list"]])
def test_reading_makes_no_store(turnkit, repo, words):
    assert "no store at tpes.db" in turnkit(*words, "--store", "tpes.db", status=2).stderr
    assert turnkit.json(*words) == []
    assert list(repo.parent.rglob("*.db")) == []
