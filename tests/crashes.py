"""Kills a host again and again, and checks that no effect is doubled and no entry is lost.

    python -m tests.crashes [--agent NAME] [--store sqlite|postgresql] [--moments N] [--seed N]

Each trial is one turn with parallel calls, an approval that waits, an idempotent tool and a shell
command. The model repeats any call whose result it has not seen. Every host is a fork of this
process, which itself never starts a thread.
"""

import argparse
import asyncio
import contextlib
import dataclasses
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import aiohttp  # noqa: F401  # Loaded once here, so that the moments fall inside the turn.
import msgspec

import turnkit as tk
from tests.contract.rig import FULL, PROVIDERS, RemoteModel, Rig
from tests.environment import bare_environment
from turnkit.testing import ScriptedModel, Shell, Use

STAGES = [
    {1: Use("pay", job=1)},
    {2: Use("pay", job=2), 3: Use("look", job=3), 4: Use("pay", job=4)},
    {5: Use("refund", job=5), 6: Use("pay", job=6)},
    {7: Shell("echo 7 >> effects; echo done-$((7))-ok")},
]
IDEMPOTENT = 3
MAX_RESUMES = 20


def reply(request):
    for stage in STAGES:
        text = request.text
        todo = [n for n in stage if f"done-{n}-ok" not in text and f"refused-{n}" not in text]
        if todo:
            return [stage[n] for n in todo]
    return "Finished."


def log(path, line):
    with open(path, "a") as file:
        file.write(f"{line}\n")


async def host(rig, id, boundary=None):
    """Take the turn to its end, as a program would that is simply run again."""

    async def effect(job: int) -> str:
        await asyncio.sleep(0.001)
        log(rig.repo / "effects", job)
        await asyncio.sleep(0.001)
        return f"done-{job}-ok"

    async def sink(event):
        if isinstance(event, tk.ToolCall) and event.status == "running":
            log(rig.repo / "acknowledged", event.id)
        elif isinstance(event, tk.ApprovalRequested):
            log(rig.repo / "acknowledged", event.request.id)

    tools = [
        tk.tool(effect, name="pay"),
        tk.tool(effect, name="look", idempotent=True),
        tk.tool(effect, name="refund", approval=True),
    ]
    agent = rig.agent(tools=tools, policy=FULL)
    if boundary is not None:
        die_at(agent.tapes.store, boundary)
    for _ in range(MAX_RESUMES):
        result = await agent.run("Work.", id=id, tape=id, sink=sink, interactions=tk.Defer())
        if result.status == "completed":
            log(rig.repo / "acknowledged", '"completed"')
            return agent
        for request in result.pending:
            job = request.input.get("job", 7)
            decision = tk.Deny(f"refused-{job}") if "unknown" in request.reason else tk.Allow()
            await agent.tapes.decide(request.id, decision, by=f"operator-{request.id}")
            log(rig.repo / "acknowledged", f"operator-{request.id}")
    raise AssertionError("the turn never finished")


def die_at(store, boundary):
    """SIGKILL once exactly this many entries are stored, even in the middle of a batch."""
    append, left = store.append, boundary

    async def counted(batch):
        nonlocal left
        last = len(batch.drafts) >= left
        if last:
            batch = msgspec.structs.replace(batch, drafts=batch.drafts[:left], release=False)
        left -= len(batch.drafts)
        appended = await append(batch)
        if last:
            os.kill(os.getpid(), signal.SIGKILL)
        return appended

    store.append = counted


async def verify(rig, id):
    agent = await host(rig, id)
    stored = b"".join([line async for line in agent.tapes.export(id)]).decode()
    lost = [mark for mark in rig.lines("acknowledged") if mark not in stored]
    assert not lost, f"acknowledged and lost: {lost}"
    effects = Counter(map(int, rig.lines("effects")))
    for job in (job for stage in STAGES for job in stage):
        assert effects[job] <= 1 or job == IDEMPOTENT, f"job {job} ran {effects[job]} times"
        assert effects[job] or f"refused-{job}" in stored, f"job {job} was dropped"
    assert await agent.tapes.pending(id) == []


def fork(work):
    if pid := os.fork():
        return pid
    try:
        asyncio.run(work())
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@dataclasses.dataclass
class Trials:
    agent: str
    store: str
    url: str
    folder: Path
    count: int = 0

    def run(self, *, boundary=None, moments=()):
        """The number of kills that landed, and the seconds that the last host took."""
        self.count += 1
        id, repo = f"trial-{self.count}", self.folder / f"repo-{self.count}"
        repo.mkdir()

        def in_rig(job, **options):
            async def work():
                async with Rig(self.agent, RemoteModel(self.url), repo, self.store) as rig:
                    await job(rig, id, **options)

            return fork(work)

        endings = [status(in_rig(host, boundary=boundary))] if boundary else []
        for moment in moments:
            pid = in_rig(host)
            time.sleep(moment)
            os.kill(pid, signal.SIGKILL)
            endings.append(status(pid))
        began = time.monotonic()
        if 1 in endings or status(in_rig(verify)):
            sys.exit(f"{id} failed: boundary {boundary}, moments {moments}")
        return endings.count(-signal.SIGKILL), time.monotonic() - began


@contextlib.contextmanager
def scripted_model():
    reader, writer = os.pipe()

    async def serve():
        with ScriptedModel(otherwise=reply) as model:
            os.write(writer, model.url.encode())
            await asyncio.Event().wait()

    pid = fork(serve)
    try:
        yield os.read(reader, 100).decode()
    finally:
        os.kill(pid, signal.SIGKILL)
        status(pid)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", choices=PROVIDERS, default="embedded")
    parser.add_argument("--store", default="sqlite", help="sqlite, postgresql or a URL")
    parser.add_argument("--moments", type=int, default=1000)
    parser.add_argument("--stride", type=int, default=1, help="try every nth entry boundary")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="turnkit-crashes-")))
        stack.enter_context(bare_environment())
        store = options.store
        if store == "sqlite":
            store = f"sqlite:///{folder}/tapes.db"
        elif store == "postgresql":
            from tests.postgres import PostgresServer

            server = stack.enter_context(PostgresServer())
            store = server.url(server.new_database())
        trials = Trials(options.agent, store, stack.enter_context(scripted_model()), folder)
        duration = min(trials.run()[1] for _ in range(2))
        boundaries = 0
        # A turn's first two entries, its start and its prompt, are always one write.
        while trials.run(boundary=2 + boundaries * options.stride)[0]:
            boundaries += 1
        seeded, kills = random.Random(options.seed), 0
        while kills < options.moments:  # Some turns are killed again while they recover.
            moments = [seeded.uniform(0, duration) for _ in range(seeded.choice((1, 1, 2)))]
            kills += trials.run(moments=moments)[0]
    print(f"{options.agent}: {boundaries} entry boundaries and {kills} random kills survived")


if __name__ == "__main__":
    main()
