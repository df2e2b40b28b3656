"""Fetches, skills and the tape tools."""

import gzip
from pathlib import Path

from tests.limits.case import KIB, MIB, Case, agent_of, numbered, written
from turnkit.plugins import TapeTools
from turnkit.plugins.readable import readable
from turnkit.plugins.skills import Skills, read_skill
from turnkit.plugins.web import WebFetch
from turnkit.testing import Use


def skill(front):
    return read_skill(written("SKILL.md", f"---\ndescription: Read.\n{front}\n---")).description


async def skills(count):
    for number in range(count):
        Path(f"skills/{number}").mkdir(parents=True)
        written(f"skills/{number}/SKILL.md", "---\ndescription: A skill.\n---")
    async with agent_of(hooks=[Skills("skills")]) as (agent, model):
        await agent.run("Go.")
        return f"{model.requests[0].text.count('A skill.') == count=}"


async def compressed_page(size):
    from aiohttp import web

    async def page(_):
        body = gzip.compress(b"x" * MIB) * (size // MIB)
        return web.Response(body=body, headers={"Content-Encoding": "gzip"}, content_type="text/x")

    await (runner := web.ServerRunner(web.Server(page))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    fetch = Use("web_fetch", url=f"http://127.0.0.1:{runner.addresses[0][1]}/")
    async with agent_of(fetch, hooks=[WebFetch(allow_private=True)]) as (agent, model):
        await agent.run("Go.")
        return model.requests[-1].results[0]


async def result_of(step, plugin):
    async with agent_of(step, hooks=[plugin]) as (agent, model):
        await agent.run("Go.")
        return model.requests[-1].text


async def skill_files(count):
    Path("skills/a").mkdir(parents=True)
    written("skills/a/SKILL.md", "---\ndescription: A skill.\n---")
    for name in numbered(count, "skills/a/{}.txt"):
        written(name, "")
    said = await result_of(Use("load_skill", name="a"), Skills("skills"))
    return f"{said.count('.txt') == count=}"


def skill_field(name):
    def job(size):
        path = written("SKILL.md", f"---\ndescription: A.\n{name}: {'x' * size}\n---")
        return f"{len(getattr(read_skill(path), name)) == size=}"

    return job


async def summary(size):
    said = await result_of(Use("handoff", summary="x" * size), TapeTools())
    return f"{'You have handed off' in said=} {'<= 40000' in said=}"


async def matches(count):
    said = await result_of(Use("search_tape", query="Go", limit=count), TapeTools())
    return f"{'Found on the tape' in said=} {'<= 25' in said=}"


async def span_content(size):
    from tests.plugins.traces import Traces

    async with agent_of(hooks=[(traces := Traces()).plugin(content=True)]) as (agent, _):
        await agent.run("z" * size)
    [turn] = traces.named("invoke_agent")
    return f"{turn.attributes['gen_ai.input.messages'].count('z') == size=}"


CASES = {
    "web: page": Case(
        lambda n: readable("<a b='" * (n // 6), "") + ".", 4 * MIB, r"\.", heavy=True
    ),
    "web: body": Case(compressed_page, 4 * MIB, r"^\[http\S+]", "cut after", margin=MIB),
    "web: compressed body": Case(compressed_page, 10_000 * MIB, "cut after", heavy=True),
    "skills: count": Case(skills, 500, "True", "False", True),
    "skills: size": Case(lambda n: skill("#" * (n - 99)), 256 * KIB, "^Read", "is over", margin=99),
    "skills: nesting": Case(lambda n: skill("a: " + "[" * n + "]" * n), 100_000, "Read|not YAML"),
    "skills: blank lines": Case(lambda n: skill("a: |" + "\n" * n + " b"), 250_000, "Read"),
    "skills: files": Case(skill_files, 200, "True", "False", True),
    "skills: name": Case(skill_field("name"), 64, "True", "False"),
    "skills: description": Case(skill_field("description"), 1024, "True", "False"),
    "tape tools: summary": Case(summary, 40_000, "True.*False", "False.*True", True),
    "tape tools: matches": Case(matches, 25, "True.*False", "False.*True", True),
    "telemetry: content": Case(span_content, 16_000, "True", "False", True),
}
