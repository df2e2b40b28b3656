import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from turnkit.core.calls import Call
from turnkit.core.errors import AlreadyDecided, NotFound, UsageError
from turnkit.core.interactions import (
    Allow,
    Answer,
    ApprovalRequest,
    Deny,
    Question,
    QuestionRequest,
)
from turnkit.tape import Tapes, requests
from turnkit.tape.records import DECISION, PENDING, REQUEST, Asked, Decided, Deferred
from turnkit.testing.stores import say


async def ask(tapes, id, tape="t", questions=0, expires_in=None):
    if questions:
        request = QuestionRequest(id, tape, "turn", "call", (Question("Which?"),) * questions)
    else:
        request = ApprovalRequest(id, tape, "turn", Call("call", "refund"), "it asks")
    await tapes.append(tape, Asked(request), "turn", [REQUEST + id, PENDING + id])
    if expires_in is not None:
        expires = datetime.now(UTC) + timedelta(seconds=expires_in)
        await tapes.append(tape, Deferred(id, expires), "turn", [f"{PENDING}{id}/expires"])


@pytest.mark.parametrize("page", [1, 2, 3, 500])
async def test_pending_lists_live_requests_oldest_first(tapes, monkeypatch, page):
    monkeypatch.setattr(requests, "PAGE", page)
    await ask(tapes, "1", expires_in=-1)
    await ask(tapes, "2", "other", expires_in=600)
    await ask(tapes, "3", expires_in=-1)
    await ask(tapes, "4")
    await ask(tapes, "5")
    await tapes.fork("t", to="fork")
    found = await tapes.pending()
    assert [(r.id, bool(r.expires)) for r in found] == [("2", True), ("4", False), ("5", False)]
    for limit in range(4):
        assert await tapes.pending(limit=limit) == found[:limit]
    assert await tapes.pending("t") == found[1:]
    assert await tapes.pending("fork") == []


async def test_the_first_of_many_decisions_wins(url):
    async with Tapes(url) as tapes:
        await ask(tapes, "r", expires_in=600)
        tries = (tapes.decide("r", Allow(), by=f"op{number}") for number in range(6))
        results = await asyncio.gather(*tries, return_exceptions=True)
        winner = f"op{results.index(None)}"
        refusals = [each for each in results if isinstance(each, AlreadyDecided)]
        assert [winner in str(each) for each in refusals] == [True] * 5
        [entry] = await tapes.read("t", kinds=["decision"])
        assert (entry.record(), entry.turn_id) == (Decided("r", Allow(), winner), "turn")
        assert await tapes.marks(PENDING) == []


async def test_an_expired_request_is_denied_whatever_is_decided(tapes):
    await ask(tapes, "r", expires_in=-1)
    with pytest.raises(AlreadyDecided, match="expired"):
        await tapes.decide("r", Allow(), by="ops")
    decided = (await tapes.marked(DECISION + "r")).entry.record()
    assert (type(decided.decision), decided.by) == (Deny, "expiry")


async def test_a_request_of_an_ended_turn_takes_no_decision(tapes):
    await ask(tapes, "r")
    await tapes.append("t", say("end"), clears=[PENDING + "r"])
    with pytest.raises(AlreadyDecided, match="ended"):
        await tapes.decide("r", Allow(), by="ops")
    with pytest.raises(NotFound):
        await tapes.decide("unknown", Allow(), by="ops")


@pytest.mark.parametrize(
    ("questions", "reply"),
    [(0, Answer("a")), (0, True), (0, Allow(input="ls")), (2, Allow()), (2, Answer("a"))],
)
async def test_a_reply_that_does_not_fit_leaves_the_request_open(tapes, questions, reply):
    await ask(tapes, "r", questions=questions)
    with pytest.raises(UsageError):
        await tapes.decide("r", reply, by="ops")
    await tapes.decide("r", Answer(["a", "b"]) if questions else Deny(), by="ops")
    assert await tapes.pending() == []
