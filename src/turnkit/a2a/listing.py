"""A caller's tasks, the one last updated first."""

import asyncio
import heapq
import re

from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import InvalidParamsError

from turnkit.a2a.register import Register, position
from turnkit.a2a.status import FINAL, status_of
from turnkit.tape.records import TaskClosed

PAGE_SIZE, MAX_PAGE_SIZE = 50, 100
"""As the specification has them."""
MAX_COUNTED = 10_000
"""Where the count of a list's closed tasks stops."""

_POSITION = re.compile(r"[0-9]{16}-[0-9a-f]{32}")


async def page(
    register: Register, caller: str, query: pb.ListTasksRequest
) -> tuple[dict[str, TaskClosed | None], pb.ListTasksResponse]:
    """The ids of a page's tasks, each with its closing if known, and the response they go in."""
    size, token = query.page_size if query.HasField("page_size") else PAGE_SIZE, query.page_token
    if not 1 <= size <= MAX_PAGE_SIZE:
        raise InvalidParamsError(f"pageSize must be from 1 to {MAX_PAGE_SIZE}.")
    if token and not _POSITION.fullmatch(token):
        raise InvalidParamsError("pageToken is not one that this server gave.")
    if query.status not in pb.TaskState.values():
        raise InvalidParamsError("status is not a state of a task.")
    state = pb.TaskState.Name(query.status).removeprefix("TASK_STATE_") if query.status else None
    since = query.status_timestamp_after.ToMicroseconds()

    # Read first, so that a task that closes meanwhile is seen twice and not missed.
    tasks = await register.open_tasks(caller)
    tasks = [task for task in tasks if query.context_id in ("", task.opened.context_id)]
    statuses = await asyncio.gather(*(status_of(register, task) for task in tasks))
    unclosed = {
        task.id: position(status.micros, task.id)
        for task, status in zip(tasks, statuses, strict=True)
        if state in (None, status.state) and status.micros >= since
    }

    async def closed(before: str | None, limit: int) -> dict[str, TaskClosed]:
        found: dict[str, TaskClosed] = {}
        if state is None or state in FINAL:
            async for each in register.closed_tasks(caller, query.context_id, before, limit):
                if each.micros < since:
                    break
                if state in (None, each.state) and each.id not in unclosed:
                    found[position(each.micros, each.id)] = each
                    if len(found) == limit:
                        break
        return found

    async def count_closed() -> int:
        """The index alone will do, unless it could hold a task that is counted as open."""
        if state is None:
            count = await register.count_closed(caller, query.context_id, since, MAX_COUNTED)
            if not unclosed or unclosed.keys() <= {t.id for t in await register.open_tasks(caller)}:
                return count
        return len(await closed(None, MAX_COUNTED))

    closings = await closed(token, size + 1)
    rest = [each for each in unclosed.values() if not token or each < token]
    found = heapq.nlargest(size + 1, [*rest, *closings])
    token = found[size - 1] if len(found) > size else ""
    total = len(unclosed) + await count_closed()
    response = pb.ListTasksResponse(next_page_token=token, page_size=size, total_size=total)
    return {each.partition("-")[2]: closings.get(each) for each in found[:size]}, response
