"""Counts what a turn uses, and holds it to its own budget and to those of its callers."""

from typing import TYPE_CHECKING, NoReturn

from turnkit.core.errors import BudgetExceeded, TurnCancelled
from turnkit.core.events import UsageUpdated
from turnkit.core.results import Usage
from turnkit.tape import records as r
from turnkit.turn.budget import Budget, priced

if TYPE_CHECKING:
    from turnkit.turn.turn import Turn


def caps_cost(budget: Budget | None, parent: "Turn | None") -> bool:
    """Whether a turn with this budget and this caller must know what its requests cost."""
    return bool((budget and budget.cost is not None) or (parent and parent.caps_cost))


async def spend(turn: "Turn", usage: Usage, model: str | None, *, billed: bool = False) -> Usage:
    """Count what a model request used. Gives it back with its cost, if a cap needs one.

    `billed`: the provider reports the cost later, so that a price need not be known.
    """
    if turn.caps_cost:
        usage = priced(usage, model)
    lineage = turn.lineage
    for payer in lineage:
        payer.record(r.Spent(usage, model, delegated=payer is not turn))
    for payer in lineage:
        if payer.outlet.sink:
            await payer.emit(UsageUpdated(payer.ledger.usage), clean=True)
        if payer.budget:
            if payer.budget.cost is not None and usage.cost is None and not billed:
                _overspent(payer, BudgetExceeded(f"cost is capped, and {model!r} has no price"))
            await _check(payer, payer.budget, 0, more=False)
    return usage


async def checkpoint(turn: "Turn", calls: int = 0) -> None:
    """Before a model request or, with `calls=1`, a tool call: raise if it may not be made."""
    for payer in turn.lineage:
        if payer.budget:
            await _check(payer, payer.budget, calls, more=True)
        # A stop cancels at the next real wait, and a quick tool might be done before that.
        if payer.stopped or (payer.scope and payer.scope.expired()):
            raise TurnCancelled("the turn has been stopped")
    if calls:
        for caller in turn.callers:
            caller.record(r.Spent(Usage(), delegated=True, calls=calls))


async def _check(turn: "Turn", budget: Budget, calls: int, *, more: bool) -> None:
    if turn.tally:
        await turn.tally.refresh(turn.tapes)
    used = turn.tally or turn.ledger
    try:
        budget.check(used.usage, used.calls + calls, more=more)
    except BudgetExceeded as error:
        _overspent(turn, error)


def _overspent(turn: "Turn", error: BudgetExceeded) -> NoReturn:
    turn.stop(error)  # This may be a delegate's task, whose failure a model would shrug off.
    raise error
