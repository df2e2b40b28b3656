"""One agent as another's tool."""

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from turnkit.core.calls import Call
from turnkit.core.errors import StoreError, TurnError
from turnkit.core.events import Event, RawFrame, TurnEnded, TurnStarted, UsageUpdated
from turnkit.core.messages import ToolSpec
from turnkit.core.results import TurnResult
from turnkit.core.schema import ShapeError
from turnkit.core.value import to_json
from turnkit.tape import Tapes
from turnkit.tape.view import MAX_BRIEFED_RESULT, shorten
from turnkit.turn.admission import Admission
from turnkit.turn.context import Context, Parked
from turnkit.turn.fallback import require_sandbox
from turnkit.turn.ledger import delegate_id, read_ledger
from turnkit.turn.options import TurnOptions
from turnkit.turn.tools import Tool, ToolError

if TYPE_CHECKING:
    from turnkit.turn.agent import Agent

MAX_DEPTH = 5
"""How many delegates may stand below a turn, one under the other."""

MAX_LISTED_CALLS = 40
"""The latest calls of a delegate that failed, of which its caller is told."""

_DONE = "\nIt had made these calls, and will not remember them. If you ask again, say what is done."
_SCHEMA = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string", "description": "The task, with all that is needed to do it."}
    },
    "required": ["prompt"],
    "additionalProperties": False,
}


class Delegate(Tool):
    """Idempotent: the call's key is the child turn's id, so a repeat resumes that turn."""

    def __init__(self, agent: "Agent", name: str, description: str, output: Any) -> None:
        super().__init__(ToolSpec(name, description, _SCHEMA), kind="delegate", idempotent=True)
        self.agent, self.output = agent, output

    def describe(self, call_id: str, input: dict[str, Any], cwd: str) -> Call:
        if input.keys() != {"prompt"} or not isinstance(input["prompt"], str):
            raise ShapeError("Give exactly one argument, `prompt`, as a string.")
        return Call(call_id, self.spec.name, "delegate", input, standing="bookkeeping")

    def check_confined(self) -> None:
        require_sandbox(self.agent, f"is the delegate {self.spec.name!r} of a confined agent")

    async def run(self, input: dict[str, Any], context: Context[Any]) -> object:
        parent = context.turn
        if parent.setup.sandbox:
            self.check_confined()
        if len(parent.lineage) > MAX_DEPTH:
            raise ToolError(f"Delegation may go only {MAX_DEPTH} deep. Do the task yourself.")

        async def relay(event: Event) -> None:
            if not isinstance(event, TurnStarted | TurnEnded | UsageUpdated | RawFrame):
                await parent.emit(replace(event, parent=event.parent or context.call_id))

        id = delegate_id(parent.id, context.idempotency_key)
        options: TurnOptions = {
            "id": id,
            "tape": f"{parent.tape}/{context.idempotency_key}",
            "sink": relay,
            "interactions": parent.desk.handler,
            "interaction_timeout": parent.desk.timeout,
            "timeout": parent.timeout,
            "deps": context.deps,
            "caller": context.caller,
        }
        admission = Admission(self.agent, self.output, options, parent)
        try:
            result = await admission.run(await admission.begin(input["prompt"]))
        except TurnError as error:
            if isinstance(error, StoreError):
                parent.stop(error)
            done = await _work_done(parent.tapes, error.result)
            raise ToolError(f"{self.agent.name} failed: {error}{done}") from None
        parent.kept += result.processes
        if result.status == "waiting":
            parent.delegated += result.pending
            raise Parked
        if result.status == "interrupted":
            done = await _work_done(parent.tapes, result)
            raise ToolError(f"{self.agent.name} was interrupted. It had said: {result.text}{done}")
        return result.text if self.output is None else result.output


async def _work_done(tapes: Tapes, result: TurnResult[Any] | None) -> str:
    """Another call begins on an empty tape, so only the caller can keep it from repeating these."""
    if result is None:
        return ""
    ledger = await read_ledger(tapes, result.tape)
    calls = [(each.call, str(each.status)) for each in ledger.effects if each.call]
    calls += [(cut.call, "outcome unknown") for cut in ledger.cut if not cut.failed]
    lines = [
        f"\n{call.name}({shorten(to_json(call.input), MAX_BRIEFED_RESULT)}): {status}"
        for call, status in calls[-MAX_LISTED_CALLS:]
    ]
    return _DONE + "".join(lines) if lines else ""
