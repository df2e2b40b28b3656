"""Sort support tickets with the chat client alone: no agent and no tools.

AI_MODEL=openai:gpt-5 python examples/classify.py "I was charged twice!" "How do I export?"
"""

import asyncio
import sys
from dataclasses import dataclass

import turnkit as tk

TEAMS = {
    "billing": "Charges, invoices and refunds",
    "bug": "Something does not work",
    "question": "How to do something",
}


@dataclass
class Summary:
    title: str
    keywords: list[str]


async def triage(client: tk.ChatClient, ticket: str) -> str:
    team, urgent, summary = await asyncio.gather(
        client.classify(ticket, TEAMS),
        client.if_("Does this need an answer within the hour?", ticket),
        client.chat(ticket, system="Summarize this support ticket.", output=Summary),
    )
    return f"{'URGENT ' if urgent else ''}{team}: {summary.title} ({', '.join(summary.keywords)})"


async def main(tickets: list[str]) -> None:
    async with tk.ChatClient() as client:
        for ticket in tickets:
            print(await triage(client, ticket))


if __name__ == "__main__":
    try:
        asyncio.run(main(sys.argv[1:] or ["I was charged twice, and my rent is due today."]))
    except tk.TurnkitError as error:
        sys.exit(str(error))
