"""Chooses the reply to each request."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from turnkit.core.results import Usage
from turnkit.testing.actions import (
    Action,
    Delegate,
    Fail,
    Hang,
    Output,
    Raw,
    Say,
    Step,
    Think,
    Use,
    actions_of,
)
from turnkit.testing.calls import calls_for, without_tool
from turnkit.testing.reply import Call, Part, Reply, new_id
from turnkit.testing.request import AUXILIARY, Refusal, Request

_SPAWNED = re.compile(r'"(agent_id|task_name)":\s*"([^"]+)"')

SUBAGENT_WAIT_MS = 600_000
"""How long Codex is told to wait for a subagent."""


class Script:
    """Steps, served in order."""

    def __init__(self, steps: Sequence[Step], otherwise: Step | None, usage: Usage) -> None:
        for step in (*steps, otherwise):
            if step is not None and not callable(step):
                actions_of(step)
        self._steps = deque(steps)
        self._length = len(steps)
        self._otherwise = otherwise
        self.usage = usage
        self._subagents: dict[str, Sequence[Step]] = {}
        self._searching: dict[str, list[Action]] = {}
        self._spawning: set[str] = set()
        self._last: tuple[Request, Reply] | None = None

    def aside(self, request: Request) -> Reply | None:
        """The reply to a request that only one CLI makes, and which therefore takes no step."""
        if request.history and request.history[0].text.startswith("You are a title generator"):
            return Reply([Say("Scripted conversation")])
        if self._last and _is_resent(request, *self._last):
            return self._last[1]
        waits: list[Use] = []
        for item in request.history if self._searching or self._spawning else ():
            if item.kind == "search" and item.id in self._searching:
                return self._perform(self._searching.pop(item.id), request, may_search=False)
            if item.kind == "result" and item.id in self._spawning:
                self._spawning.remove(item.id)
                waits += _waits(item.text, request)
        calls = [call for wait in waits for call in calls_for(wait, request) or ()]
        return Reply([replace(call, id=new_id(AUXILIARY)) for call in calls]) if calls else None

    def reply(self, request: Request) -> Reply:
        """Take the next step."""
        try:
            request.check_pairs()
            step = self._next(request)
            while callable(step):
                step = step(request)
            reply = self._perform(actions_of(step), request, "tool_search" in request.tools)
        except Exception as error:  # A step's function may raise anything.
            reply = Reply([], fault=refusal(error))
        self._last = request, reply
        return reply

    def _next(self, request: Request) -> Step:
        if self._subagents and (steps := self._subagents.get(request.prompt.strip())):
            if request.step < len(steps):
                return steps[request.step]
            ended = f"the subagent's script has ended: it had {len(steps)} step(s)"
        elif self._steps:
            return self._steps.popleft()
        else:
            ended = f"the script has ended: it had {self._length} step(s)"
        if self._otherwise is not None:
            return self._otherwise
        if self._last:
            earlier, reply = self._last
            if isinstance(reply.fault, Fail) and earlier.prompt == request.prompt:
                return reply.fault  # A client that retries reports only its last error.
        raise Refusal(ended)

    def _perform(self, actions: list[Action], request: Request, may_search: bool) -> Reply:
        parts: list[Part] = []
        for action in actions:
            if isinstance(action, Fail | Hang | Raw):
                return Reply(parts, self.usage, action)
            if isinstance(action, Say | Think):
                parts.append(action)
                continue
            calls = calls_for(action, request)
            if calls is None and may_search and not isinstance(action, Output):
                return self._search(actions)
            parts += calls or [without_tool(action, request)]
            if isinstance(action, Delegate):
                self._subagents[action.prompt.strip()] = action.steps
                self._spawning |= {call.id for call in calls or () if call.name == "spawn_agent"}
        return Reply(parts, self.usage)

    def _search(self, actions: list[Action]) -> Reply:
        """Codex shows most tools only after a search, so put the step off until then."""
        words = [action.name for action in actions if isinstance(action, Use)]
        if any(isinstance(action, Delegate) for action in actions):
            words += ["spawn_agent", "wait_agent"]
        query = " ".join(words or [type(action).__name__ for action in actions])
        call = Call("tool_search", {"query": query, "limit": 32}, id=new_id(AUXILIARY))
        self._searching[call.id] = actions
        return Reply([call])


def refusal(error: Exception) -> Fail:
    """A 400 that names the cause. Clients would retry a 500, and hide it."""
    kind = "" if isinstance(error, Refusal) else f"{type(error).__name__}: "
    return Fail(400, f"scripted model: {kind}{error}")


def _waits(spawned: str, request: Request) -> Iterator[Use]:
    """Codex's subagents run in the background until the parent asks to wait for them."""
    for key, agent in _SPAWNED.findall(spawned):
        if key == "agent_id":
            yield Use("wait_agent", targets=[agent], timeout_ms=SUBAGENT_WAIT_MS)
        elif f"Sender: {agent}" not in request.text:  # Newer models wait for unread mail.
            yield Use("wait_agent", timeout_ms=SUBAGENT_WAIT_MS)


def _is_resent(request: Request, earlier: Request, reply: Reply) -> bool:
    """Claude Code answers a 400 by sending the same conversation again with fewer features."""

    def place(of: Request) -> object:
        return of.body.get("metadata"), [item for item in of.history if item.is_prompt], of.step

    refused = isinstance(reply.fault, Fail) and reply.fault.status == 400
    from_claude = request.headers.get("User-Agent", "").startswith("claude-cli/")
    return refused and from_claude and place(request) == place(earlier)
