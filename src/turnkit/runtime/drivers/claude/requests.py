"""Answers what Claude Code asks of its host: leave for a call, questions, the program's tools.

Each call asks twice. The `PreToolUse` hook goes to the gate, since only it can park a call.
`can_use_tool` follows, and lets through just what the gate allowed.
"""

import os
from functools import partial

import msgspec

from turnkit.core.calls import Call, FinalStatus
from turnkit.core.errors import ProtocolError
from turnkit.core.interactions import Answer, Defer, Deny
from turnkit.core.messages import Image
from turnkit.policy.paths import NO_SECRETS
from turnkit.runtime.driver import Actions, Ask, Gate, Invoke, Launch, Withdrawn
from turnkit.runtime.drivers.claude import frames
from turnkit.runtime.drivers.claude.calls import describe, plan_of, questions_of
from turnkit.runtime.drivers.claude.frames import Block, Json
from turnkit.runtime.drivers.claude.startup import HOST
from turnkit.tape.records import Finished
from turnkit.turn.gate import Verdict
from turnkit.turn.tools import ToolOutput

_ASK = "AskUserQuestion"
_NO_ISOLATION = "Subagents cannot be isolated here. Make the call again without `isolation`."


class Requests:
    def __init__(self, launch: Launch) -> None:
        self._tools = launch.tools
        self._hosted = {f"mcp__{HOST}__{tool.name}" for tool in launch.tools}
        self._folders = (launch.cwd, os.path.realpath(launch.cwd))
        self._open: dict[str, str] = {}
        """The call that each unanswered request is about."""
        self._passed: dict[str, Call] = {}
        """The calls that are past the hook and have no result yet."""
        self._unseen: dict[str, Call | None] = {}
        """The calls that the model has made. None if the hook, earlier or later, sees it."""
        self.subagents: dict[str, str | None] = {}
        """The call that started each subagent."""
        self.refusing = True
        """Whether no answer is wanted now. A call then ends the CLI's work without running."""
        self.aside = ""
        """What the model is to be told with the next call's result."""

    @property
    def busy(self) -> bool:
        return bool(self._open or self._passed)

    def take_aside(self) -> str:
        aside, self.aside = self.aside, ""
        return aside

    def rest(self) -> None:
        """The answer is over. Forget its calls, and take no more until the next prompt."""
        self.refusing = True
        self._open, self._passed, self._unseen, self.subagents = {}, {}, {}, {}

    def serve(self, id: str, request: Json) -> Actions:
        match request.get("subtype"):
            case "hook_callback":
                return self._hook(id, request["input"])
            case "can_use_tool":
                return self._permission(id, request["tool_use_id"], request["input"])
            case "mcp_message":
                return self._mcp(id, request["message"])
        return (frames.refusal(id, "turnkit does not serve this request"),)

    def withdraw(self, id: str) -> Actions:
        return (Withdrawn(self._open.pop(id)),) if id in self._open else ()

    def expect(self, blocks: list[Block], parent: str | None) -> None:
        for use in blocks:
            if use.type == "tool_use":
                self._unseen.setdefault(use.id, _announced(use, parent))

    def finish(self, result: Block) -> Actions:
        blocks = frames.blocks_of(result.content)
        text = "\n".join(block.text for block in blocks if block.type == "text")
        if (unseen := self._unseen.pop(result.tool_use_id, None)) and not self.refusing:
            # The CLI rejected it by itself, as it does an edit of a file that was not read.
            yield Finished(unseen.id, "failed", text, call=unseen)
        if (call := self._passed.pop(result.tool_use_id, None)) is None:
            return
        sources = (block.source for block in blocks if block.type == "image")
        images = tuple(Image(source.data, source.media_type) for source in sources if source)
        if call.name == "TodoWrite" and not result.is_error:
            yield plan_of(call)
        failure: FinalStatus = "interrupted" if self.refusing else "failed"
        yield Finished(call.id, failure if result.is_error else "completed", text, images)

    def _hook(self, id: str, hook: Json) -> Actions:
        # A call with a field of another type could be written to the tape, but never read back.
        fields = [hook[key] for key in ("tool_use_id", "tool_name", "tool_input", "cwd")]
        call_id, name, input, folder = msgspec.convert(fields, tuple[str, str, Json, str])
        if self.refusing:
            return (self._decision(id, "defer"),)
        if name == "Agent" and input.get("isolation"):  # It would make a worktree, or a remote job.
            return (self._decision(id, "deny", permissionDecisionReason=_NO_ISOLATION),)
        self._unseen[call_id] = None
        cwd = None if folder in self._folders else folder
        parent = self.subagents.get(hook.get("agent_id", ""))
        saved = os.path.splitext(hook.get("transcript_path", ""))[0] + "/tool-results"
        again = partial(describe, call_id, name, cwd, parent, saved=saved)
        call = again(input)
        self._open[id] = call_id
        if name == _ASK or name in self._hosted:  # The runtime gates these when they come.
            return self._decided(id, call, call)
        return (Gate(call, partial(self._decided, id, call), again),)

    def _decided(self, id: str, call: Call, verdict: Verdict) -> Actions:
        if isinstance(verdict, Defer) and call.parent:
            return ()  # A subagent takes "defer" for its end, and its parent would go on.
        self._open.pop(id, None)
        match verdict:
            case Defer():
                return (self._decision(id, "defer"),)
            case Deny(reason):
                return (self._decision(id, "deny", permissionDecisionReason=reason),)
        self._passed[call.id] = verdict
        return (self._decision(id, "ask"),)

    def _permission(self, id: str, call_id: str, input: Json) -> Actions:
        if (call := self._passed.get(call_id)) is None:
            raise ProtocolError("claude did not run the gate's hook, so the call was not made")
        if call.name != _ASK:  # What runs is what was judged, whatever other hooks made of it.
            input = call.input
            if call.name == "Grep" and not input.get("glob"):  # It reads hidden files too.
                input = {**input, "glob": NO_SECRETS}
            return (frames.reply(id, {"behavior": "allow", "updatedInput": input}),)
        questions = questions_of(input)

        def answered(answer: Answer | None) -> Actions:
            if answer is None:
                return self._close(id, {"behavior": "deny", "message": "The user gave no answer."})
            answers = {q.text: reply for q, reply in zip(questions, answer.each, strict=False)}
            filled = {**input, "answers": answers}
            return self._close(id, {"behavior": "allow", "updatedInput": filled})

        self._open[id] = call_id
        return (Ask(call_id, questions, answered, call.parent),)

    def _mcp(self, id: str, message: Json) -> Actions:
        def respond(**outcome: object) -> Actions:
            response = {"jsonrpc": "2.0", "id": message.get("id"), **outcome}
            return self._close(id, {"mcp_response": response})

        params = message.get("params") or {}
        match message.get("method"):
            case "initialize":
                server = {"serverInfo": {"name": HOST, "version": "1"}}
                version = {"protocolVersion": params["protocolVersion"]}
                return respond(result={**server, **version, "capabilities": {"tools": {}}})
            case "tools/list":
                tools = [
                    {"name": tool.name, "description": tool.description, "inputSchema": tool.schema}
                    for tool in self._tools
                ]
                return respond(result={"tools": tools})
            case "tools/call":
                call = self._passed[params["_meta"]["claudecode/toolUseId"]]
                self._open[id] = call.id

                def ran(output: ToolOutput) -> Actions:
                    return respond(result={"content": _content(output), "isError": output.failed})

                return (Invoke(call.id, params["name"], call.input, ran, call.parent),)
        if "id" in message and message.get("method") != "ping":
            return respond(error={"code": -32601, "message": "Method not found"})
        return respond(result={})  # The CLI waits for a reply to a notification too.

    def _close(self, id: str, response: Json) -> Actions:
        self._open.pop(id, None)
        return (frames.reply(id, response),)

    def _decision(self, id: str, decision: str, **fields: object) -> bytes:
        output = {"hookEventName": "PreToolUse", "permissionDecision": decision, **fields}
        if aside := self.take_aside():
            output["additionalContext"] = aside
        return frames.reply(id, {"hookSpecificOutput": output})


def _announced(use: Block, parent: str | None) -> Call:
    try:
        return describe(use.id, use.name, None, parent, use.input)
    except (LookupError, TypeError, ValueError, AttributeError):
        return Call(use.id, use.name, input=use.input, parent=parent)


def _content(output: ToolOutput) -> list[Json]:
    content: list[Json] = [{"type": "text", "text": output.text}] if output.text else []
    for part in output.attachments:  # Bytes are encoded as base64.
        if isinstance(part, Image):
            content.append({"type": "image", "data": part.data, "mimeType": part.media_type})
        else:
            file = {"uri": f"file:///{part.name}", "blob": part.data, "mimeType": part.media_type}
            content.append({"type": "resource", "resource": file})
    return content
