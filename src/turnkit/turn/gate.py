"""Decides each tool call: hooks may rewrite it, the policy judges it, and the handler is asked.

Whatever goes wrong on the way, the call does not run.
"""

import logging
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from turnkit.core.calls import Call
from turnkit.core.errors import raised
from turnkit.core.events import ToolCall
from turnkit.core.ids import new_id
from turnkit.core.interactions import Allow, ApprovalRequest, Defer, Deny
from turnkit.policy import Policy
from turnkit.tape import records as r
from turnkit.turn.context import Describe
from turnkit.turn.ledger import acts
from turnkit.turn.spending import checkpoint

if TYPE_CHECKING:
    from turnkit.turn.turn import Turn

Verdict = Call | Deny | Defer
"""The call to run, perhaps with other arguments; a refusal; or word that the turn must wait."""

log = logging.getLogger("turnkit")


class _Refused(Exception):
    pass


class Gate:
    def __init__(self, turn: "Turn") -> None:
        self._turn = turn
        self._others: list[Policy] = []
        self._finished: list[r.Finished] = []
        self._claimed: set[str] = set()
        """Grants that a call has taken, so that a twin in the same step cannot take them too."""
        self._with_rules: dict[tuple[Policy, tuple[str, ...]], Policy] = {}

    def also(self, policy: Policy) -> None:
        """Bind the turn by another policy too. The stricter verdict holds."""
        self._others.append(policy)

    def refuse_repeats(self) -> None:
        """The model may have forgotten this turn's calls: refuse each once, giving its result."""
        self._finished = self._turn.ledger.effects

    async def __call__(
        self, call: Call, describe: Describe | None = None, *, idempotent: bool = False
    ) -> Verdict:
        """Decide, record and report a call. `describe` is None where it cannot be changed."""
        turn = self._turn
        try:
            decided = await self._decide(call, describe)
        except _Refused as refusal:
            await turn.finish(call.id, "denied", str(refusal), call=call)
            return Deny(str(refusal))
        if isinstance(decided, Defer):
            return decided
        call, grant = decided
        await checkpoint(turn, calls=1)
        cut = self._cut(call)
        idempotent = idempotent or not acts(call)
        called = turn.record(r.Called(call, cut.key if cut else new_id(), grant, idempotent))
        await turn.commit()
        await turn.emit(ToolCall.of(called.call, "running"), clean=True)
        return call

    async def _decide(
        self, call: Call, describe: Describe | None
    ) -> tuple[Call, str | None] | Defer:
        turn = self._turn
        changed, waved = await self._hooks(call, describe) if turn.setup.hooked else (None, False)
        # A parked call was rewritten before it was asked about, and must not be rewritten twice.
        parked = self._parked(call)
        if parked is None and changed is not None:
            call = _rewrite(call, changed, describe)
            parked = self._parked(call)
        if self._finished and parked is None:
            self._refuse_repeat(call)
        reason = self._judge(call)
        if waved:
            reason = None
        if (cut := self._cut(call)) and cut.lost:
            reason = "it repeats a call whose outcome is unknown"
        if parked is not None:
            grant, reply = parked.id, turn.desk.reply_to(parked)
        elif reason is not None:
            grant, reply = await turn.desk.approve(call, reason)
        else:
            return call, None
        if isinstance(reply, Defer):
            return reply
        if not isinstance(reply, Allow):
            raise _Refused(reply.reason if isinstance(reply, Deny) else Deny().reason)
        self._claimed.add(grant)
        if reply.input is not None and reply.input != call.input:
            call = _rewrite(call, reply.input, describe)
            await self._hooks(call, describe)
            self._judge(call)
        return call, grant

    def _refuse_repeat(self, call: Call) -> None:
        twins = [done for done in self._finished if done.call and done.call.same_effect(call)]
        if twins:
            self._finished = [done for done in self._finished if done not in twins]
            raise _Refused(
                f"Not run: this call already {twins[-1].status} earlier in this turn. Make it "
                f"again only if it must run twice. Its output was:\n{twins[-1].output}"
            )

    def _parked(self, call: Call) -> ApprovalRequest | None:
        """An earlier request for this very call, or else an unused grant for its effect."""
        turn = self._turn
        if not turn.ledger.requests:
            return None
        same = [
            request
            for request in turn.ledger.requests.values()
            if isinstance(request, ApprovalRequest)
            and request.id not in turn.desk.live
            and request.id not in self._claimed
            and request.call.same_effect(call)
        ]
        own = [request for request in same if request.call.id == call.id]
        return next(iter(own or [grant for grant in turn.ledger.grants if grant in same]), None)

    def _cut(self, call: Call) -> r.Cut | None:
        cuts = self._turn.ledger.cut
        return next((cut for cut in cuts if cut.call.same_effect(call)), None) if cuts else None

    async def _hooks(
        self, call: Call, describe: Describe | None
    ) -> tuple[dict[str, Any] | None, bool]:
        """The arguments that hooks want instead, and whether they let the call skip asking."""
        turn = self._turn
        try:
            opinion = await turn.setup.hooks.before_call(turn.context(call.id, describe), call)
        except Exception as error:
            log.exception("a hook raised before a call")
            raise _Refused(f"A hook {raised(error)}.") from None
        match opinion:
            case None | dict():
                return opinion, False
            case Allow():
                return opinion.input, True
            case Deny():
                raise _Refused(opinion.reason)
        raise _Refused(f"A hook returned a {type(opinion).__name__}, which is no decision.")

    def objection(self, call: Call) -> str | None:
        """Why the policies would not let this call run unasked, if they would not."""
        try:
            return self._judge(call)
        except _Refused as refusal:
            return str(refusal)

    def denies(self, call: Call) -> bool:
        try:
            self._judge(call)
        except _Refused:
            return True
        return False

    def _judge(self, call: Call) -> str | None:
        """Why the call must be asked about, if it must. Raises if a policy denies it."""
        turn, reason = self._turn, None
        for policy in (turn.setup.policy, *self._others):
            verdict = self._extended(policy).judge(call, turn.cwd)
            if verdict.action == "deny":
                raise _Refused(verdict.reason)
            if verdict.action == "ask":
                reason = reason or verdict.reason
        for parent in turn.callers:
            for policy in (parent.setup.policy, *parent.gate._others):
                if denial := policy.forbids(replace(call, cwd=call.cwd or turn.cwd), parent.cwd):
                    raise _Refused(denial)
        return reason

    def _extended(self, policy: Policy) -> Policy:
        rules = self._turn.ledger.rules
        if not rules:
            return policy
        if (policy, rules) not in self._with_rules:
            self._with_rules[policy, rules] = policy.extended(allow=rules)
        return self._with_rules[policy, rules]


def _rewrite(call: Call, input: dict[str, Any], describe: Describe | None) -> Call:
    if input == call.input:
        return call
    if describe is None:
        raise _Refused("The call may run only with other arguments, which cannot be set here.")
    try:
        return describe(input)
    except (ValueError, LookupError, TypeError):
        raise _Refused("The call was rewritten with arguments that do not fit its tool.") from None
