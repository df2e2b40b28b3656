"""A support agent served over A2A. Its tasks survive restarts, and refunds wait for an approver.

OPENAI_API_KEY=... CALLER_TOKEN=... APPROVER_TOKEN=... python examples/a2a_server.py [PORT]
"""

import os
import sys

import uvicorn

import turnkit as tk
from turnkit import a2a


@tk.tool(approval=True)
def refund(ctx: tk.Context, order: str) -> str:
    """Pay back an order."""
    return f"Refunded {order} to {ctx.caller}."


if __name__ == "__main__":
    kit = tk.build("openai:gpt-5", name="support", tools=[refund], store="sqlite:///tapes.db")
    auth = {
        os.environ["CALLER_TOKEN"]: a2a.Caller("acme"),
        os.environ["APPROVER_TOKEN"]: a2a.Caller("ops", approver=True),
    }
    app = a2a.app(kit.agent, auth=auth, card={"description": "Refunds orders."})
    port = int(sys.argv[1]) if sys.argv[1:] else 8000
    uvicorn.run(app, port=port, timeout_graceful_shutdown=5)
