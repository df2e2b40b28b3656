"""A to-do list for the embedded loop, reported as the CLIs' own are."""

from dataclasses import dataclass
from typing import Any, Literal

from turnkit.core.events import PlanStep, PlanUpdated
from turnkit.turn.context import Context
from turnkit.turn.hooks import Hooks
from turnkit.turn.tools import BookkeepingTool, Tool


class Planner(Hooks):
    def tools(self) -> list[Tool]:
        return [BookkeepingTool(update_plan, idempotent=True)]


@dataclass
class Item:
    step: str
    status: Literal["pending", "in_progress", "completed"]


async def update_plan(ctx: Context[Any], plan: list[Item]) -> str:
    """Show the user your whole to-do list, for work of several steps. Keep it current."""
    await ctx.turn.note(PlanUpdated(tuple(PlanStep(item.step, item.status) for item in plan)))
    return "The plan is updated."
