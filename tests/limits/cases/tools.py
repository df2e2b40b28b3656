"""The workspace's tools and instructions."""

from tests.limits.case import KIB, MIB, Case, agent_of, numbered, written
from turnkit.core.calls import unified_diff
from turnkit.plugins import Workspace, files
from turnkit.tape.records import KINDS, Finished
from turnkit.testing import Shell
from turnkit.turn.guidance import guidance


async def command_output(size):
    async with agent_of(Shell(f"yes | head -c {size}"), hooks=[Workspace()]) as (agent, _):
        tape = (await agent.run("Go.")).tape
        [entry] = await agent.tapes.read(tape, kinds=[KINDS[Finished]])
        return "cut" if "left out" in entry.payload["output"] else "whole"


def opened(path):
    return str(files.perform("read", [str(path), 1, 10]))


def searched(glob, text=""):
    written("a", text)
    return str(files.perform("search", ["x", ".", glob, ".", "^$", 0]))


def edited(size, line="line\n"):
    path = written("a", line * ((min(size, 33 * MIB) - 3) // len(line)) + "end")
    return str(files.perform("edit", [str(path), "end", "End"]))


def imports(count):
    for number in range(count):
        written(f"{number}.md", f"@{number + 1}.md")
    return f"{len(list(guidance('.', ['0.md']))) == count=}"


def diffed(old, new):
    return f"{len(unified_diff('a', ''.join(old), ''.join(new)))} characters"


CASES = {
    "tools: file": Case(lambda n: opened(written("a", "x" * 9000, n)), 32 * MIB, "xxx", "is over"),
    "tools: image": Case(
        lambda n: opened(written("a", "GIF89a", n)), 3_750_000, "image/gif", "is over"
    ),
    "tools: edit": Case(edited, 32 * MIB, "Edited", "is over", margin=9, memory=200),
    "tools: edit among CRLFs": Case(
        lambda n: edited(n, "\r\n"), 32 * MIB, "Edited", "is over", True, margin=9, memory=200
    ),
    "tools: glob": Case(lambda n: searched("{" + "a," * (n - 1) + "a}"), 1000, r"\[\]", "1,000"),
    "tools: glob of braces": Case(lambda n: searched("{a,b}" * n), 9, r"\[\]", "1,000 choices"),
    "tools: matches": Case(lambda n: searched(None, "x\n" * n)[-9:], 200, "False", "True"),
    "tools: line": Case(lambda n: opened(written("a", "x" * n))[-20:], 2000, "x'}", "line cut"),
    "tools: diff": Case(
        lambda n: diffed(numbered(n, "{}\nold\n"), numbered(n, "{}\nnew\n")), 10_000, "characters"
    ),
    "tools: output": Case(command_output, 256 * KIB, "whole", "cut"),
    "tools: huge output": Case(command_output, 1024 * MIB, "cut", heavy=True),
    "tools: instructions": Case(
        lambda n: next(guidance(".", [written("a.md", "@a " * (n // 3)).name]))[-50:],
        256 * KIB,
        "@a$",
        "Cut here",
        margin=3,
    ),
    "tools: imports": Case(imports, 200, "True", "False"),
}
