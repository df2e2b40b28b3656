"""Keeps `turnkit serve` busy, and checks that it neither grows nor leaves anything behind.

    python -m tests.soak [--minutes 30]

The three real CLIs and the embedded agent take turns over A2A and from schedules: answers,
commands, approvals, cancellations, dropped streams and model faults. The work comes in rounds,
and the server is measured between two rounds, when it holds only warm CLIs and perhaps a tick.
"""

import argparse
import asyncio
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import aiohttp

from tests.contract.rig import CLIS, PROVIDERS, processes_with
from tests.environment import bare_environment
from turnkit.testing import Fail, Hang, Raw, Say, ScriptedModel, Shell

ROUND = 30
"""Seconds from the start of one round to the start of the next."""
TURNS = {"embedded": 220, "claude": 2, "codex": 3, "opencode": 1}
"""Each agent's turns in a round."""
PATIENCE = 150
MAX_GROWTH = 0.1
"""MiB a minute, over the second half of the run. Caches fill in the first."""

ENDINGS = {
    "answer": "COMPLETED",
    "allow": "COMPLETED",
    "cancel-model": "CANCELED",
    "command": "COMPLETED",
    "refused": "FAILED",
    "cancel-command": "CANCELED",
    "deny": "COMPLETED",
    "flaky": "COMPLETED",
    "cancel-approval": "CANCELED",
    "dropped-stream": "COMPLETED",
    "torn": "COMPLETED",
}
ENDS = {*ENDINGS.values(), "REJECTED"}
AGENT = """
[agents.{0}]
{1}
policy = {{ mode = "full", ask = ["shell(touch *)"] }}

[[cron]]
name = "{0}"
expression = "{2} * * * *"
agent = "{0}"
prompt = "command tick"
"""


class Sample(NamedTuple):
    minute: float
    mebibytes: float
    descriptors: int
    threads: int
    others: int
    """Processes other than the server that have its HOME, whoever their parent is now."""
    zombies: int


class Soak:
    def __init__(self, model, folder):
        self.home, self.repo = folder / "home", folder / "repo"
        self.log, self.began = folder / "serve.log", time.monotonic()
        self.asked, self.contexts, self.wrong = set(), {}, Counter()
        self.cases = {agent: itertools.cycle(ENDINGS) for agent in PROVIDERS}
        model.play(otherwise=self.reply)
        subprocess.run(["git", "init", "-q", self.repo], check=True)
        env, config = dict(os.environ, BUN_JSC_useDFGJIT="0"), ""
        for agent in PROVIDERS:
            env |= model.env(agent, self.home)
            kind = f'provider = "{agent}"' if agent in CLIS else 'model = "openai:gpt-5"'
            minutes = f"{CLIS.index(agent)}-59/3" if agent in CLIS else "*"
            config += AGENT.format(agent, kind, minutes)
        (self.home / ".turnkit").mkdir()
        (self.home / ".turnkit/config.toml").write_text(config)
        command = [sys.executable, "-m", "turnkit", "serve", "--port", "0"]
        with self.log.open("w") as log:
            self.server = subprocess.Popen(
                command, cwd=self.repo, env=env, stdout=subprocess.PIPE, stderr=log, text=True
            )
        line = self.server.stdout.readline()
        assert line.startswith("Console"), self.log.read_text()
        self.url, _, self.token = line.split()[1].partition("/#token=")

    def reply(self, request):
        case, key = request.prompt.split()[-2:]
        first = key not in self.asked
        self.asked.add(key)
        match case, request.step:
            case "command" | "dropped-stream", 0:
                return Shell("seq 2000")
            case "allow" | "deny" | "cancel-approval", 0:
                return Shell("touch approved")
            case "cancel-command", 0:
                return Shell(f"echo >{key}; sleep 900 & sleep 900")
            case "cancel-model", _:
                return ["Let me think", Hang()]
            case "refused", _:
                return Fail(400, "Refused.")
            case "flaky", _ if first:
                return Fail(529, "Overloaded.", retry_after=0)
            case "torn", _ if first:
                return Raw(b"<html>Bad gateway", 502)
        return Say(f"Done with {key}. " * 20, chunk=40)

    async def call(self, path, body=None):
        async with self.http.request("GET" if body is None else "POST", path, json=body) as reply:
            reply.raise_for_status()
            return await reply.json(content_type=None)

    async def turn(self, agent, case):
        """Take one turn to its end, and return the task's last state."""
        at, key = f"/agents/{agent}", uuid.uuid4().hex
        message = {"messageId": key, "role": "ROLE_USER", "parts": [{"text": f"{case} {key}"}]}
        if case == "command" and agent in self.contexts:
            message["contextId"] = self.contexts.pop(agent)
        if case == "dropped-stream":
            async with self.http.post(f"{at}/message:stream", json={"message": message}) as reply:
                task = json.loads((await reply.content.readline()).partition(b":")[2])["task"]
                reply.close()
        else:
            body = {"message": message, "configuration": {"returnImmediately": case != "answer"}}
            task = (await self.call(f"{at}/message:send", body))["task"]
        if case == "answer":
            self.contexts[agent] = task["contextId"]

        acted, path = False, f"{at}/tasks/{task['id']}"
        while (state := task["status"]["state"].removeprefix("TASK_STATE_")) not in ENDS:
            await asyncio.sleep(0.1)
            if not acted and state == "AUTH_REQUIRED" and case in ("allow", "deny"):
                listed = (await self.call(f"{at}/approvals"))["approvals"]
                [id] = [each["id"] for each in listed if each["task_id"] == task["id"]]
                acted = await self.call(f"{at}/approvals/{id}", {"allow": case == "allow"})
            elif not acted and (
                (case == "cancel-model" and key in self.asked)
                or (case == "cancel-command" and (self.repo / key).exists())
                or (case == "cancel-approval" and state == "AUTH_REQUIRED")
            ):
                acted = await self.call(f"{path}:cancel", {})
            task = await self.call(path)
        (self.repo / key).unlink(missing_ok=True)
        return state

    async def checked(self, agent, case, delay):
        await asyncio.sleep(delay)
        try:
            state = await asyncio.wait_for(self.turn(agent, case), PATIENCE)
        except (TimeoutError, aiohttp.ClientError) as error:
            state = type(error).__name__
        if state != ENDINGS[case]:
            self.wrong[f"{agent}: {case} ended as {state}"] += 1

    async def round(self):
        async with aiohttp.ClientSession(
            self.url, headers={"Authorization": f"Bearer {self.token}", "A2A-Version": "1.0"}
        ) as self.http:
            await asyncio.gather(
                *(
                    self.checked(agent, next(self.cases[agent]), 0.7 * ROUND * number / count)
                    for agent, count in TURNS.items()
                    for number in range(count)
                )
            )

    def sample(self):
        process = Path("/proc", str(self.server.pid))
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        states = subprocess.run(["ps", "-o", "state=", "--ppid", process.name], capture_output=True)
        return Sample(
            round((time.monotonic() - self.began) / 60, 1),
            round(int(status["VmRSS"].split()[0]) / 1024, 1),
            len(os.listdir(process / "fd")),
            int(status["Threads"]),
            len(self.processes()) - 1,
            states.stdout.count(b"Z"),
        )

    def processes(self):
        return processes_with(f"HOME={self.home}")

    def stop(self):
        self.server.send_signal(signal.SIGTERM)
        with self.server:
            self.server.wait(PATIENCE)


def faults(soak, samples):
    """What went wrong. Warm CLIs come and go, so a count must not leave its earlier range."""
    yield from (f"{what}, {count} times" for what, count in soak.wrong.items())
    late = samples[len(samples) // 2 :]
    slope = statistics.linear_regression(*zip(*(each[:2] for each in late), strict=True)).slope
    print(f"Memory over the second half: {slope:+.3f} MiB a minute")
    if slope > MAX_GROWTH:
        yield "memory grows"
    quarter = max(len(samples) // 4, 1)
    for name in ("descriptors", "threads", "others", "zombies"):
        counts = [getattr(each, name) for each in samples]
        if min(counts[-quarter:]) > max(counts[quarter : 2 * quarter]):
            yield f"{name} grow"
    yield from (f"left running: {command}" for command in soak.processes().values())
    if soak.server.returncode:
        yield f"the server exited with status {soak.server.returncode}"

    lines = [json.loads(line) for line in soak.log.read_text().splitlines()]
    yield from {f"logged: {line['message']}" for line in lines if line["level"] == "error"}
    ended = [line for line in lines if line["message"] == "turn ended"]
    for agent in PROVIDERS:
        own = [line for line in ended if line["agent"] == agent]
        ticks = [line["status"] for line in own if line["caller"].startswith("cron:")]
        print(agent, dict(Counter(line["status"] for line in own)), f"with {len(ticks)} ticks")
        if set(ticks) != {"completed"}:
            yield f"{agent}: its ticks ended as {set(ticks)}"


def main(minutes):
    with bare_environment(), tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        soak, samples = Soak(model, Path(folder)), []
        print(*Sample._fields, sep="\t")
        try:
            while (began := time.monotonic()) < soak.began + 60 * minutes:
                asyncio.run(soak.round())
                model.requests.clear()
                time.sleep(max(began + ROUND - time.monotonic(), 1))
                samples.append(soak.sample())
                print(*samples[-1], *soak.wrong, sep="\t", flush=True)
        finally:
            soak.stop()
        return "\n".join(faults(soak, samples)) or None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=30, help="at least 4")
    sys.exit(main(parser.parse_args().minutes))
