"""One agent as another's tool."""

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from turnkit.core.calls import Call
from turnkit.core.errors import StoreError, TurnError
from turnkit.core.events import Event, RawFrame, TurnEnded, TurnStarted, UsageUpdated
from turnkit.core.messages import ToolSpec
from turnkit.core.schema import ShapeError
from turnkit.turn.admission import Admission
from turnkit.turn.context import Context, Parked
from turnkit.turn.fallback import require_sandbox
from turnkit.turn.options import TurnOptions
from turnkit.turn.tools import Tool, ToolError

if TYPE_CHECKING:
    from turnkit.turn.agent import Agent

MAX_DEPTH = 5
"""How many delegates may stand below a turn, one under the other."""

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
        self._agent, self._output = agent, output

    def describe(self, call_id: str, input: dict[str, Any], cwd: str) -> Call:
        if input.keys() != {"prompt"} or not isinstance(input["prompt"], str):
            raise ShapeError("Give exactly one argument, `prompt`, as a string.")
        return Call(call_id, self.spec.name, "delegate", input, standing="bookkeeping")

    def check_confined(self) -> None:
        require_sandbox(self._agent, f"is the delegate {self.spec.name!r} of a confined agent")

    async def run(self, input: dict[str, Any], context: Context[Any]) -> object:
        parent = context.turn
        if parent.setup.sandbox:
            self.check_confined()
        if len(parent.lineage) > MAX_DEPTH:
            raise ToolError(f"Delegation may go only {MAX_DEPTH} deep. Do the task yourself.")

        async def relay(event: Event) -> None:
            if not isinstance(event, TurnStarted | TurnEnded | UsageUpdated | RawFrame):
                await parent.emit(replace(event, parent=event.parent or context.call_id))

        id = f"{parent.id}/{context.idempotency_key}"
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
        admission = Admission(self._agent, self._output, options, parent)
        try:
            result = await admission.run(await admission.begin(input["prompt"]))
        except TurnError as error:
            if isinstance(error, StoreError):
                parent.stop(error)
            raise ToolError(f"{self._agent.name} failed: {error}") from None
        parent.kept += result.processes
        if result.status == "waiting":
            parent.delegated += result.pending
            raise Parked
        if result.status == "interrupted":
            raise ToolError(f"{self._agent.name} was interrupted. It had said: {result.text}")
        return result.text if self._output is None else result.output
