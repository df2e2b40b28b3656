"""The events of one answer, from the conversation and its subagents, as actions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from turnkit.core.calls import Call
from turnkit.core.events import Notice, PlanUpdated, ReasoningDelta, Retrying, TextDelta
from turnkit.core.interactions import Answer, Deny
from turnkit.core.messages import Message
from turnkit.policy.paths import NO_SECRETS
from turnkit.runtime.driver import Action, Actions, Ask, Gate, Invoke, Withdrawn
from turnkit.runtime.drivers.opencode import calls, faults
from turnkit.runtime.drivers.opencode import frames as f
from turnkit.runtime.drivers.opencode.orders import file_part, order
from turnkit.tape.records import Spent
from turnkit.turn.gate import Verdict
from turnkit.turn.tools import ToolOutput

Growing = tuple[type[TextDelta] | type[ReasoningDelta], str | None, list[str]]
"""For a part that streams: its kind of delta, its parent call, and the deltas not yet said."""


@dataclass
class _Speaker:
    """A session: the conversation itself, or a subagent."""

    parent: str | None = None
    step: f.Info | None = None
    """The assistant message that is being written."""
    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)

    def say(self) -> Iterator[Message]:
        text, reasoning = "".join(self.text), "".join(self.reasoning)
        self.forget()
        if text or reasoning:
            yield Message("assistant", text, reasoning=reasoning, parent=self.parent)

    def forget(self) -> None:
        self.text.clear()
        self.reasoning.clear()


class Stream:
    def __init__(self, session: str, tools: calls.Tools) -> None:
        self.growing: dict[str, Growing] = {}
        self.fault: f.Fault | None = None
        """The conversation's first error."""
        self.heard = ""
        """The id of the latest prompt that the model has answered. Ids sort by time."""
        self.output: dict[str, object] | None = None
        self.stopping = False
        self.stand_in: str | None = None
        """The session in which parked calls are made again, under their old ids."""
        self._session, self._tools = session, tools
        self._speakers = {session: _Speaker()}
        self._held: dict[str, str] = {}
        """The ids of the calls that wait for the host, by part id."""
        self._running: dict[str, Call] = {}
        self._answers: dict[tuple[str, str], list[list[str]]] = {}

    def receive(self, frame: f.Frame) -> Iterator[Action]:
        match frame:
            case f.Held():
                yield from self._held_call(frame)
            case f.PartUpdated(f.Part(state=f.ToolState() as state) as part):
                yield from self._tool(part.id, state)
            case f.PartUpdated(part) if speaker := self._speakers.get(part.session):
                yield from self._part(part, speaker)
            case f.MessageUpdated(info) if info.role == "assistant":
                if speaker := self._speakers.get(info.session):
                    speaker.step = info
                if info.session == self._session and info.finish:
                    self.heard = max(self.heard, info.prompt_id)
            case f.StatusChanged(session, status) if status.type == "retry":
                speaker = self._speakers.get(session, _Speaker())
                discard, reason = sum(map(len, speaker.text)), faults.quoted(status.message)
                speaker.forget()
                delay = faults.retry_delay(status)
                yield Retrying(status.attempt, reason, delay, discard, speaker.parent)
            case f.Failed(error, self._session) if error.name != faults.ABORTED:
                self.fault = self.fault or error
            case f.Compacted(session) if speaker := self._speakers.get(session):
                yield Notice("compaction", "opencode summarised the conversation.", speaker.parent)

    def unsaid(self) -> Iterator[Message]:
        """The text of steps that were cut short."""
        for speaker in self._speakers.values():
            yield from speaker.say()

    def answers_to(self, asked: f.QuestionAsked) -> list[list[str]]:
        return self._answers.pop((asked.session, asked.tool.call_id if asked.tool else ""), [])

    def _part(self, part: f.Part, speaker: _Speaker) -> Iterator[Action]:
        step = speaker.step
        if step is None or step.id != part.message_id:
            return
        if part.type == "step-finish":
            yield from speaker.say()
            yield Spent(part.usage, step.model_id or None)
        elif step.summary is True:  # A compaction's text is no part of the answer.
            return
        elif part.type == "text":
            self.growing[part.id] = (TextDelta, speaker.parent, speaker.text)
        elif part.type == "reasoning":
            self.growing[part.id] = (ReasoningDelta, speaker.parent, speaker.reasoning)

    def _tool(self, part_id: str, state: f.ToolState) -> Iterator[Action]:
        call = self._running.get(part_id)
        if state.status in ("pending", "running"):
            child = state.metadata.get("sessionId", self._session)
            if call and call.kind == "delegate" and child != self._session:
                self._speakers[child] = _Speaker(call.id)
        elif self.stopping:  # The runtime knows better what became of calls that were stopped.
            return
        elif part_id in self._held:
            yield Withdrawn(self._held.pop(part_id))
        elif call:
            del self._running[part_id]
            if state.status == "completed" and call.name == "todowrite":
                yield PlanUpdated(calls.plan(call.input), call.parent)
            if isinstance(saved := state.metadata.get("outputPath"), str):
                self._tools.saved.add(saved)
            yield calls.finished(call, state)

    def _held_call(self, held: f.Held) -> Iterator[Action]:
        replayed = held.session == self.stand_in
        speaker = _Speaker() if replayed else self._speakers.get(held.session)
        try:
            if speaker is None:
                raise ValueError("This session is no part of the running turn.")
            if not isinstance(held.args, dict):
                raise ValueError("The arguments must be a JSON object.")
            yield from speaker.say()
            id = held.call_id if replayed else held.id
            request = self._request(held, id, speaker.parent)
        except ValueError as mistake:
            yield order("verdict", id=held.id, error=str(mistake))
        else:
            self._held[held.id] = id
            yield request

    def _request(self, held: f.Held, id: str, parent: str | None) -> Gate | Invoke | Ask:
        if held.tool.startswith(calls.HOSTED):
            name = held.tool.removeprefix(calls.HOSTED)
            return Invoke(id, name, held.args, partial(self._invoked, held), parent)
        if held.tool == "question":
            return Ask(id, calls.questions(held.args), partial(self._answered, held), parent)
        if held.tool == calls.OUTPUT and parent:
            raise ValueError("Only the main agent gives the final value. Answer in text.")
        describe = partial(self._tools.describe, id, held.tool, parent)
        return Gate(describe(held.args), partial(self._judged, held), describe)

    def _judged(self, held: f.Held, verdict: Verdict) -> Actions:
        if isinstance(verdict, Deny):
            return [self._release(held, error=verdict.reason)]
        if not isinstance(verdict, Call):
            return []
        self._running[held.id] = verdict
        if held.tool == calls.OUTPUT:
            self.output = verdict.input
            return [order("finish"), self._release(held, result="Recorded.")]
        args = verdict.input  # What runs is what was judged, even where JSON changed it on the way.
        if held.tool == "grep" and not args.get("include"):  # It reads hidden files too.
            args = {**args, "include": NO_SECRETS}
        return [self._release(held, args=args)]

    def _invoked(self, held: f.Held, output: ToolOutput) -> Actions:
        if output.failed:
            return [self._release(held, error=output.text)]
        attachments = [file_part(each) for each in output.attachments]
        return [self._release(held, result={"output": output.text, "attachments": attachments})]

    def _answered(self, held: f.Held, answer: Answer | None) -> Actions:
        self._answers[held.session, held.call_id] = (
            [[each] for each in answer.each] if answer else []
        )
        return [self._release(held)]

    def _release(self, held: f.Held, **verdict: object) -> bytes:
        self._held.pop(held.id, None)
        return order("verdict", id=held.id, **verdict)
