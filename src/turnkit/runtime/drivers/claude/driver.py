"""Claude Code's stream-json protocol: the handshake, prompts, and when an answer is over."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING
from uuid import uuid4

from turnkit.core.calls import Call
from turnkit.core.errors import ProtocolError, TurnError
from turnkit.core.events import Notice, Retrying, TextDelta
from turnkit.core.messages import Message
from turnkit.runtime.driver import (
    Actions,
    Command,
    Conversation,
    Done,
    Driver,
    Launch,
    Lost,
    Ready,
)
from turnkit.runtime.drivers.claude import account, failures, frames, startup
from turnkit.runtime.drivers.claude.answer import Answer
from turnkit.runtime.drivers.claude.frames import StreamEvent, decode
from turnkit.runtime.drivers.claude.requests import Requests
from turnkit.tape.records import Handle

if TYPE_CHECKING:
    from turnkit.process.sandboxes import Needs


class ClaudeDriver(Driver):
    provider = startup.PROVIDER

    def __init__(self, launch: Launch, conversation: Conversation) -> None:
        super().__init__(launch, conversation)
        earlier = conversation.handle
        self._id = earlier.id if earlier and not conversation.fork else str(uuid4())
        self._state = earlier.state if earlier else {}
        """`parked` is the id of the call that the CLI holds; `unsent`, steering it never read."""
        self._requests = Requests(launch)
        self._answer = Answer()
        self._unanswered: set[str] = set()
        """The uuids of the prompts that no result has named yet."""
        self._queued: dict[str, str] = {}
        """Steering that the model has not been shown yet."""
        self._error: frames.Assistant | None = None
        self._ready = self._replaying = self._stopping = False

    @classmethod
    def named_variables(cls, env: Mapping[str, str]) -> Iterable[str]:
        return account.named_variables(env)

    @classmethod
    def logged_in(cls, env: Mapping[str, str]) -> bool | None:
        return account.logged_in(env)

    @classmethod
    def check(cls, launch: Launch) -> None:
        startup.check(launch)

    @classmethod
    def needs(cls, env: Mapping[str, str]) -> "Needs":
        from turnkit.runtime.drivers.claude.needs import needs

        return needs(env)

    @classmethod
    def replays(cls, call: Call, handle: Handle) -> bool:
        return handle.state.get("parked") == call.id

    def command(self, scratch: str) -> Command:
        return startup.command(self.launch, self.conversation, self._id, scratch)

    def open(self) -> Actions:
        return (frames.request("initialize", **startup.handshake(self.launch)),)

    def prompt(self, message: Message | None) -> Actions:
        message, requests = message or Message("user"), self._requests
        text = "\n\n".join(filter(None, [*self._state.get("unsent", ()), message.text]))
        requests.refusing = False
        if self._replaying:
            # As a prompt, it would wait until the model had finished its work without it.
            requests.aside = text
            return ()
        return (self._send(Message("user", text, message.attachments), str(uuid4())),)

    def steer(self, text: str) -> Actions:
        self._queued[uuid := str(uuid4())] = text
        return (self._send(Message("user", text), uuid),)

    def interrupt(self) -> Actions:
        self._stopping = self._requests.refusing = True
        return (frames.request("interrupt", cancel_queued=True),)

    def park(self) -> Actions:
        if self._requests.busy:
            return self.interrupt()
        # The CLI ends the answer by itself, but would then start another for queued steering.
        self._stopping = self._requests.refusing = True
        return [frames.request("cancel_async_message", message_uuid=id) for id in self._queued]

    def explain(self, stderr: str) -> TurnError | Lost | None:
        return failures.explain(stderr)

    def receive(self, line: bytes) -> Actions:
        try:
            frame = decode(line)
        except (ValueError, RecursionError):
            return self._guarded(frames.salvage(line))
        if type(frame) is StreamEvent and (delta := frame.event.delta) and delta.text:
            return (TextDelta(delta.text, frame.parent_tool_use_id),)
        return self._guarded(frame)

    def _guarded(self, frame: frames.Frame | None) -> Actions:
        """Tool inputs and requests are untyped, so any of them may lack what is read from it."""
        try:
            yield from self._translate(frame)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            kind = type(frame).__name__
            raise ProtocolError(f"claude sent a frame that cannot be read ({kind})") from error

    def _translate(self, frame: frames.Frame | None) -> Actions:
        match frame:
            case StreamEvent(event, None):
                yield from self._answer.streamed(event)
            case frames.Assistant(error=str()):  # An API error, dressed as the model's words.
                self._error = frame
            case frames.Assistant(body, parent) if body.model != "<synthetic>":
                self._requests.expect(body.blocks, parent)
                yield from self._answer.block(body, parent)
            case frames.User(body):
                for block in body.blocks:
                    yield from self._requests.finish(block)
            case frames.ControlRequest(id, request):
                yield from self._requests.serve(id, request)
            case frames.ControlCancelRequest(id):
                yield from self._requests.withdraw(id)
            case frames.ControlResponse(response) if response.request_id.startswith("initialize"):
                yield from self._opened(response)
            case frames.CommandLifecycle(uuid, "started"):
                self._queued.pop(uuid, None)
                if self._replaying:  # It has joined an answer whose result names no prompt.
                    self._unanswered.discard(uuid)
            case frames.System():
                yield from self._system(frame)
            case frames.Result():
                yield from self._ended(frame)

    def _opened(self, response: frames.Response) -> Actions:
        facts = response.response or {}
        if not (facts.get("hooks_applied") and facts.get("hook_on_failure_supported")):
            why = response.error or f'it may be too old: run "{self.provider.install}"'
            raise ProtocolError(f"claude did not attach the gate: {why}")
        self._replaying = bool(self.conversation.replay)
        offers_call = bool(facts.get("resumes_deferred_tool"))
        if self._replaying and not offers_call:
            yield Lost()
        elif self._replaying or not offers_call:
            yield self._become_ready()
        # Otherwise it offers a call that may have run. The refusal of that ends in a result.

    def _become_ready(self) -> Ready:
        self._ready = True
        return Ready(Handle("claude", self._id, self._state))

    def _system(self, frame: frames.System) -> Actions:
        match frame.subtype:
            case "init":  # It opens every answer.
                for server in frame.mcp_servers:
                    if server.status == "failed":
                        yield Notice("mcp_failed", f"The MCP server {server.name!r} did not start.")
            case "task_started":
                self._requests.subagents[frame.task_id] = frame.tool_use_id
            case "api_retry":
                # One retry lets the CLI renew a token that has just expired.
                if frame.error == "authentication_failed" and frame.attempt > 1:
                    raise failures.not_logged_in()
                yield Retrying(frame.attempt, str(frame.error), frame.retry_delay_ms / 1000)
            case "compact_boundary":
                yield Notice("compaction", "Claude Code has summarised the conversation so far.")
            case _ if frame.content and isinstance(frame.content, str):
                yield Notice(frame.subtype, frame.content)

    def _ended(self, result: frames.Result) -> Actions:
        if failures.is_lost(result):
            yield Lost()
            return
        if not self._ready:
            if result.is_error:
                raise failures.failure(result, None)
            yield self._become_ready()
            return
        answer, self._answer = self._answer, Answer()
        error, self._error = self._error, None
        yield from answer.flush()
        yield from answer.settle(result)
        parked = result.deferred_tool_use
        state: frames.Json = {"parked": parked.id} if parked else {}
        if (parked or self._stopping) and self._queued:
            state["unsent"] = list(self._queued.values())
        if state != self._state:
            self._state = state
            yield Handle("claude", self._id, state)
        if result.is_error and not self._stopping:
            raise failures.failure(result, error)
        self._replaying = False
        self._unanswered.difference_update(result.user_message_uuids)
        if parked or self._stopping:
            yield Done(reusable=False)
        elif aside := self._requests.take_aside():  # The replayed call never reached the hook.
            yield self._send(Message("user", aside), str(uuid4()))
        elif not self._unanswered:
            self._requests.rest()
            yield Done(result.structured_output)

    def _send(self, message: Message, uuid: str) -> bytes:
        self._unanswered.add(uuid)
        return frames.prompt(message, uuid)
