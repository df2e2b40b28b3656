"""Codex starts a subagent unasked, so the subagent's frames wait here for the gate."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from turnkit.core.calls import Call
from turnkit.core.errors import ProtocolError
from turnkit.core.interactions import Defer, Deny
from turnkit.runtime.driver import Action, Actions, Gate
from turnkit.runtime.drivers.codex import calls, rpc
from turnkit.runtime.drivers.codex.faults import failure
from turnkit.runtime.drivers.codex.frames import Frame, Item, Params, Turn
from turnkit.runtime.drivers.codex.thread import Thread
from turnkit.tape.records import Finished
from turnkit.turn.gate import Verdict

MAX_HELD_FRAMES = 100_000
"""The frames of a subagent that are kept while the gate decides whether it may work."""


class Subagents:
    """Each turn of a subagent is one `delegate` call. While it runs, its thread is in `active`."""

    def __init__(
        self,
        active: dict[str, Thread],
        requests: rpc.Requests,
        receive: Callable[[bytes], Actions],
    ) -> None:
        self._active, self._requests, self._receive = active, requests, receive
        self._known: dict[str, tuple[Thread, Thread, Call]] = {}
        """Each subagent, with the thread and the call that last addressed it."""
        self._held: dict[str, list[bytes]] = {}
        self.working: set[str] = set()
        """Those whose call is with the gate, or running."""

    def addressed(self, sender: Thread, item: Item) -> Iterator[Action]:
        # Older models' tools report as the first kind of item, and newer ones' as the second.
        verb = item.tool if item.type == "collabAgentToolCall" else item.kind
        spawned = verb in ("spawnAgent", "started")
        if not spawned and verb not in ("sendInput", "interacted"):
            return
        for id in filter(None, (*item.receiver_thread_ids, item.agent_thread_id)):
            if id not in self._active and id not in self.working:
                child = self._known[id][0] if id in self._known else sender.child(id, item.model)
                self._known[id] = child, sender, calls.delegate_call(item, sender.parent)
                if spawned or id in self._held:  # A mere message begins no turn.
                    yield self._gate(id, item.id)

    def stray(self, frame: Frame, params: Params, line: bytes) -> Iterator[Action]:
        """Take a frame of a thread that is not active."""
        id, turn = params.thread_id, params.turn if frame.method == "turn/started" else None
        if turn or id in self._held:
            held = self._held.setdefault(id, [])
            if len(held) == MAX_HELD_FRAMES:
                raise ProtocolError(f"a subagent of codex sent {len(held):,} frames out of turn")
            held.append(line)
            if turn and id in self._known and id not in self.working:
                yield self._gate(id, turn.id)
        elif frame.id is not None:
            yield rpc.refusal(frame.id)

    def ended(self, child: Thread, call_id: str, turn: Turn) -> Finished:
        del self._active[child.id]
        self.working.discard(child.id)
        if turn.error:
            return Finished(call_id, "failed", str(failure(turn.error)))
        stopped = turn.status == "interrupted"
        return Finished(call_id, "interrupted" if stopped else "completed", child.text)

    def _gate(self, id: str, call_id: str) -> Gate:
        child, sender, call = self._known[id]
        call = replace(call, id=call_id)

        def release(verdict: Call | Deny) -> Iterator[Action]:
            child.parent, self._active[id] = call.id, child
            child.barred = isinstance(verdict, Deny)
            if isinstance(verdict, Deny):
                # Interrupted, it would never report back, and its sender would go on waiting.
                yield self._requests.note(id, "Your task was denied. Call no tools, and say so.")
                yield sender.explain(call, verdict)
            for line in self._held.pop(id, ()):
                yield from self._receive(line)

        def reply(verdict: Verdict) -> Actions:
            if isinstance(verdict, Defer):
                return ()
            return (self._requests.soon(lambda: release(verdict)),)

        self.working.add(id)
        self._held.setdefault(id, [])
        return Gate(call, reply)
