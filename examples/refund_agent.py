"""A refund agent for several tenants, over A2A. Run any number of replicas on one database.

export OPENAI_API_KEY=... DATABASE_URL=postgresql://... PAYMENTS_URL=https://...
export ACME_TOKEN=... GLOBEX_TOKEN=... APPROVER_TOKEN=...
uvicorn refund_agent:app --timeout-graceful-shutdown 5

Behind a load balancer, also set A2A_PUBLIC_INVOKE_URL.
"""

import os
from contextlib import asynccontextmanager
from typing import Annotated

import aiohttp
from msgspec import Meta
from starlette.applications import Starlette

import turnkit as tk
from turnkit import a2a

PAYMENTS_URL = os.environ["PAYMENTS_URL"]
MAX_UNAPPROVED_CENTS = 5000
"""For one call. It is the payment service that keeps an order's refunds within what was paid."""


@tk.tool(approval=lambda cents, **_: cents > MAX_UNAPPROVED_CENTS, idempotent=True, timeout=30)
async def refund(ctx: tk.Context[None], order: str, cents: Annotated[int, Meta(gt=0)]) -> str:
    """Pay back part or all of an order."""
    # The tenant comes from the caller's token, so no prompt can name another.
    payment = {"tenant": ctx.caller, "order": order, "cents": cents}
    # A replica may die between paying and recording it. The one that takes over sends the same
    # key, and the payment service answers with the first receipt.
    headers = {"Idempotency-Key": ctx.idempotency_key}
    async with aiohttp.request("POST", PAYMENTS_URL, json=payment, headers=headers) as reply:
        if not reply.ok:
            raise tk.ToolError(f"The payment service answered {reply.status}.")
        return await reply.text()


kit = tk.build(
    "openai:gpt-5",
    name="refunds",  # Replicas with one name share their tasks.
    instructions="Refund what the caller asks for, in one call for each order. Quote the receipt.",
    tools=[refund],
    store=os.environ["DATABASE_URL"],
)
callers = {
    os.environ["ACME_TOKEN"]: a2a.Caller("acme"),
    os.environ["GLOBEX_TOKEN"]: a2a.Caller("globex"),
    os.environ["APPROVER_TOKEN"]: a2a.Caller("ops", approver=True),
}


@asynccontextmanager
async def lifespan(app: Starlette):
    async with kit:
        yield


app = Starlette(lifespan=lifespan)
a2a.mount(app, kit.agent, auth=callers, card={"description": "Refunds orders."})
