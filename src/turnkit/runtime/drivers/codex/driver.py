"""Routes Codex's frames to its threads, and knows when all of them are idle."""

import shlex
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

import msgspec
from msgspec.structs import replace

from turnkit.core.calls import Call
from turnkit.core.errors import ProtocolError
from turnkit.core.events import Notice, TextDelta
from turnkit.core.interactions import Defer, Deny
from turnkit.core.messages import Message
from turnkit.runtime.driver import (
    Action,
    Actions,
    Command,
    Conversation,
    Done,
    Driver,
    Gate,
    Launch,
)
from turnkit.runtime.drivers.codex import calls, home, rpc
from turnkit.runtime.drivers.codex.faults import failure
from turnkit.runtime.drivers.codex.frames import (
    Fault,
    Item,
    Opened,
    Params,
    Started,
    Turn,
    decode,
    decode_text,
)
from turnkit.runtime.drivers.codex.handshake import Handshake
from turnkit.runtime.drivers.codex.launch import PROVIDER, argv
from turnkit.runtime.drivers.codex.thread import Thread, denial
from turnkit.tape.records import Finished, Handle
from turnkit.turn.gate import Verdict

MAX_HELD_FRAMES = 100_000
"""The frames of a subagent that are kept while the gate decides whether it may work."""

_UNREADABLE = (msgspec.MsgspecError, UnicodeError, RecursionError)
_NO_TEXT = (KeyError, *_UNREADABLE)
_REPLAYED = "Your call of {} was not aborted: it waited for approval, and is now run for you."


class CodexDriver(Driver):
    provider = PROVIDER

    def __init__(self, launch: Launch, conversation: Conversation) -> None:
        super().__init__(launch, conversation)
        self._requests = rpc.Requests()
        self._root = Thread("", launch, self._requests, launch.model)
        self._threads: dict[str, Thread] = {}
        """The root, and the subagents that work with the gate's leave."""
        self._children: dict[str, tuple[Thread, Call]] = {}
        """Every subagent, with the call that last gave it work."""
        self._held: dict[str, list[bytes]] = {}
        """The frames of subagents that the gate has yet to let through."""
        self._gated: set[str] = set()
        """The subagents whose call is with the gate, or running."""
        self._replays = deque(conversation.replay)
        self._replaying: Call | None = None
        self._input: list[dict[str, str]] | None = None
        """What to say once the replays are over."""
        self._ended: set[str] = set()
        self._answering = self._stopping = False
        self._reusable = True

    @classmethod
    def named_variables(cls, env: Mapping[str, str]) -> Iterable[str]:
        return home.named_variables(env)

    @classmethod
    def logged_in(cls, env: Mapping[str, str]) -> bool | None:
        return home.logged_in(env)

    @classmethod
    def replays(cls, call: Call, handle: Handle) -> bool:
        return call.kind == "shell" and call.parent is None

    def command(self, scratch: str) -> Command:
        # Started in the repository, Codex would read its settings before any thread's verdict.
        return Command(argv(self.launch), self.launch.env, scratch)

    def open(self) -> Actions:
        return Handshake(self.launch, self.conversation, self._requests, self._adopt).begin()

    def prompt(self, message: Message | None) -> Actions:
        self._answering = True
        self._input = calls.user_input(message) if message else []
        self._ended.clear()
        return self._proceed()

    def steer(self, text: str) -> Actions:
        input = calls.user_input(Message("user", text))
        if self._input is None:
            return (self._start_turn(input),)  # It joins the running turn, if there still is one.
        self._input += input
        return ()

    def interrupt(self) -> Actions:
        self._stopping, self._reusable = True, False
        for thread in self._threads.values():
            if thread.turn:
                yield self._interrupt(thread.id, thread.turn)
        yield from self._settle()

    def receive(self, line: bytes) -> Actions:
        try:
            text = decode_text(line).params
            thread = self._threads[text.thread_id]
        except _NO_TEXT:
            return self._receive(line)
        thread.streamed += len(text.delta)
        return (TextDelta(text.delta, thread.parent),)

    def _receive(self, line: bytes) -> list[Action]:
        try:
            frame = decode(line)
        except _UNREADABLE:
            return []
        try:
            if frame.method is None:
                return [*self._requests.answered(frame), *self._settle()]
            params = msgspec.convert(frame.params, Params)
        except msgspec.ValidationError as error:
            if frame.method in (None, "turn/completed"):
                raise ProtocolError(f"codex sent a frame that cannot be read: {error}") from None
            return [] if frame.id is None else [rpc.refusal(frame.id)]
        thread = self._threads.get(params.thread_id)
        if thread is None and (params.thread_id in self._held or frame.method == "turn/started"):
            return list(self._hold(params, line))
        if frame.id is None:
            return list(self._notified(thread, frame.method, params))
        if thread is None or not self._answering:
            return [rpc.refusal(frame.id)]
        return [thread.requested(frame.id, frame.method, params)]

    def _notified(self, thread: Thread | None, method: str, params: Params) -> Iterator[Action]:
        if method in ("warning", "configWarning"):
            yield Notice("warning", params.message or params.summary)
        elif method == "mcpServer/startupStatus/updated" and params.status == "failed":
            yield Notice("mcp_failed", f"The MCP server {params.name} did not start.")
        elif thread is None:
            return
        elif method == "turn/started" and params.turn:
            yield from self._began(thread, params.turn.id)
        elif method == "turn/completed" and params.turn:
            yield from self._completed(thread, params.turn)
            yield from self._settle()
        elif params.item and params.item.source == "userShell":
            if method == "item/completed" and self._replaying:
                yield calls.finished(self._replaying.id, params.item)
        else:
            yield from thread.notified(method, params)
            if method == "item/completed" and params.item:
                yield from self._addressed(thread, params.item)

    def _adopt(self, opened: Opened) -> None:
        self._root.id, self._root.model = opened.thread.id, opened.model
        self._threads[opened.thread.id] = self._root

    # The turns of an answer

    def _proceed(self) -> Iterator[Action]:
        """Replay the next parked call, or else give the model its input."""
        self._replaying = None
        if self._stopping:
            return
        if self._replays:
            yield Gate(call := self._replays.popleft(), lambda v: self._replay(call, v))
        elif self._input is not None:
            input, self._input = self._input, None
            yield self._start_turn(input)

    def _replay(self, call: Call, verdict: Verdict) -> Iterator[Action]:
        requests, thread = self._requests, self._root.id
        if isinstance(verdict, Deny):
            yield requests.note(thread, denial(call, verdict.reason))
            yield from self._proceed()
        elif not isinstance(verdict, Defer):
            self._replaying = call
            command = f"cd {shlex.quote(call.cwd)} || exit\n" if call.cwd else ""
            params = {"threadId": thread, "command": f"{command}{call.command}"}
            yield requests.note(thread, _REPLAYED.format(call.name))
            yield requests.call("thread/shellCommand", params, object, lambda _: ())

    def _start_turn(self, input: list[dict[str, str]]) -> bytes:
        schema = self.launch.output.strict_schema if self.launch.output else None
        params = {"threadId": self._root.id, "input": input, "outputSchema": schema}
        return self._requests.call(
            "turn/start", params, Started, lambda started: self._began(self._root, started.turn.id)
        )

    def _began(self, thread: Thread, turn: str) -> Iterator[Action]:
        if turn != thread.turn and turn not in self._ended:
            thread.turn = turn
            if self._stopping or not self._answering:
                yield self._interrupt(thread.id, turn)

    def _interrupt(self, thread: str, turn: str) -> bytes:
        return self._requests.tell("turn/interrupt", {"threadId": thread, "turnId": turn})

    def _completed(self, thread: Thread, turn: Turn) -> Iterator[Action]:
        if turn.id != thread.turn:
            return
        thread.turn = None
        self._ended.add(turn.id)
        if thread.parent:
            yield from self._dismiss(thread, thread.parent, turn)
        elif turn.status == "failed":
            raise failure(turn.error or Fault())
        elif self._replaying:
            yield from self._proceed()
        elif turn.status == "interrupted" and self._answering and not self._stopping:
            raise ProtocolError("codex interrupted the turn by itself")

    def _settle(self) -> Iterator[Action]:
        busy = self._requests.awaited or any(each.turn for each in self._threads.values())
        expected = self._input is not None or self._gated
        if self._answering and not busy and (self._stopping or not expected):
            self._answering = False
            if not self._stopping:
                yield from self._rest(self._root)
            yield Done(reusable=self._reusable)

    def _rest(self, thread: Thread) -> Iterator[Action]:
        if thread.running:  # A command goes on once its tool call has returned.
            self._reusable = False
            yield self._requests.tell("thread/backgroundTerminals/clean", {"threadId": thread.id})
        yield from thread.rest()

    # Subagents. Codex starts them unasked, so their frames wait here for the gate.

    def _addressed(self, sender: Thread, item: Item) -> Iterator[Action]:
        if item.tool not in ("spawnAgent", "sendInput") and item.kind not in (
            "started",
            "interacted",
        ):
            return
        for id in filter(None, (*item.receiver_thread_ids, item.agent_thread_id)):
            if id != self._root.id:
                known = self._children.get(id)
                child = known[0] if known else Thread(id, self.launch, self._requests, sender.model)
                self._children[id] = child, calls.delegate_call(item, sender.parent)
                if item.tool == "spawnAgent" or item.kind == "started" or id in self._held:
                    yield from self._delegate(id)

    def _hold(self, params: Params, line: bytes) -> Iterator[Action]:
        held = self._held.setdefault(params.thread_id, [])
        if len(held) == MAX_HELD_FRAMES:
            raise ProtocolError(f"a subagent of codex sent {len(held):,} frames before its start")
        held.append(line)
        if params.turn and params.thread_id in self._children:
            yield from self._delegate(params.thread_id, params.turn.id)

    def _delegate(self, id: str, call_id: str | None = None) -> Iterator[Action]:
        child, call = self._children[id]
        if id in self._gated:
            return
        call = replace(call, id=call_id or call.id)

        def admit() -> Iterator[Action]:
            child.parent, self._threads[id] = call.id, child
            for line in self._held.pop(id, ()):
                yield from self.receive(line)

        def turn_away(reason: str) -> Iterator[Action]:
            self._gated.discard(id)
            self._reusable = False
            del self._children[id]
            yield self._interrupt(id, "")  # No turn id: whichever is running or starting.
            yield self._requests.note(self._root.id, denial(call, reason))
            for frame in map(decode, self._held.pop(id, ())):
                if frame.id is not None:
                    yield rpc.refusal(frame.id)

        def reply(verdict: Verdict) -> Actions:
            if isinstance(verdict, Deny):
                return (self._requests.soon(lambda: turn_away(verdict.reason)),)
            return () if isinstance(verdict, Defer) else (self._requests.soon(admit),)

        self._gated.add(id)
        self._held.setdefault(id, [])
        yield Gate(call, reply)

    def _dismiss(self, child: Thread, call_id: str, turn: Turn) -> Iterator[Action]:
        del self._threads[child.id]
        self._gated.discard(child.id)
        if self._stopping:
            return
        yield from self._rest(child)
        if turn.error:
            yield Finished(call_id, "failed", str(failure(turn.error)))
        else:
            stopped = turn.status == "interrupted"
            yield Finished(call_id, "interrupted" if stopped else "completed", child.text)
