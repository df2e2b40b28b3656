"""One agent's tasks on the tapes, and the marks that index them.

A task's own entries go to its *home*: the tape of the first task in its line. They cannot go to
its turn's tape, which is forked only when the task before it has come to rest.

    a2a/task/<id>                     the task, and under it /message/, /artifact/ and /closed
    a2a/line/<line>/<number>          the order of a context's tasks, or of a fixed tape's
    a2a/open/<agent>/<caller>/<id>    until the task is closed
    a2a/closed/<list>/<time>/<id>     from then on, in its caller's list and in its context's
"""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakValueDictionary

from msgspec.structs import replace

from turnkit.core.ids import new_id
from turnkit.core.value import encode
from turnkit.tape import Marked, MarkTaken, Tapes
from turnkit.tape import records as r
from turnkit.tape.entry import Draft, draft
from turnkit.tape.keeper import Keeper
from turnkit.tape.store import Append
from turnkit.turn.admission import announce_first_turn

T = TypeVar("T")

PAGE = 500
"""Closed tasks that are read at a time."""

_TASK = "a2a/task/"
_LAST_MICROS = 10**16 - 1
_TASK_ID = re.compile("[0-9a-f]{32}")


def digest(*values: object) -> str:
    return hashlib.blake2b(encode(values), digest_size=16).hexdigest()


def artifact_mark(turn_id: str) -> str:
    return f"{_TASK}{turn_id}/artifact/{new_id()}"


def record_of(marked: Marked, kind: type[T]) -> T:
    record = marked.entry.record()
    assert isinstance(record, kind)
    return record


async def artifacts_of(tapes: Tapes, turn_id: str) -> list[r.TaskArtifact]:
    found = await tapes.marks(f"{_TASK}{turn_id}/artifact/")
    return [record_of(marked, r.TaskArtifact) for marked in found]


async def append(tapes: Tapes, tape: str, *drafts: Draft, durable: bool = True) -> int:
    """Add entries without the lease, all or none. Gives the tape's head."""
    head, _ = await tapes.store.append(Append(tape, drafts, durable=durable))
    Keeper.of(tapes.store).notice(tape, head)
    return head


@dataclass(frozen=True, slots=True)
class Task:
    opened: r.TaskOpened
    home: str
    micros: int

    @property
    def id(self) -> str:
        return self.opened.id

    @classmethod
    def of(cls, marked: Marked) -> "Task":
        return cls(record_of(marked, r.TaskOpened), marked.tape, marked.entry.micros)


@dataclass(slots=True)
class Contents:
    messages: list[r.TaskMessage] = field(default_factory=list)
    artifacts: list[r.TaskArtifact] = field(default_factory=list)

    @classmethod
    def of(cls, found: Sequence[Marked]) -> "Contents":
        contents = cls()
        for marked in sorted(found, key=lambda marked: marked.entry.id):
            contents.take(marked.entry.record())
        return contents

    def take(self, record: r.Record | None) -> None:
        if isinstance(record, r.TaskMessage):
            self.messages.append(record)
        elif isinstance(record, r.TaskArtifact):
            self.artifacts.append(record)


class Register:
    def __init__(self, tapes: Tapes, agent: str) -> None:
        self.tapes = tapes
        self.scope = digest(agent)[:8]
        """Starts each of the agent's task ids, as several agents may share a store."""
        self._open = f"a2a/open/{self.scope}/"
        self._joining: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def task_id(self, caller: str, context_id: str, message: r.TaskMessage) -> str:
        return self.scope + digest(caller, context_id, message)[len(self.scope) :]

    async def find(self, id: str, caller: str | None = None) -> Task | None:
        """With `caller`, another's task is as absent as one that never was."""
        marked = await self.tapes.marked(_TASK + id) if self._could_have(id) else None
        task = Task.of(marked) if marked else None
        return task if task and caller in (None, task.opened.caller) else None

    async def find_whole(self, id: str, caller: str) -> tuple[Task | None, Contents | None]:
        """In one read: the task, and its contents if it is closed, so that they are final."""
        found = await self.tapes.marks(_TASK + id) if self._could_have(id) else []
        if not found or found[0].mark != _TASK + id:
            return None, None
        if (task := Task.of(found[0])).opened.caller != caller:
            return None, None
        closed = any(marked.mark == f"{_TASK}{id}/closed" for marked in found)
        return task, Contents.of(found[1:]) if closed else None

    def _could_have(self, id: str) -> bool:
        return bool(_TASK_ID.fullmatch(id)) and id.startswith(self.scope)

    async def open(
        self, opened: r.TaskOpened, message: r.TaskMessage, line: str, *, first: bool, durable: bool
    ) -> tuple[Task, bool]:
        """Put a task at the end of its line. Also says whether it is new."""
        if first:
            return await self._join(opened, message, line, first, durable)
        # One at a time, or each of many would lose the race for a number many times.
        async with self._joining.setdefault(line, asyncio.Lock()):
            return await self._join(opened, message, line, first, durable)

    async def _join(
        self, opened: r.TaskOpened, message: r.TaskMessage, line: str, first: bool, durable: bool
    ) -> tuple[Task, bool]:
        mark, line = _TASK + opened.id, f"a2a/line/{line}/"
        while True:
            number, home = 0, opened.tape
            for last in [] if first else await self.tapes.marks(line, reverse=True, limit=1):
                number, home = int(last.mark.removeprefix(line)) + 1, last.tape
                opened = replace(opened, after=record_of(last, r.TaskOpened).id)
            entry = draft(opened, marks=(mark, f"{line}{number:012}", self._open_mark(opened)))
            prompt = draft(message, marks=[f"{mark}/message/"])
            try:
                head = await append(self.tapes, home, entry, prompt, durable=durable)
            except MarkTaken:
                if earlier := await self.find(opened.id):
                    return earlier, False
                first = False
            else:
                if head == 2:  # These two entries are all that the tape has.
                    announce_first_turn(self.tapes, home, head, opened.id)
                return Task(opened, home, entry.micros), True

    async def add_reply(self, task: Task, reply: r.TaskMessage) -> None:
        await append(self.tapes, task.home, draft(reply, marks=[_reply_mark(task, reply)]))

    async def earlier_reply(self, task: Task, reply: r.TaskMessage) -> r.TaskMessage | None:
        marked = await self.tapes.marked(_reply_mark(task, reply))
        return record_of(marked, r.TaskMessage) if marked else None

    async def close(self, task: Task, closed: r.TaskClosed, *, durable: bool) -> None:
        """The first closing stands."""
        opened = task.opened
        marks = [f"{_TASK}{task.id}/closed"]
        for context_id in ("", opened.context_id):
            marks.append(self._list(opened.caller, context_id) + position(closed.micros, task.id))
        entry = draft(closed, marks=marks, clears=[self._open_mark(opened)])
        with suppress(MarkTaken):
            await append(self.tapes, task.home, entry, durable=durable)

    async def closing(self, task: Task) -> r.TaskClosed | None:
        marked = await self.tapes.marked(f"{_TASK}{task.id}/closed")
        return record_of(marked, r.TaskClosed) if marked else None

    async def contents(self, task: Task, *, messages: bool = True) -> Contents:
        if not messages:
            return Contents(artifacts=await artifacts_of(self.tapes, task.id))
        return Contents.of(await self.tapes.marks(f"{_TASK}{task.id}/"))

    async def open_tasks(self, caller: str | None = None) -> Sequence[Task]:
        prefix = self._open if caller is None else f"{self._open}{digest(caller)}/"
        return [Task.of(marked) for marked in await self.tapes.marks(prefix)]

    async def closed_tasks(
        self, caller: str, context_id: str, before: str | None, expected: int
    ) -> AsyncIterator[r.TaskClosed]:
        """Newest first, from a `position`. The first read is of as many as are `expected`."""
        prefix, limit = self._list(caller, context_id), min(expected, PAGE)
        after = prefix + before if before else None
        while page := await self.tapes.marks(prefix, after=after, limit=limit, reverse=True):
            for marked in page:
                yield record_of(marked, r.TaskClosed)
            if len(page) < limit:
                return
            after, limit = page[-1].mark, PAGE

    async def count_closed(self, caller: str, context_id: str, since: int, limit: int) -> int:
        prefix = self._list(caller, context_id)
        low = prefix + position(min(max(since, 0), _LAST_MICROS), "")
        return await self.tapes.store.count_marks(low, f"{prefix}~", limit)

    def _open_mark(self, opened: r.TaskOpened) -> str:
        return f"{self._open}{digest(opened.caller)}/{opened.id}"

    def _list(self, caller: str, context_id: str) -> str:
        return f"a2a/closed/{digest(self.scope, caller, context_id)}/"


def position(micros: int, id: str) -> str:
    """Sorts tasks by the time of their status."""
    return f"{micros:016}-{id}"


def _reply_mark(task: Task, reply: r.TaskMessage) -> str:
    return f"{_TASK}{task.id}/message/{digest(reply.message_id, reply.parts)}"
