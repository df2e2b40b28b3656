"""What must hold before a turn goes on. A failure after that would use up its approvals."""

from typing import TYPE_CHECKING, Any

from turnkit.core.errors import UsageError
from turnkit.core.interactions import ApprovalRequest
from turnkit.tape import Tapes
from turnkit.tape import records as r
from turnkit.tape.requests import expired
from turnkit.turn.context import Context
from turnkit.turn.ledger import Ledger, delegate_id, is_function, read_ledger
from turnkit.turn.options import Demand, Setup, folder
from turnkit.turn.output import Expected
from turnkit.turn.tools import Tool

if TYPE_CHECKING:
    from turnkit.turn.agent import Agent


async def check_resumption(
    agent: "Agent",
    tapes: Tapes,
    ledger: Ledger,
    expected: Expected | None,
    context: Context[Any],
    caps_cost: bool,
) -> None:
    """Raise if the agent, or a delegate, lacks something that its turn needs or was bound by."""
    assert ledger.started
    _check_guards(ledger.started.settings, agent.setup, expected)
    shape = expected.shape if expected else None
    attachments = ledger.prompt.attachments if ledger.prompt else ()
    agent.check(Demand(context.cwd, shape, caps_cost, attachments, resuming=True))
    for request in (*ledger.grants, *ledger.undecided):
        if isinstance(request, ApprovalRequest) and is_function(request.call):
            decided = request.id in ledger.decisions
            if decided or not expired(request):
                await _tool(agent, request.call.name, context)
    for called in ledger.running.values():
        if called.call.kind == "delegate":
            await _check_delegate(agent, tapes, ledger, called, context, caps_cost)


def delegate_folder(own: Ledger, caller: Ledger, caller_cwd: str) -> str:
    """A delegate that worked in its caller's folder moves with that."""
    assert own.started
    assert caller.started
    cwd: str = own.started.settings["cwd"]
    return folder(caller_cwd if cwd == caller.started.settings["cwd"] else cwd)


async def _check_delegate(
    agent: "Agent",
    tapes: Tapes,
    caller: Ledger,
    called: r.Called,
    context: Context[Any],
    caps_cost: bool,
) -> None:
    from turnkit.turn.delegate import Delegate

    id = delegate_id(caller.turn_id, called.key)
    if (first := await tapes.marked(r.UNFINISHED + id)) is None:
        return
    tool = await _tool(agent, called.call.name, context)
    ledger = await read_ledger(tapes, first.tape)
    if isinstance(tool, Delegate) and not ledger.wish:
        cwd = delegate_folder(ledger, caller, context.cwd)
        inner = Context(context.deps, context.caller, first.tape, id, cwd)
        expected = None if tool.output is None else Expected(tool.output)
        await check_resumption(tool.agent, tapes, ledger, expected, inner, caps_cost)


async def _tool(agent: "Agent", name: str, context: Context[Any]) -> Tool:
    from turnkit.turn.fallback import members_of

    for setup in (each.setup for each in members_of(agent)):
        if name not in setup.tools:
            setup = await setup.with_current_tools(context)
        if name in setup.tools:
            return setup.tools[name]
    raise UsageError(
        f"this turn waits on the tool {name!r}, which {agent.name} lacks: resume it with the "
        "program or the config that has that tool, or cancel it"
    )


def _check_guards(settings: dict[str, Any], setup: Setup, expected: Expected | None) -> None:
    if settings.get("guarded") and not setup.guarded:
        raise UsageError("hooks guard this turn: resume it with an agent that has them")
    confined = settings.get("sandbox")
    if confined and confined != (setup.sandbox and setup.sandbox.to_dict()):
        raise UsageError(f"this turn has sandbox={confined}: resume it with the same")
    if settings.get("output") and not expected:
        raise UsageError(f"this turn has output={settings['output']}: pass it to resume")
