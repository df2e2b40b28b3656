"""The conversation with OpenCode: opening it, prompting, steering and stopping."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from turnkit.core.calls import Call
from turnkit.core.capabilities import Capabilities
from turnkit.core.errors import ProtocolError, TurnError, UsageError
from turnkit.core.events import Notice
from turnkit.core.messages import Message
from turnkit.process import Child
from turnkit.runtime.driver import (
    Actions,
    Command,
    Conversation,
    Done,
    Driver,
    Launch,
    Link,
    Lost,
    Provider,
    Ready,
)
from turnkit.runtime.drivers.opencode import calls, faults, project, settings
from turnkit.runtime.drivers.opencode import frames as f
from turnkit.runtime.drivers.opencode.orders import Request, Requests, Script, ask, order, parts_of
from turnkit.runtime.drivers.opencode.server import Server
from turnkit.runtime.drivers.opencode.stream import Growing, Stream
from turnkit.tape.records import Handle

if TYPE_CHECKING:
    from turnkit.process.sandboxes import Needs

RECENT_MESSAGES = 20
"""The latest messages of a conversation, among which a parked call is looked for."""

_LIMITS = {
    "cost": "OpenCode knows the prices of the models in its catalogue only.",
    "continuing": "A conversation belongs to its folder; in another it starts from a briefing.",
    "deferring": "A subagent's parked call runs only if the model makes it again.",
    "files": "Text and PDF only, and PDF only where the model takes it.",
}


class OpenCodeDriver(Driver):
    provider = Provider(
        executable="opencode",
        install="npm install -g opencode-ai",
        login=faults.LOGIN,
        tested_version="1.19.5",
        variables=settings.VARIABLES,
        withheld=settings.WITHHELD,
        capabilities=Capabilities(limits=_LIMITS),
    )

    def __init__(self, launch: Launch, conversation: Conversation) -> None:
        super().__init__(launch, conversation)
        self._requests = Requests()
        self._tools = calls.Tools(launch.cwd)
        self._session = ""
        self._model: dict[str, str] | None = None
        self._replay = conversation.replay
        self._stream: Stream | None = None
        """None between answers, when events are nobody's."""
        self._growing: dict[str, Growing] = {}
        self._unsettled = 0
        """The prompts and steering messages whose requests are open."""
        self._steered = ""
        """The id of the latest steering message."""

    @classmethod
    def named_variables(cls, env: Mapping[str, str]) -> Iterable[str]:
        return settings.named_variables(env)

    @classmethod
    def check(cls, launch: Launch) -> None:
        if launch.model is not None and not all(launch.model.partition("/")):
            raise UsageError(f'opencode names a model as "provider/model", not {launch.model!r}')
        settings.inline_config(launch.env)
        if not launch.trust_project:
            project.refuse_code(launch.cwd, launch.env)

    @classmethod
    def needs(cls, env: Mapping[str, str]) -> "Needs":
        from turnkit.runtime.drivers.opencode.needs import needs

        return needs(env)

    @classmethod
    def replays(cls, call: Call, handle: Handle) -> bool:
        return call.parent is None and call.kind != "delegate" and call.name != calls.OUTPUT

    def command(self, scratch: str) -> Command:
        self._server = Server(self.launch, scratch, replays=bool(self._replay))
        return self._server.command

    async def link(self, child: Child) -> Link:
        await self._server.attach(child)
        return child

    def open(self) -> Actions:
        return self._requests.run(self._open())

    def prompt(self, message: Message | None) -> Actions:
        stream = self._stream = Stream(self._session, self._tools)
        self._growing = stream.growing
        self._unsettled += 1
        return self._requests.run(self._prompt(stream, message))

    def steer(self, text: str) -> Actions:
        if self._stream is None:
            return ()
        self._unsettled += 1
        return self._requests.run(self._steer(self._stream, text))

    def park(self) -> Actions:
        # The step ends by itself, which an abort would cut off before it reports its usage.
        if self._stream is None:
            return (Done(),)
        self._stream.stopping = True
        return (order("halt"),)

    def interrupt(self) -> Actions:
        if self._stream is None:
            return (Done(),)
        session = self._stream.stand_in or self._session
        return (self._requests.tell("POST", f"/session/{session}/abort"), *self.park())

    def explain(self, stderr: str) -> TurnError | None:
        return faults.at_exit(stderr)

    def receive(self, line: bytes) -> Actions:
        try:
            frame = f.decode(line)
        except (ValueError, RecursionError):
            return self._unknown(line)
        if type(frame) is f.Delta:
            if (growing := self._growing.get(frame.part_id)) is None:
                return ()
            delta, parent, unsaid = growing
            unsaid.append(frame.delta)
            return (delta(frame.delta, parent),)
        return self._handle(frame)

    def _unknown(self, line: bytes) -> Actions:
        if line.startswith((b'{"type":"call",', b'{"type":"reply",')):  # These are waited for.
            raise ProtocolError("opencode sent a call or a reply that cannot be read")
        return ()

    def _handle(self, frame: f.Frame) -> Actions:
        stream, tell = self._stream, self._requests.tell
        try:
            match frame:
                case f.Reply():
                    yield from self._requests.resume(frame)
                case f.PermissionAsked(id):  # OpenCode asks only after the gate has said yes.
                    yield tell("POST", f"/permission/{id}/reply", {"reply": "once"})
                case f.QuestionAsked(id):
                    answers = stream.answers_to(frame) if stream else []
                    yield tell("POST", f"/question/{id}/reply", {"answers": answers})
                case _ if stream:
                    yield from stream.receive(frame)
                case f.Held(id):
                    yield order("verdict", id=id, error="No turn is running.")
                case f.Failed(error, None):  # One of the user's plugins or skills did not load.
                    yield Notice("settings", str(faults.failure(error)))
        except (msgspec.ValidationError, LookupError, TypeError, AttributeError) as error:
            raise ProtocolError("opencode sent a frame of an unknown shape") from error

    def _open(self) -> Script[None]:
        handle, folder = self.conversation.handle, os.path.realpath(self.launch.cwd)
        if (session := (yield from self._find_session(folder))) is None:
            yield Lost()
            return
        self._session = session
        # A conversation keeps the last model that it was given, in place of the user's default.
        stuck = handle is not None and handle.state.get("own_model") is True
        if self.launch.model:
            provider, _, model = self.launch.model.partition("/")
            self._model = {"providerID": provider, "modelID": model}
        if self.conversation.prewarming or (stuck and not self._model and not self._replay):
            default = yield from self._rehearse()
            self._model = self._model or default
        servers = yield from ask("GET", "/mcp")
        self._tools = calls.Tools(self.launch.cwd, servers)
        for name, server in servers.items():
            if server["status"] not in ("connected", "disabled"):
                yield Notice(
                    "mcp_failed", f"opencode could not connect to the MCP server {name!r}."
                )
        state = {"folder": folder, "own_model": stuck or bool(self.launch.model)}
        yield Ready(Handle("opencode", session, state))

    def _find_session(self, folder: str) -> Script[str | None]:
        if (handle := self.conversation.handle) is None:
            return (yield from _new_session())
        # Any request about a session makes OpenCode set itself up in that session's folder.
        if handle.state.get("folder") != folder:
            return None
        if not (yield Request("GET", f"/session/{handle.id}")).ok:
            return None
        if self.conversation.fork:
            return str((yield from ask("POST", f"/session/{handle.id}/fork", {}))["id"])
        return handle.id

    def _rehearse(self) -> Script[dict[str, str] | None]:
        """Take a prompt as far as the model request, which the plugin stops, and give the model.

        OpenCode loads most of itself at its first prompt.
        """
        session = yield from _new_session()
        reply = yield self._message(session, Message("user", "."))
        yield from ask("DELETE", f"/session/{session}")
        keys = ("providerID", "modelID")
        return {key: reply.body["info"][key] for key in keys} if reply.ok else None

    def _prompt(self, stream: Stream, message: Message | None) -> Script[None]:
        yield order("begin", session=self._session)
        if self._replay:
            yield from self._run_parked(stream)
        if not stream.stopping:
            yield from self._answer(stream, message)
        yield from self._settle(stream)

    def _steer(self, stream: Stream, text: str) -> Script[None]:
        request = self._message(self._session, Message("user", text), noReply=True)
        added = yield from ask(request.method, request.path, request.body)
        self._steered = max(self._steered, added["info"]["id"])
        yield from self._settle(stream)

    def _answer(self, stream: Stream, message: Message | None) -> Script[None]:
        """The reply comes when the session is idle, so no stale `session.idle` can mislead."""
        reply = yield self._message(self._session, message)
        yield from stream.unsaid()
        if stream.stopping:
            return
        if not reply.ok:
            fault = stream.fault or f.Fault(f"status {reply.status}", _complaint(reply.body))
            raise faults.failure(fault)
        last = msgspec.convert(reply.body["info"], f.Info)
        if last.error and (last.error.name != faults.ABORTED or stream.output is None):
            raise faults.failure(last.error)
        if last.finish == "length":
            raise faults.cut_short()

    def _settle(self, stream: Stream) -> Script[None]:
        # A steering message can land just after OpenCode last looked for one.
        while self._unsettled == 1 and self._steered > stream.heard and not stream.stopping:
            stream.output, stream.heard = None, self._steered
            yield order("begin", session=self._session)
            yield from self._answer(stream, None)
        self._unsettled -= 1
        if not self._unsettled:
            self._stream, self._growing, self._steered = None, {}, ""
            yield order("halt")
            yield Done(stream.output)

    def _run_parked(self, stream: Stream) -> Script[None]:
        """Have the plugin's stand-in model make the calls, and put their results in the history."""
        ids, self._replay = {call.id for call in self._replay}, ()
        # The arguments come from OpenCode's own record, as the tape's may be redacted.
        parked = [
            part for part in (yield from self._tool_parts(self._session)) if part["id"] in ids
        ]
        made = [{"id": p["id"], "name": p["tool"], "input": p["state"]["input"]} for p in parked]
        yield order("replay", calls=made)
        stream.stand_in = yield from _new_session()
        # OpenCode chooses its editing tools by the model's name.
        patches = any(part["tool"] == "apply_patch" for part in parked)
        model = {"providerID": "turnkit-stand-in", "modelID": "gpt-patches" if patches else "edits"}
        yield self._message(stream.stand_in, Message("user", "."), model=model)
        states = {p["callID"]: p["state"] for p in (yield from self._tool_parts(stream.stand_in))}
        for part in parked:
            if state := states.get(part["id"]):
                path = f"/session/{self._session}/message/{part['messageID']}/part/{part['id']}"
                yield from ask("PATCH", path, part | {"state": state})
        yield from ask("DELETE", f"/session/{stream.stand_in}")
        stream.stand_in = None

    def _tool_parts(self, session: str) -> Script[list[dict[str, Any]]]:
        messages = yield from ask("GET", f"/session/{session}/message?limit={RECENT_MESSAGES}")
        return [part for each in messages for part in each["parts"] if part["type"] == "tool"]

    def _message(self, session: str, message: Message | None, **more: object) -> Request:
        model = {"model": self._model} if self._model else {}
        body = {"parts": parts_of(message), **model, **more}
        return Request("POST", f"/session/{session}/message", body)


def _new_session() -> Script[str]:
    """An untitled session would cost a model request."""
    return str((yield from ask("POST", "/session", {"title": "turnkit"}))["id"])


def _complaint(body: Any) -> dict[str, Any]:
    return dict(body.get("data") or body) if isinstance(body, dict) else {}
