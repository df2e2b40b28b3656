"""Each case is a job of some size, and what it must say at that size and at ten times that.

The sizes are the docs' figures and not the source's constants, so that the two must agree.
"""

import gzip
import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import wcmatch.glob  # noqa: F401  # Imported before the fork, as are the next, and so not measured.

import turnkit as tk
import turnkit.policy.shell
import turnkit.testing.server
from tests.chat.frames import delta, piece, read, sse
from turnkit import a2a
from turnkit.app.config import Secret, load
from turnkit.app.console.markdown import tree
from turnkit.core.calls import unified_diff
from turnkit.core.messages import Message
from turnkit.fleet.batch import jobs
from turnkit.plugins import Workspace, files
from turnkit.plugins.readable import readable
from turnkit.plugins.skills import Skills, read_skill
from turnkit.plugins.web import WebFetch
from turnkit.process import spawn
from turnkit.runtime.drivers.opencode import settings
from turnkit.tape.records import KINDS, Finished
from turnkit.tape.view import transcript
from turnkit.testing import Fail, Raw, ScriptedModel, Shell, Use
from turnkit.turn.guidance import guidance
from turnkit.turn.tools import toolset

KIB, MIB = 1024, 1024**2
JOB = json.dumps({"prompt": "x" * 4000}) + "\n"


class Case(NamedTuple):
    job: Callable[[int], Any]
    size: int
    under: str
    over: str | None = None
    """None where there is no limit, and only the cost is of interest."""
    heavy: bool = False


def judged(call, **rules):
    verdict = tk.Policy(**rules).judge(call, os.getcwd())
    return f"{verdict.action}: {verdict.reason}"


def shell(command, **rules):
    return judged(tk.Call("1", "Bash", "shell", command=command), **rules)


def reading(*paths, **rules):
    return judged(tk.Call("1", "Read", "read", paths=paths), **rules)


def among_files(count, command):
    for number in range(min(count, 60_000)):  # More would only test the file system.
        os.mknod(str(number))
    return shell(command)


def written(name, text, size=0):
    """A file that holds `text`, and then zeros up to `size`."""
    (path := Path(name).absolute()).write_bytes(text.encode("latin-1"))
    os.truncate(path, max(size, len(text)))
    return path


def config(text):
    return f"{len(load(written('config.toml', text)).agents)} agents"


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def replied(*frames, wire="completions"):
    try:
        message = read(sse(*frames, "[DONE]"), wire=wire).message
    except Exception as fault:
        return getattr(fault, "text", repr(fault))
    return f"{len(message.calls)} calls"


@asynccontextmanager
async def agent_of(*steps, **options):
    options = {"policy": tk.Policy("full"), "store": "sqlite:///tapes.db", **options}
    async with (
        ScriptedModel(*steps, otherwise="Done.") as model,
        tk.build("m", base_url=model.base_url, **options) as kit,
    ):
        yield kit.agent, model


async def echo(a: Any = None) -> str:
    """Take anything."""
    return "Taken."


async def prompt(size):
    async with agent_of() as (agent, _):
        return (await agent.run("x" * size)).text


async def turn_id(size):
    async with agent_of() as (agent, _):
        return (await agent.run("Go.", id="x" * size)).text


async def arguments(depth):
    """Whatever becomes of the call, its tape must serve the next turn and be exported."""
    call = Raw(sse(piece(0, "c", "echo", nested(depth)), delta("tool_calls")))
    async with agent_of(call, tools=[echo]) as (agent, model):
        tape = (await agent.run("Go.")).tape
        copy = await agent.tapes.import_([line async for line in agent.tapes.export(tape)])
        await agent.run("Go on.", tape=copy)
        return model.requests[-1].results[0]


async def calls(count):
    async with agent_of([Use("echo", a=a) for a in range(count)], tools=[echo]) as (agent, _):
        return (await agent.run("Go.")).text


async def result(size):
    async def large() -> str:
        """Say much."""
        return "x" * size

    async with agent_of(Use("large"), tools=[large]) as (agent, model):
        await agent.run("Go.")
        return f"{model.requests[-1].results[0].count('x') == size=}"


async def command_output(size):
    async with agent_of(Shell(f"yes | head -c {size}"), hooks=[Workspace()]) as (agent, _):
        tape = (await agent.run("Go.")).tape
        [entry] = await agent.tapes.read(tape, kinds=[KINDS[Finished]])
        return "cut" if "left out" in entry.payload["output"] else "whole"


async def line_of_output(size):
    argv = ["sh", "-c", f"head -c {size} /dev/zero; echo"]
    child = await spawn(argv, cwd=".", env=os.environ)
    try:
        return f"{len((await child.read_lines())[0])} bytes"
    finally:
        await child.kill()


async def reply(size):
    """Served by a child, so that only the client's memory counts."""
    server = f"""import socket
s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1], flush=True)
c = s.accept()[0]; c.recv(9999); c.sendall(b"HTTP/1.1 200 OK\\r\\n\\r\\n")
for _ in range({size} >> 16): c.sendall({sse(delta(content="x" * 65_000))})
c.sendall({sse(delta("stop"), "[DONE]")}); c.recv(1)"""
    child = await spawn([sys.executable, written("server.py", server).name], cwd=".", env={})
    try:
        url = f"http://127.0.0.1:{int((await child.read_lines())[0])}"
        async with tk.ChatClient("m", base_url=url) as client:
            return f"{len(await client.chat('Go.'))} characters"
    finally:
        await child.kill()


async def search(words):
    async with tk.Tapes("sqlite:///tapes.db") as tapes:
        return f"{len(await tapes.search(' '.join(f'w{n}' for n in range(words))))} found"


def imported(lines):
    async def job(size):
        entry = '{"id":1,"kind":"note","payload":%s,"date":"2027-01-01T00:00:00Z"}'
        async with tk.Tapes("sqlite:///tapes.db") as tapes:
            name = await tapes.import_((entry % each).encode() for each in lines(size))
            return f"{len([each.payload for each in await tapes.read(name)])} entries"

    return job


def posted(fields):
    async def job(size):
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Go."}]}
        async with agent_of() as (agent, _):
            app = a2a.app(agent, auth="none", public_invoke_url="http://127.0.0.1/invoke")
            async with (
                app.router.lifespan_context(app),
                httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client,
            ):
                body = {"message": message | fields(size)}
                url, headers = "http://127.0.0.1/invoke/message:send", {"A2A-Version": "1.0"}
                response = await client.post(url, json=body, headers=headers)
                return f"{response.status_code} {response.text}"

    return job


def data(value):
    return {"parts": [{"data": value}]}


def opened(path):
    return str(files.perform("read", [str(path), 1, 10]))


def edited(size):
    path = written("a", "line\n" * (size // 5 - 1) + "end")
    return str(files.perform("edit", [str(path), "end", "End"]))


def imports(count):
    for number in range(count):
        written(f"{number}.md", f"@{number + 1}.md")
    return f"{len(list(guidance('.', ['0.md']))) == count=}"


def git_with(name, text, size=0):
    subprocess.run(["git", "init", "-q"], check=True)
    written(f".git/{name}", text, size)
    return shell("git status")


def skill(front):
    return read_skill(written("SKILL.md", f"---\ndescription: Read.\n{front}\n---")).description


async def skills(count):
    for number in range(count):
        Path(f"skills/{number}").mkdir(parents=True)
        written(f"skills/{number}/SKILL.md", "---\ndescription: A skill.\n---")
    async with agent_of(hooks=[Skills("skills")]) as (agent, model):
        await agent.run("Go.")
        return f"{model.requests[0].text.count('A skill.') == count=}"


def repositories(count):
    """Each is a submodule of the one before."""
    for depth in range(count):
        git = Path("m/" * depth, ".git")
        for name in ("objects", "refs"):
            (git / name).mkdir(parents=True)
        written(git / "HEAD", "ref: refs/heads/main")
        written(git / "index", "\0\0\xe0\0" + "\1" * 34 + "m\0")
    return shell("git status")


async def mcp_tools(count):
    server = f"""import json, sys
tools = [{{"name": f"t{{n}}", "inputSchema": {{"type": "object"}}}} for n in range({count})]
opened = {{"protocolVersion": "2025-06-18", "capabilities": {{"tools": {{}}}}}}
opened["serverInfo"] = {{"name": "many", "version": "1"}}
results = {{"initialize": opened, "tools/list": {{"tools": tools}}}}
for asked in map(json.loads, sys.stdin):
    result, unknown = results.get(asked["method"]), {{"code": -32601, "message": "Unknown."}}
    reply = {{"result": result}} if result else {{"error": unknown}}
    if "id" in asked:
        print(json.dumps({{"jsonrpc": "2.0", "id": asked["id"], **reply}}), flush=True)"""
    many = {"command": sys.executable, "args": [str(written("server.py", server))]}
    async with agent_of(mcp_servers={"many": many}) as (agent, _):
        return (await agent.run("Go.")).text


async def call_id(size):
    call = Raw(sse(piece(0, "c" * size, "echo", "{}"), delta("tool_calls")))
    async with agent_of(call, tools=[tk.tool(echo, approval=True)]) as (agent, _):
        waiting = await agent.run("Go.", interactions=tk.Defer())
        await agent.tapes.decide(waiting.pending[0].id, tk.Allow(), by="me")
        return (await agent.resume(waiting.tape)).text


def batch(count):
    path = written("jobs", "".join(numbered(count, '{{"prompt":"{}"}}\n')))
    return f"{len(jobs.checked(jobs.read_jobs(path), '.', str))} jobs"


async def complaint(size):
    async with agent_of(Fail(400, "x" * size)) as (agent, _):
        try:
            return (await agent.run("Go.")).text
        except tk.ModelError as error:
            return f"{str(error).count('x') == size=}"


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


async def unread_input(size):
    child = await spawn(["sleep", "60"], cwd=".", env=os.environ)
    try:
        for _ in range(size // MIB):
            child.write(bytes(MIB))
        return "Written."
    finally:
        await child.kill()


def diffed(old, new):
    return f"{len(unified_diff('a', ''.join(old), ''.join(new)))} characters"


def numbered(count, form):
    return [form.format(number) for number in range(count)]


CASES = {
    "policy: line": Case(lambda n: shell("echo " + "x" * (n - 5)), 100_000, "allow", "too long"),
    "policy: words": Case(lambda n: shell("echo" + " x" * (n - 2)), 5000, "allow", "5000 words"),
    "policy: pipes": Case(lambda n: shell("ls" + "|wc" * n), 2000, "allow", "2000 pipes", True),
    "policy: nesting": Case(lambda n: shell("( " * n + "ls" + " )" * n), 14, "allow", "nests"),
    "policy: braces": Case(lambda n: shell("echo " + "{1..1}" * n), 16, "allow", "braces"),
    "policy: range": Case(lambda n: shell(f"echo {{1..{n}}}"), 4999, "allow", "braces"),
    "policy: loop": Case(
        lambda n: shell(f"for f in {{1..{n}}}; do cat $f; done"), 200, "allow", "^ask"
    ),
    "policy: paths": Case(lambda n: reading(*numbered(n, "{}")), 5000, "allow", "5000 paths"),
    "policy: path": Case(lambda n: reading("a" * (n - 99)), 4096, "allow", "^ask"),
    "policy: levels": Case(lambda n: reading("a/" * (n - 9) + ".."), 64, "allow", "64 levels"),
    "policy: long paths": Case(
        lambda n: reading(*numbered(n, "a/" * 2000 + "{}")), 5000, "allow", "5000 paths", True
    ),
    "policy: deep words": Case(lambda n: shell(f"cat {{1..{n}}}" + "/a" * 2000), 500, "allow"),
    "policy: wildcards": Case(
        lambda n: reading("a/b/" * (n // 4), deny=["read(**/a/**/b/**/c)"]), 4000, "allow"
    ),
    "policy: stars": Case(
        lambda n: reading("ab" * (n // 2), deny=["read(*a*b*c*)"]), 4000, "allow|ask"
    ),
    "policy: choices": Case(
        lambda n: reading("a", deny=[f"read({{1..{n}}})"]), 100, "allow", "100 choices"
    ),
    "policy: glob": Case(lambda n: among_files(n, "ls *x"), 50_000, "allow", "50000 files", True),
    "policy: unparsed": Case(lambda n: shell("a $(b `c ${" * (n // 11)), 100_000, "^ask", "^ask"),
    "policy: wrappers": Case(
        lambda n: shell("sudo xargs " * (n // 2) + "ls", deny=["shell(rm *)"]), 4900, "^ask", "^ask"
    ),
    "config: number": Case(
        lambda n: config(f"concurrency_limit = {'1' * n}"), 500, "0 agents", "UsageError"
    ),
    "policy: range in a rule": Case(
        lambda n: reading("a", deny=[f"read({{{'1' * n}..{'1' * n}}})"]), 500, "allow", "UsageError"
    ),
    "config: size": Case(lambda n: config("#" * n), MIB, "0 agents", "over the limit"),
    "config: agents": Case(
        lambda n: config("".join(numbered(n, '[agents.a{}]\nmodel="openai:m"\n'))), 500, "agents$"
    ),
    "config: nesting": Case(
        lambda n: config(f'[[plugins]]\nname="web"\noptions.a={"[" * n}{"]" * n}'),
        100,
        "0 agents",
        "too deeply",
    ),
    "config: name": Case(
        lambda n: config(f'[agents.{"a" * n}]\nprovider="claude"'), 48, "1 agents", "up to 48"
    ),
    "config: secret": Case(
        lambda n: Secret(file=written("a", "x" * n)).reveal(), 64 * KIB, "^x+$", "over the limit"
    ),
    "chat: reply": Case(reply, 128 * MIB, r"^\d+ characters", "ModelError.*more than", True),
    "chat: calls": Case(
        lambda n: replied(*(piece(0, f"c{i}", "f", "{}") for i in range(n))), 20_000, r"^\d+ calls"
    ),
    "chat: signed calls": Case(
        lambda n: replied(
            *(piece(i, f"c{i}", "f", "{}", extra_content={"a": 1}) for i in range(n))
        ),
        20_000,
        r"^\d+ calls",
    ),
    "chat: calls with one id": Case(
        lambda n: replied(*(piece(i, "c", "f", "{}") for i in range(n))), 20_000, r"^\d+ calls"
    ),
    "chat: pieces of a call": Case(
        lambda n: replied(piece(0, "c", "f", "["), *[piece(0, "c", "f", "1,")] * n),
        20_000,
        "1 calls",
    ),
    "turn: prompt": Case(prompt, 32 * MIB, "Done", "UsageError", True),
    "turn: id": Case(turn_id, 480, "Done", "UsageError"),
    "turn: nested arguments": Case(arguments, 90, "Taken", "nested"),
    "turn: calls in a step": Case(calls, 2000, "Done", heavy=True),
    "turn: result": Case(result, 40_000, "True", "False"),
    "turn: huge result": Case(result, 64 * MIB, "False", heavy=True),
    "turn: tool name": Case(
        lambda n: str(*toolset([tk.tool(echo, name="a" * n)])), 64, "^a+$", "UsageError"
    ),
    "tools: file": Case(lambda n: opened(written("a", "x" * 9000, n)), 32 * MIB, "xxx", "is over"),
    "tools: image": Case(
        lambda n: opened(written("a", "GIF89a", n)), 3_750_000, "image/gif", "is over"
    ),
    "tools: edit": Case(edited, 32 * MIB, "Edited", "is over", True),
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
    ),
    "tools: imports": Case(imports, 200, "True", "False"),
    "web: page": Case(
        lambda n: readable("<a b='" * (n // 6), "") + ".", 4 * MIB, r"\.", heavy=True
    ),
    "process: line": Case(line_of_output, 64 * MIB, r"^\d+ bytes", "ProtocolError"),
    "process: input": Case(unread_input, 128 * MIB, "Written", "ProtocolError"),
    "policy: git index": Case(lambda n: git_with("index", "", n), 64 * MIB, "allow", "^ask"),
    "policy: git config": Case(lambda n: git_with("config", " " * n + "?"), 100_000, "^ask"),
    "policy: git modules": Case(lambda n: git_with("index", "\0\0\xe0\0a" * n), 200_000, "allow"),
    "chat: complaint": Case(complaint, 500, "True", "False"),
    "web: body": Case(compressed_page, 4 * MIB, r"^\[http\S+]", "cut after"),
    "web: compressed body": Case(compressed_page, 10_000 * MIB, "cut after", heavy=True),
    "policy: git repositories": Case(repositories, 64, "allow", "^ask"),
    "turn: call id": Case(call_id, 10_000, "Done"),
    "mcp: tools": Case(mcp_tools, 2000, "Done", "2,?000", True),
    "skills: count": Case(skills, 500, "True", "False", True),
    "skills: size": Case(lambda n: skill("#" * (n - 99)), 256 * KIB, "^Read", "is over"),
    "skills: nesting": Case(lambda n: skill("a: " + "[" * n + "]" * n), 100_000, "Read|not YAML"),
    "skills: blank lines": Case(lambda n: skill("a: |" + "\n" * n + " b"), 250_000, "Read"),
    "opencode: config": Case(
        lambda n: str(settings.parse(settings.read(written("a", "/*" * (n // 2))))),
        MIB,
        "{}|Expecting",
        "has over",
    ),
    "batch: jobs": Case(batch, 100_000, r"^\d+ jobs", "at most 100,000", True),
    "batch: file": Case(
        lambda n: str(len(jobs.read_jobs(written("jobs", JOB * (min(n, 300 * MIB) // len(JOB)))))),
        256 * MIB,
        r"^\d+$",
        "over the limit",
        True,
    ),
    "console: markdown": Case(lambda n: str(tree("*a [" * (n // 4))), 50_000, "div", "div"),
    "tape: briefing": Case(
        lambda n: transcript([Message("user", "x" * 900)] * (n // 1000)),
        200_000,
        "^{",
        "left out",
    ),
    "tape: search": Case(search, 64, "0 found", "UsageError"),
    "tape: import": Case(imported(lambda n: ["{}"] * n), 200_000, r"\d entries", heavy=True),
    "tape: nesting": Case(imported(lambda n: [nested(n)]), 200, "2 entries", "UsageError"),
    "a2a: body": Case(
        posted(lambda n: {"parts": [{"text": "x" * (n - 99)}]}), 16 * MIB, "^200", "^413", True
    ),
    "a2a: values": Case(posted(lambda n: data([0] * (n - 9))), 50_000, "^200", "^413"),
    "a2a: nesting": Case(
        posted(lambda n: data(json.loads(nested(n)))), 28, "^200", "^400.*nested more"
    ),
    "a2a: id": Case(posted(lambda n: {"messageId": "x" * n}), 256, "^200", "^400.*256"),
}
