"""The tools that one turn of the embedded loop offers: the caller's, MCP servers' and its own."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from turnkit.core.calls import Call
from turnkit.core.errors import InvalidOutput
from turnkit.core.messages import ToolSpec
from turnkit.tape import records as r
from turnkit.tape.view import MAX_SHOWN_RESULT, View
from turnkit.turn.context import Context
from turnkit.turn.desk import NO_ANSWER
from turnkit.turn.output import Expected
from turnkit.turn.tools import BookkeepingTool, Tool, ToolError
from turnkit.turn.turn import Turn

if TYPE_CHECKING:
    from turnkit.turn.mcp_client import McpTools

_RESULTS_PAGE = 20
"""Results that are read at a time, in looking for one call's."""


class Toolbox:
    """`specs` stays the same object while the tools do, so a wire encodes it once."""

    def __init__(self, turn: Turn, specs: tuple[ToolSpec, ...], mcp: "McpTools | None") -> None:
        self.tools, self.specs = turn.setup.tools, specs
        self._turn, self._mcp = turn, mcp
        self._remote: tuple[Tool, ...] = ()
        self._given = turn.setup.tools
        if turn.desk.answers_questions:
            self._add(_own(ask_user))
        if turn.expected:
            self._add(_FinalOutput(turn.expected))

    async def current(self, view: View) -> "Toolbox":
        if view.has_cut_results and "read_result" not in self.tools:
            self._add(_own(read_result))
        turn = self._turn
        remote = await self._mcp.tools() if self._mcp else ()
        if turn.setup.hooked:
            remote += tuple(await turn.hook(turn.setup.hooks.current_tools(turn.context())))
        if remote != self._remote:
            self._remote = remote
            self._list()
        return self

    def _add(self, tool: Tool) -> None:
        self._given = {**self._given, tool.spec.name: self._given.get(tool.spec.name, tool)}
        self._list()

    def _list(self) -> None:
        self.tools = {tool.spec.name: tool for tool in self._remote} | self._given
        self.specs = tuple(tool.spec for tool in self.tools.values() if tool.listed)


@cache
def _own(function: Any) -> Tool:
    return BookkeepingTool(function, idempotent=True)


async def ask_user(ctx: Context[Any], question: str, options: Sequence[str] = ()) -> str:
    """Ask the user a question, when you cannot go on without the answer."""
    answer = await ctx.ask(question, options)
    return NO_ANSWER.reason if answer is None else answer


async def read_result(
    ctx: Context[Any], call_id: str, offset: Annotated[int, Meta(ge=0), "In characters."] = 0
) -> str:
    """Read more of a tool result that was shown cut."""
    tapes, before, kinds = ctx.turn.tapes, None, [r.KINDS[r.Finished]]
    while page := await tapes.read(
        ctx.tape, kinds=kinds, before=before, newest_first=True, limit=_RESULTS_PAGE
    ):
        for entry in page:
            if entry.payload["call_id"] == call_id:
                output: str = entry.payload.get("output", "")
                end = offset + MAX_SHOWN_RESULT * 3 // 4
                return output[offset:end] + (f"\n[More at offset={end}.]" if output[end:] else "")
        before = page[-1].id
    raise ToolError("No call has that id.")


class _FinalOutput(Tool):
    def __init__(self, expected: Expected) -> None:
        description = "Give your final answer. This ends the turn."
        super().__init__(ToolSpec("final_output", description, expected.shape.schema))
        self._expected = expected

    def describe(self, call_id: str, input: dict[str, Any], cwd: str) -> Call:
        return Call(call_id, self.spec.name, input=input, standing="bookkeeping")

    async def run(self, input: dict[str, Any], context: Context[Any]) -> str:
        try:
            mistake = self._expected.offer(context.turn.clean(input))
        except InvalidOutput as error:
            context.turn.stop(error)
            raise
        if mistake:
            raise ToolError(mistake)
        return "The answer is recorded."
