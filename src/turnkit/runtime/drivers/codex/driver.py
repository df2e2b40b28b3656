"""Routes Codex's frames to its threads, and knows when all of them are idle."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import msgspec

from turnkit.core.calls import Call
from turnkit.core.errors import ProtocolError
from turnkit.core.events import Notice, TextDelta
from turnkit.core.interactions import Answer, Defer, Deny, Question
from turnkit.core.messages import Message
from turnkit.runtime.driver import (
    Action,
    Actions,
    Ask,
    Command,
    Conversation,
    Done,
    Driver,
    Gate,
    Launch,
)
from turnkit.runtime.drivers.codex import calls, home, replay, rpc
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
from turnkit.runtime.drivers.codex.rules import opening_folders
from turnkit.runtime.drivers.codex.subagents import Subagents
from turnkit.runtime.drivers.codex.thread import Thread
from turnkit.tape.records import Finished, Handle
from turnkit.turn.gate import Verdict

if TYPE_CHECKING:
    from turnkit.process.sandboxes import Needs

_UNREADABLE = (msgspec.MsgspecError, UnicodeError, RecursionError)
_NO_TEXT = (KeyError, *_UNREADABLE)
_REPLAYED = "Your call of {} was not aborted. It waited for approval, which was given. {}"


class CodexDriver(Driver):
    provider = PROVIDER

    def __init__(self, launch: Launch, conversation: Conversation) -> None:
        super().__init__(launch, conversation)
        self._requests = rpc.Requests()
        self._root = Thread("", launch, self._requests, launch.model)
        self._threads: dict[str, Thread] = {}
        """The root, and the subagents that work with the gate's leave."""
        self._subagents = Subagents(self._threads, self._requests, self.receive)
        self._folder = launch.cwd
        self._questions: set[str] = set()
        """Those that Codex does not wait on, but `Done` does."""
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
    def needs(cls, env: Mapping[str, str]) -> "Needs":
        from turnkit.runtime.drivers.codex.needs import needs

        return needs(env)

    @classmethod
    def replays(cls, call: Call, handle: Handle) -> bool:
        return call.kind in ("shell", "edit") and call.parent is None

    def command(self, scratch: str) -> Command:
        folders = opening_folders(self.launch, scratch)
        self._folder = str(folders[-1])
        return Command(argv(self.launch, folders), self.launch.env, scratch)

    def open(self) -> Actions:
        opening = (self.launch, self.conversation, self._folder)
        return Handshake(*opening, self._requests, self._adopt).begin()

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
                yield self._requests.interrupt(thread.id, thread.turn)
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
        if frame.method in ("warning", "configWarning"):
            return [Notice("warning", params.message or params.summary)]
        if frame.method == "mcpServer/startupStatus/updated" and params.status == "failed":
            return [Notice("mcp_failed", f"The MCP server {params.name} did not start.")]
        if (thread := self._threads.get(params.thread_id)) is None:
            return list(self._subagents.stray(frame, params, line))
        if frame.id is None:
            return list(self._notified(thread, frame.method, params))
        if thread.barred or not self._answering:
            return [rpc.refusal(frame.id)]
        return [thread.requested(frame.id, frame.method, params)]

    def _notified(self, thread: Thread, method: str, params: Params) -> Iterator[Action]:
        item = params.item
        if method == "turn/started" and params.turn:
            yield from self._began(thread, params.turn.id)
        elif method == "turn/completed" and params.turn:
            yield from self._completed(thread, params.turn)
            yield from self._settle()
        elif item and self._stopping and item.status == "failed":
            return  # The interrupt ended it, which the runtime reports.
        elif item and item.source == "userShell":
            if method == "item/completed" and self._replaying:
                yield calls.finished(self._replaying.id, item)
        elif item and item.questions and thread is self._root:
            if method == "item/completed":
                yield self._ask(item)
        else:
            yield from thread.notified(method, params)
            if method == "item/completed" and item:
                yield from self._subagents.addressed(thread, item)

    def _ask(self, item: Item) -> Ask:
        """Newer models ask in passing, and get the answer as a message."""
        questions = tuple(Question(q.title, q.options or ()) for q in item.questions or ())

        def reply(answer: Answer | None) -> Actions:
            self._questions.discard(item.id)
            if answer is None:
                return (self._requests.soon(tuple),)
            pairs = zip(questions, answer.each, strict=False)
            return self.steer("\n\n".join(f"> {q.text}\n{text}" for q, text in pairs))

        self._questions.add(item.id)
        return Ask(item.id, questions, reply)

    def _adopt(self, opened: Opened) -> None:
        self._root.id, self._root.model = opened.thread.id, opened.model
        self._threads[opened.thread.id] = self._root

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

        def edited(fault: str | None) -> Iterator[Action]:
            yield Finished(call.id, "failed" if fault else "completed", fault or "")
            outcome = f"It then failed: {fault}" if fault else "The patch is now applied."
            yield requests.note(thread, _REPLAYED.format(call.name, outcome))
            yield from self._proceed()

        if isinstance(verdict, Defer):
            return
        if isinstance(verdict, Deny):
            yield self._root.explain(call, verdict)
            yield from self._proceed()
        elif call.kind == "edit":
            yield from replay.edit(call, requests, edited)
        else:
            self._replaying = call
            params = {"threadId": thread, "command": replay.shell_line(call)}
            yield requests.note(thread, _REPLAYED.format(call.name, "Its output follows."))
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
                yield self._requests.interrupt(thread.id, turn)

    def _completed(self, thread: Thread, turn: Turn) -> Iterator[Action]:
        if turn.id != thread.turn:
            return
        thread.turn = None
        self._ended.add(turn.id)
        if thread.parent:
            yield from self._rest(thread)
            yield self._subagents.ended(thread, thread.parent, turn)
        elif turn.status == "failed":
            raise failure(turn.error or Fault())
        elif self._replaying:
            yield from self._proceed()
        elif turn.status == "interrupted" and self._answering and not self._stopping:
            raise ProtocolError("codex interrupted the turn by itself")

    def _settle(self) -> Iterator[Action]:
        busy = self._requests.awaited or any(each.turn for each in self._threads.values())
        expected = self._input is not None or self._subagents.working or self._questions
        if self._answering and not busy and (self._stopping or not expected):
            self._answering = False
            yield from self._rest(self._root)
            yield Done(reusable=self._reusable)

    def _rest(self, thread: Thread) -> Actions:
        self._reusable &= not thread.running
        return () if self._stopping else thread.rest()
