"""What one thread does while it answers: its messages, its calls and their approvals."""

from collections.abc import Iterator
from operator import sub
from typing import Literal

from msgspec.structs import astuple

from turnkit.core.calls import Call
from turnkit.core.errors import NotLoggedIn, ProtocolError
from turnkit.core.events import Notice, PlanStep, PlanUpdated, ReasoningDelta, Retrying
from turnkit.core.interactions import Answer, Defer, Deny, Question
from turnkit.core.messages import Message
from turnkit.core.results import Usage
from turnkit.core.value import to_json
from turnkit.runtime.driver import Action, Actions, Ask, Gate, Invoke, Launch, Withdrawn
from turnkit.runtime.drivers.codex import calls, rpc
from turnkit.runtime.drivers.codex.faults import failure
from turnkit.runtime.drivers.codex.frames import Fault, Item, Params, Tokens, TokenUsage
from turnkit.runtime.drivers.codex.rpc import RequestId, Requests
from turnkit.tape.records import Finished, Spent
from turnkit.turn.gate import Verdict
from turnkit.turn.tools import ToolOutput

_OUTLIVED = "It was still running when the turn ended, and was stopped."
_STEP_STATUS: dict[str, Literal["in_progress", "completed"]] = {
    "inProgress": "in_progress",
    "completed": "completed",
}
_GATED_ITEMS = ("commandExecution", "fileChange", "mcpToolCall")
_LISTINGS = ("list_mcp_resources", "list_mcp_resource_templates")
"""Like a search for tools, these show only what the servers offer."""


def _ran_unasked(item: Item) -> ProtocolError:
    return ProtocolError(f"codex ran a {item.type} without asking the gate, so it was stopped")


class Thread:
    """`parent` is the id of the call that a subagent's thread works for."""

    def __init__(self, id: str, launch: Launch, requests: Requests, model: str | None) -> None:
        self.id, self.model = id, model
        self._launch, self._requests = launch, requests
        self.parent: str | None = None
        self.barred = False
        """Whether the gate denied that call."""
        self.turn: str | None = None
        """The turn that is running."""
        self.text = ""
        """Its last message."""
        self.streamed = 0
        """The characters of the message that is not whole yet."""
        self.running: dict[str, str] = {}
        """The call id of each item that the gate has let through."""
        self._reasoning: list[str] = []
        self._attempts = 0
        self._total: Tokens | None = None
        self._unasked: dict[str, Item] = {}
        self._asked: dict[RequestId, str] = {}
        """The call id of each request that Codex waits on."""

    def child(self, id: str, model: str | None) -> "Thread":
        return Thread(id, self._launch, self._requests, model or self.model)

    def explain(self, call: Call, denial: Deny) -> bytes:
        """Codex's own refusal has no place for a reason."""
        text = f"Your call of {call.name} was denied. The reason given: {to_json(denial.reason)}"
        return self._requests.note(self.id, text)

    def notified(self, method: str, params: Params) -> Iterator[Action]:
        match method, params:
            case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta", _:
                yield ReasoningDelta(params.delta, self.parent)
            case "item/started", Params(item=Item() as item) if item.type in _GATED_ITEMS:
                if item.id not in self.running:
                    self._unasked[item.id] = item
                    if item.source == "unifiedExecStartup":
                        raise _ran_unasked(item)
            case "item/completed", Params(item=Item() as item):
                yield from self._completed(item)
            case "serverRequest/resolved", Params(request_id=id) if id in self._asked:
                yield Withdrawn(self._asked.pop(id))
            case "turn/plan/updated", _:
                steps = (
                    PlanStep(s.step, _STEP_STATUS.get(s.status, "pending")) for s in params.plan
                )
                yield PlanUpdated(tuple(steps), self.parent)
            case "thread/tokenUsage/updated", Params(token_usage=TokenUsage() as usage):
                yield from self._spent(usage, live=params.turn_id == self.turn)
            case "error", Params(error=Fault() as fault, will_retry=True):
                yield self._retrying(fault)
            case "model/rerouted", _:
                self.model = params.to_model

    def requested(self, id: RequestId, method: str, params: Params) -> Action:
        item = self._unasked.get(params.item_id)
        match method, params:
            case "item/commandExecution/requestApproval", Params(command=str(command)):
                call_id = params.approval_id or params.item_id
                call = calls.shell_call(call_id, command, params.cwd, self._launch, self.parent)
                return self._gate(id, params.item_id, call, "decision")
            case "item/fileChange/requestApproval", _ if item and item.changes:
                return self._gate(id, item.id, calls.edit_call(item, self.parent), "decision")
            case "mcpServer/elicitation/request", _ if item := self._mcp_item(params):
                return self._gate(id, item.id, calls.mcp_call(item, self.parent), "action")
            case "mcpServer/elicitation/request", _:
                return rpc.response(id, action="decline")
            case "item/tool/call", _:
                return self._invoke(id, params)
            case "item/tool/requestUserInput", _:
                return self._ask(id, params)
        return rpc.refusal(id)

    def rest(self) -> Iterator[Action]:
        """Close what the thread leaves open, now that its answer is over."""
        yield from map(Withdrawn, self._asked.values())
        if self.running:  # A command can go on after its tool call has returned.
            yield self._requests.tell("thread/backgroundTerminals/clean", {"threadId": self.id})
            yield from (Finished(id, "interrupted", _OUTLIVED) for id in self.running.values())
        for table in (self._asked, self.running, self._unasked, self._reasoning):
            table.clear()
        self.streamed = self._attempts = 0

    def _completed(self, item: Item) -> Iterator[Action]:
        unasked = self._unasked.pop(item.id, None)
        if item.id in self.running:
            yield calls.finished(self.running.pop(item.id), item)
        elif item.type == "reasoning":
            self._reasoning += item.summary
        elif item.type == "agentMessage":
            reasoning, self._reasoning = "\n\n".join(self._reasoning), []
            self.text, self.streamed, self._attempts = item.text, 0, 0
            yield Message("assistant", item.text, reasoning=reasoning, parent=self.parent)
        elif item.type == "contextCompaction":
            yield Notice("compaction", "codex has summarised the conversation.", self.parent)
        elif unasked and item.status == "completed" and item.tool not in _LISTINGS:
            raise _ran_unasked(item)

    def _spent(self, usage: TokenUsage, *, live: bool) -> Iterator[Spent]:
        """The total spans the thread's whole life, and is often sent again unchanged."""
        before, self._total = self._total, usage.total
        counts = astuple(usage.last)
        if before is not None:
            counts = tuple(map(sub, astuple(usage.total), astuple(before)))
        if live and any(counts) and min(counts) >= 0:
            yield Spent(Usage(*counts), self.model)

    def _retrying(self, fault: Fault) -> Retrying:
        error = failure(fault)
        if isinstance(error, NotLoggedIn):
            raise error
        self._attempts += 1
        discard, self.streamed = self.streamed, 0
        return Retrying(self._attempts, str(error), discard=discard, parent=self.parent)

    def _mcp_item(self, params: Params) -> Item | None:
        """The request does not name its item, so take the first that fits."""
        if params.meta is None or params.meta.codex_approval_kind != "mcp_tool_call":
            return None
        given = calls.arguments(params.meta.tool_params)
        for item in self._unasked.values():
            if (item.server, calls.arguments(item.arguments)) == (params.server_name, given) and (
                f'"{item.tool}"' in params.message
            ):
                return item
        return None

    def _gate(self, id: RequestId, item_id: str, call: Call, field: str) -> Gate:
        def reply(verdict: Verdict) -> Actions:
            if isinstance(verdict, Defer):  # Left open, since any reply sets the model going.
                self._asked.pop(id, None)
                return ()
            if isinstance(verdict, Deny):
                return self.explain(call, verdict), *self._reply(id, **{field: "decline"})
            self.running[item_id] = call.id
            return self._reply(id, **{field: "accept"})

        self._unasked.pop(item_id, None)
        self._asked[id] = call.id
        return Gate(call, reply)

    def _invoke(self, id: RequestId, params: Params) -> Invoke:
        def reply(output: ToolOutput) -> Actions:
            return self._reply(
                id, success=not output.failed, contentItems=calls.tool_content(output)
            )

        self._asked[id] = params.call_id
        input = calls.arguments(params.arguments)
        return Invoke(params.call_id, params.tool, input, reply, self.parent)

    def _ask(self, id: RequestId, params: Params) -> Ask:
        def reply(answer: Answer | None) -> Actions:
            pairs = zip(params.questions, answer.each if answer else (), strict=False)
            return self._reply(id, answers={q.id: {"answers": [text]} for q, text in pairs})

        self._asked[id] = params.item_id
        questions = tuple(
            Question(each.question, tuple(option.label for option in each.options or ()))
            for each in params.questions
        )
        return Ask(params.item_id, questions, reply, self.parent)

    def _reply(self, id: RequestId, **result: object) -> tuple[bytes]:
        self._asked.pop(id, None)
        return (rpc.response(id, **result),)
