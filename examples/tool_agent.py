"""A support agent with two tools. Large refunds ask at the terminal.

OPENAI_API_KEY=... python examples/tool_agent.py "Refund order A1 in full."
"""

import asyncio
import sys
from dataclasses import dataclass, field

import turnkit as tk


@dataclass
class Shop:
    orders: dict[str, int]
    refunds: dict[str, int] = field(default_factory=dict)


def order_total(ctx: tk.Context[Shop], order: str) -> int:
    """What was paid for an order, in cents."""
    if order not in ctx.deps.orders:
        raise tk.ToolError("There is no such order.")
    return ctx.deps.orders[order]


@tk.tool(approval=lambda cents, **_: cents > 5000, idempotent=True)
def refund(ctx: tk.Context[Shop], order: str, cents: int) -> str:
    """Pay back part or all of an order."""
    ctx.deps.refunds.setdefault(ctx.idempotency_key, cents)  # A repeat has the same key.
    return f"Refunded {cents} cents of {order}."


async def approve(request: tk.ApprovalRequest) -> tk.Decision:
    reply = await asyncio.to_thread(input, f"Run {request.tool_name}({request.input})? [y/N] ")
    return tk.Allow() if reply.strip().lower() == "y" else tk.Deny("A person declined.")


async def main(prompt: str) -> None:
    shop = Shop({"A1": 12_000, "B2": 900})
    async with tk.build("openai:gpt-5", tools=[order_total, refund]) as kit:
        result = await kit.agent.run(prompt, deps=shop, interactions=approve)
    print(result.text)
    print(f"Paid out: {sum(shop.refunds.values())} cents")


if __name__ == "__main__":
    asyncio.run(main(" ".join(sys.argv[1:]) or "Refund order A1 in full."))
