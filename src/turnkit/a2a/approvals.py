"""The routes on which an approver sees and decides what the server's tasks want to run."""

import msgspec
from starlette.responses import Response

from turnkit.a2a.dispatch import Dispatcher
from turnkit.a2a.errors import Refusal
from turnkit.a2a.guard import Checked
from turnkit.a2a.register import Task, record_of
from turnkit.core.errors import AlreadyDecided
from turnkit.core.interactions import Allow, ApprovalRequest, Deny, Request
from turnkit.core.value import encode
from turnkit.tape import records as r

MAX_LISTED = 1_000
"""The approvals in one reply, oldest first."""


class _Verdict(msgspec.Struct, forbid_unknown_fields=True):
    allow: bool
    reason: str | None = None


class Approvals:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._tapes = dispatcher, dispatcher.tapes

    async def pending(self, http: Checked) -> Response:
        _require_approver(http)
        found: list[dict[str, object]] = []
        for request in await self._tapes.pending():
            if len(found) < MAX_LISTED and (task := await self._task(request)):
                fields = msgspec.structs.asdict(request)
                found.append({**fields, "task_id": task.id, "caller": task.opened.caller})
        return Response(encode({"approvals": found}), media_type="application/json")

    async def decide(self, http: Checked) -> Response:
        _require_approver(http)
        try:
            verdict = msgspec.convert(http.parsed, _Verdict)
        except msgspec.ValidationError as error:
            raise Refusal(400, f'Send {{"allow": true}} or {{"allow": false}}: {error}.') from None
        id = http.path_params["id"]
        marked = await self._tapes.marked(r.REQUEST + id)
        if not marked or not (task := await self._task(record_of(marked, r.Asked).request)):
            raise Refusal(404, "No task of this agent has asked for such an approval.")
        denial = Deny(verdict.reason) if verdict.reason else Deny()
        try:
            await self._tapes.decide(id, Allow() if verdict.allow else denial, by=http.caller.name)
        except AlreadyDecided as error:
            raise Refusal(409, f"Too late: {error}.") from None
        await self._dispatcher.steward.resume(task.id)
        return Response(encode({"task_id": task.id}), media_type="application/json")

    async def _task(self, request: Request) -> Task | None:
        if not isinstance(request, ApprovalRequest):
            return None
        # A delegate's turn has an id that starts with its parent's.
        return await self._dispatcher.register.find(request.turn_id.partition("/")[0])


def _require_approver(http: Checked) -> None:
    if not http.caller.approver:
        raise Refusal(403, "Only a caller with the approver role may do this.")
