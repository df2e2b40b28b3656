"""The requests that wait on all tapes."""

import asyncio

import turnkit as tk
from turnkit.app.console.reused import Reused
from turnkit.app.console.rows import Row, folder, request_row
from turnkit.app.store import last_turn
from turnkit.core.interactions import Request
from turnkit.policy import suggest_rule
from turnkit.tape import records as r

PAGE = 20
"""Requests that the page shows at a time."""


def _has_all(request: Request, words: set[str]) -> bool:
    if isinstance(request, tk.ApprovalRequest):
        call = request.call
        parts = [call.name, call.kind, call.command or "", call.url or "", *call.paths]
    else:
        parts = [question.text for question in request.questions]
    text = " ".join([request.id, request.tape, *parts]).casefold()
    return all(word in text for word in words)


class Inbox:
    def __init__(self, tapes: tk.Tapes) -> None:
        self._tapes = tapes
        self._listings = Reused[dict[str, Request]]()

    async def _listing(self) -> dict[str, Request]:
        async def read() -> dict[str, Request]:
            return {request.id: request for request in await self._tapes.pending()}

        return await self._listings.get(None, read)

    async def count(self) -> int:
        return len(await self._listing())

    async def page(self, query: str, skip: int) -> Row:
        """Those that have every word of `query`, oldest first."""
        found = list((await self._listing()).values())
        if wanted := set(query.casefold().split()):
            found = [request for request in found if _has_all(request, wanted)]
        skip = min(skip, max(len(found) - 1, 0) // PAGE * PAGE)
        cards = await self.cards(found[skip : skip + PAGE])
        return {"total": len(found), "skip": skip, "size": PAGE, "requests": cards}

    async def cards(self, requests: list[Request], *, whole: bool = False) -> list[Row]:
        """Each request with who asks, where and since when."""
        found = await asyncio.gather(*(self._card(request, whole) for request in requests))
        return [card for card in found if card]

    async def _card(self, request: Request, whole: bool) -> Row | None:
        if not (marked := await self._tapes.marked(r.PENDING + request.id)):
            return None
        started = await last_turn(self._tapes, request.tape)
        cwd = started.settings.get("cwd", "") if started else ""
        approval = request if isinstance(request, tk.ApprovalRequest) else None
        return request_row(request, cwd, whole) | {
            "time": marked.entry.micros // 1000,
            "agent": started and started.agent,
            "cwd": folder(cwd),
            "rule": suggest_rule(approval.call, cwd) if approval and cwd else None,
        }

    async def whole(self, tape: str, id: str) -> Row:
        wanted = [request for request in await self._tapes.pending(tape) if request.id == id]
        for card in await self.cards(wanted, whole=True):
            return card
        raise tk.NotFound("this request waits no more")

    async def decide(self, id: str, decision: tk.Allow | tk.Deny | tk.Answer, by: str) -> None:
        if isinstance(decision, tk.Allow) and decision.rule is not None:
            tk.Policy(allow=[decision.rule])  # Refuses a malformed rule: a decision is final.
        await self._tapes.decide(id, decision, by=by)
        (await self._listing()).pop(id, None)
