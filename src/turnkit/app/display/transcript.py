"""The sink that tells a person what a turn does."""

from typing import TextIO

import turnkit as tk
from turnkit.app.display import lines
from turnkit.app.display.screen import Screen
from turnkit.app.display.text import dim, is_terminal, one_line, verb, yellow

_PLANNERS = ("todowrite", "update_plan")
"""Tools whose plan is shown in their place."""


def open_screen(stream: TextIO) -> Screen:
    if not is_terminal(stream):
        return Screen(stream)
    from turnkit.app.display.terminal import Terminal

    return Terminal(stream)


class Transcript:
    """`attended` says that a prompt shows each request, so that an edit is not shown twice."""

    def __init__(self, screen: Screen, cwd: str, *, attended: bool = False) -> None:
        self._screen, self._cwd, self._attended = screen, cwd, attended
        self._depths: dict[str | None, int] = {None: 0}
        """For each running delegate, how far its events are indented."""
        self._shown_diffs: dict[str, str | None] = {}

    async def __call__(self, event: tk.Event) -> None:
        async with self._screen.lock:
            await self._show(event)

    async def _show(self, event: tk.Event) -> None:
        screen = self._screen
        match event:
            case tk.TextDelta(parent=None):
                screen.activity = "Writing"
                await screen.text(event.text)
            case tk.ReasoningDelta() | tk.TurnStarted():
                screen.activity = "Thinking"
            case tk.ToolCall():
                await self._call(event)
                screen.activity = "Working" if screen.running else "Thinking"
            case tk.PlanUpdated():
                await self._print(event.parent, *lines.plan_lines(event, screen.width))
            case tk.ApprovalRequested(request) if self._attended:
                self._shown_diffs[request.call.id] = request.call.diff
            case tk.RequestDecided(_, decision, by) if by not in ("handler", "default"):
                await self._print(event.parent, dim(f"{verb(decision)} by {one_line(by)}"))
            case tk.Retrying():
                if event.discard and event.parent is None:
                    await screen.discard()
                wait = f" in {event.delay:.0f} s" if event.delay and event.delay >= 1 else ""
                await self._print(event.parent, yellow(f"Retrying{wait}: {one_line(event.reason)}"))
            case tk.Notice():
                await self._print(event.parent, dim(one_line(event.text)))
            case tk.TurnEnded(result):
                if result.status == "completed":
                    await screen.answer(result.text)
                await screen.end_message()
                await screen.rest()

    async def _call(self, call: tk.ToolCall) -> None:
        screen, depth = self._screen, self._depths.get(call.parent, 1)
        width = screen.width - 2 * depth
        line = lines.call_line(call, self._cwd, width)
        if call.id not in screen.running and call.parent is None:
            await screen.end_message()
        if call.status == "running":
            if call.kind == "delegate":  # Its own calls are listed under it.
                self._depths[call.id] = depth + 1
                await self._print(call.parent, line)
            else:
                screen.running[call.id] = "  " * depth + line
            return
        screen.running.pop(call.id, None)
        if self._depths.pop(call.id, None) and call.status == "completed":
            return
        if call.status == "completed" and call.name.lower() in _PLANNERS:
            return
        details: list[str] = []
        shown = self._shown_diffs.pop(call.id, None)
        if call.status == "completed" and call.diff and call.diff != shown:
            details = lines.diff_lines(call.diff, lines.MAX_DIFF_LINES)
        elif call.status in ("failed", "denied") and call.output:
            details = [dim(one_line(call.output.rstrip().rpartition("\n")[2], max(width - 2, 20)))]
        await self._print(call.parent, line, *(f"  {detail}" for detail in details))

    async def _print(self, parent: str | None, *texts: str) -> None:
        indent = "  " * self._depths.get(parent, 1)
        await self._screen.print(*(indent + text for text in texts))
