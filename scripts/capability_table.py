"""Prints docs/capabilities.md, which a test holds to this output."""

import turnkit as tk
from turnkit.kit.agent import CAPABILITIES

agents = {name: tk.Runtime.capabilities(name) for name in tk.Runtime.providers()}
agents["embedded"] = CAPABILITIES

print("# Capabilities\n")
print("This page is `python scripts/capability_table.py`, made from `runtime.capabilities(name)`.")
print("The tests in `tests/contract` run on all four agents. A starred cell has a note below.\n")
print(f"| | {' | '.join(agents)} |\n|{' --- |' * (len(agents) + 1)}")
for row in zip(*(capabilities.rows() for capabilities in agents.values()), strict=True):
    cells = [("yes" if works else "no") + ("\\*" if limit else "") for _, works, limit in row]
    print(f"| {row[0][0].replace('_', ' ')} | {' | '.join(cells)} |")
for name, capabilities in agents.items():
    print(f"\n## {name}\n")
    for capability, _, limit in capabilities.rows():
        if limit:
            print(f"- **{capability.replace('_', ' ')}:** {limit}")
