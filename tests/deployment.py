"""Two servers and three workers, each a process of the real command, on one config."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from collections import defaultdict, namedtuple
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

import aiohttp

import turnkit as tk
from tests.environment import ROOT
from turnkit.fleet.temporal import Temporal
from turnkit.tape import records as r

PATIENCE = 120
AGENT = "clerk"
TOKEN = "a-token-for-the-tests"

Effect = namedtuple("Effect", "turn step key pid time")


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not (found := await condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return found


class Process:
    def __init__(self, words, folder, env):
        self.log, self.frozen = folder / f"{words[0]}-{uuid4().hex[:6]}.log", False
        with open(self.log, "wb") as log:
            command = [sys.executable, "-m", "turnkit", *map(str, words)]
            self.child = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=env)
        self.pid = self.child.pid

    async def says(self, pattern):
        async def found():
            assert self.child.poll() is None, self.log.read_text()
            return re.search(pattern, self.log.read_text())

        return (await until(found))[0]

    def freeze(self):
        self.frozen = True
        self.child.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def thaw(self):
        self.frozen = False
        self.child.send_signal(signal.SIGCONT)

    async def stop(self, number):
        self.child.send_signal(number)
        return await asyncio.to_thread(self.child.wait, PATIENCE)


class Deployment:
    def __init__(self, folder, model, postgres, temporal):
        self.folder, self.model, self.postgres, self.temporal = folder, model, postgres, temporal
        self.gate = folder / "gate"
        """While this file exists, a gated call does not return."""
        self.store = postgres.url(postgres.new_database())
        self.tapes = tk.Tapes(self.store)
        self.workers, self.servers, self._urls = [], [], []

    @asynccontextmanager
    async def running(self, schedule=None, concurrency=100):
        self._concurrency = concurrency
        self._configure(schedule)
        try:
            async with self.tapes, aiohttp.ClientSession() as self._http:
                starts = [self._start_server] * 2 + [self.start_worker] * 3
                await asyncio.gather(*(start() for start in starts))
                yield self
        finally:
            for process in self.workers + self.servers:
                await process.stop(signal.SIGKILL)

    def _configure(self, schedule):
        plugin = self.folder / "effects-1.dist-info"
        plugin.mkdir()
        (plugin / "METADATA").write_text("Name: effects\nVersion: 1\n")
        (plugin / "entry_points.txt").write_text("[turnkit.plugins]\neffects=tests.effects:Effects")
        config = f"""
            tape.store = "{self.store}"
            temporal.address = "{self.temporal.address}"
            server.token.env = "TOKEN"
            plugins = [{{ name = "effects", options.folder = "{self.folder}" }}]
            [agents.{AGENT}]
            model = "scripted"
            base_url = "{self.model.base_url}"
            plugins = ["effects"]
        """
        if schedule:
            keys = {key: getattr(schedule, key) for key in schedule.__struct_fields__}
            config += f'[[cron]]\nagent = "{AGENT}"\n'
            config += "".join(f'{key} = "{value}"\n' for key, value in keys.items())
        (self.folder / "config.toml").write_text(config)

    def command(self, *words):
        own = {"TOKEN": TOKEN, "TURNKIT_CONFIG": str(self.folder / "config.toml")}
        path = os.pathsep.join(map(str, (self.folder, ROOT)))
        return Process(words, self.folder, {**os.environ, **own, "PYTHONPATH": path})

    async def start_worker(self):
        self.workers.append(worker := self.command("worker", "--concurrency", self._concurrency))
        await worker.says("Serving")

    async def _start_server(self):
        self.servers.append(server := self.command("serve", "--port", 0))
        self._urls.append(await server.says(rf"http://127.0.0.1:\d+/agents/{AGENT}"))

    @asynccontextmanager
    async def agent(self):
        """The workers' agent, as a program of the user's has it."""
        options = {"base_url": self.model.base_url, "store": self.store, "cwd": self.folder}
        async with tk.build("scripted", name=AGENT, **options) as kit:
            Temporal(self.temporal.address).adopt(kit.agent)
            yield kit.agent

    async def send(self, prompt, server):
        message = {"messageId": prompt, "role": "ROLE_USER", "parts": [{"text": prompt}]}
        body = {"message": message, "configuration": {"returnImmediately": True}}
        return (await self._call("SendMessage", body, server))["task"]["id"]

    async def state(self, id, server):
        return (await self._call("GetTask", {"id": id}, server))["status"]["state"]

    async def _call(self, method, params, server):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {"Authorization": f"Bearer {TOKEN}", "A2A-Version": "1.0"}
        url = self._urls[server % len(self._urls)]
        async with self._http.post(url, json=body, headers=headers) as response:
            reply = await response.json()
        assert "result" in reply, reply
        return reply["result"]

    async def holdings(self):
        """For each worker that is in a gated call: the tapes that it holds, and their turns."""
        turns = {m.tape: m.entry.turn_id for m in await self.tapes.marks(r.UNFINISHED)}
        held = defaultdict(dict)
        for tape in await self.tapes.store.lookup(list(turns)):
            for worker in self.workers:
                if f"/{worker.pid}/" in (tape.holder or "") and worker.child.poll() is None:
                    held[worker][tape.name] = turns[tape.name]
        gated = {(effect.pid, effect.turn) for effect in self.effects() if effect.step == 1}
        return {w: each for w, each in held.items() if gated & {(w.pid, t) for t in each.values()}}

    def effects(self):
        path = self.folder / "effects"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [Effect(*json.loads(line)) for line in lines]

    def usage(self):
        """The seconds of CPU so far, and the megabytes now, of each kind of process."""
        postgres = self.postgres._process.pid
        backends = Path(f"/proc/{postgres}/task/{postgres}/children").read_text().split()
        kinds = {
            "three workers": [worker.pid for worker in self.workers],
            "two servers": [server.pid for server in self.servers],
            "Temporal": [self.temporal._process.pid],
            "PostgreSQL": [postgres, *backends],
        }
        return {name: _usage(pids) for name, pids in kinds.items()}


def _usage(pids):
    ticks = kilobytes = 0
    for pid in pids:
        ticks += sum(
            map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15])
        )
        kilobytes += int(
            re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1]
        )
    return ticks / os.sysconf("SC_CLK_TCK"), kilobytes // 1024
