"""Bounds what a server on the memory store holds, as that store keeps every named tape."""

from collections import OrderedDict

from turnkit.a2a.register import Task

MAX_TASKS_IN_MEMORY = 10_000
"""Closed tasks that the memory store keeps. Past this, the context idle for longest is dropped."""


class Retention:
    """Chooses the tasks to drop from memory: whole contexts, of which no task is open."""

    def __init__(self) -> None:
        self._contexts: OrderedDict[str, dict[str, bool]] = OrderedDict()
        """By home, whether each task is closed."""
        self._closed = 0

    def use(self, task: Task) -> None:
        self._contexts.setdefault(task.home, {}).setdefault(task.id, False)
        self._contexts.move_to_end(task.home)

    def close(self, task: Task) -> list[str]:
        self.use(task)
        tasks = self._contexts[task.home]
        self._closed += not tasks[task.id]
        tasks[task.id] = True
        dropped: list[str] = []
        for _ in range(len(self._contexts) - 1):
            if self._closed <= MAX_TASKS_IN_MEMORY:
                break
            home, tasks = self._contexts.popitem(last=False)
            if all(tasks.values()):
                self._closed -= len(tasks)
                dropped += tasks
            else:
                self._contexts[home] = tasks
        return dropped
