"""Breaks a deployment on purpose, and checks that every turn ends and no effect is doubled.

    python -m tests.chaos [--turns 500]   # The faults, with a schedule that ticks each minute
    python -m tests.chaos --costs 150     # What dispatch adds, and what that many turns cost

Two `turnkit serve` and three `turnkit worker` processes share a real PostgreSQL and a real
Temporal. Turns arrive over A2A in waves, and each wave meets its faults while it runs.
"""

import argparse
import asyncio
import json
import os
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import turnkit as tk
from tests.deployment import Deployment, until
from tests.environment import bare_environment
from tests.postgres import PostgresServer
from tests.temporal import TemporalServer
from turnkit.fleet.schedules import Schedule
from turnkit.tape import records as r
from turnkit.testing import ScriptedModel, Use

STEPS = 3
MAX_TAKEOVER = 15
MAX_DISPATCH = 0.15
FAULTS = [["kill"], ["pause"], ["postgres"], ["temporal"], ["kill"], ["drain"], ["kill", "pause"]]
LONE_FAULTS = [["pause"], ["kill"], ["pause"]]
"""For one turn each: with no other traffic, Temporal may hand it back to the silent worker."""
OUTAGE = 12
"""Seconds for which a server is down: longer than a lease and than a heartbeat's timeout."""
CRON = Schedule("minutely", "* * * * *", "tick", overlap="allow")


def reply(request):
    """Three effects. The second waits while the gate is shut, and some thirds need approval."""
    if request.prompt == "nothing" or request.step >= STEPS:
        return "Done."
    reviewed = request.step == 2 and request.prompt.endswith("0")
    return Use("effect", step=request.step, gated=request.step == 1, reviewed=reviewed)


class Chaos:
    def __init__(self, deployment, outage):
        self.site, self.tapes, self.outage = deployment, deployment.tapes, outage
        self.tasks, self.problems, self.counts = [], [], Counter()
        self.takeovers = {"kill": [], "pause": []}

    def check(self, holds, problem):
        if not holds:
            self.problems.append(problem)

    async def run(self, waves):
        """Each wave is a number of turns, and their faults."""
        approving = asyncio.create_task(self.approve())
        try:
            for turns, faults in waves:
                await self.wave(range(len(self.tasks), len(self.tasks) + turns), faults)
                print(f"{len(self.tasks)} turns have ended, after: {', '.join(faults)}", flush=True)
        finally:
            approving.cancel()
        await self.audit()

    async def approve(self):
        while True:
            for request in await self.tapes.pending():
                await self.tapes.decide(request.id, tk.Allow(), by="chaos")
                self.counts["approvals"] += 1
            await asyncio.sleep(0.5)

    async def wave(self, numbers, faults):
        async def under_way():
            return sum(map(len, (await self.site.holdings()).values())) >= len(numbers) * 2 / 3

        self.site.gate.touch()
        sending = asyncio.gather(*(self.site.send(f"job {n}", server=n) for n in numbers))
        await until(under_way)
        ends = []
        for fault in faults:
            if fault in ("kill", "pause", "drain"):
                worker, held = await self.freeze_the_busiest()
                ends.append(getattr(self, fault)(worker, held, time.time()))
            else:
                ends.append(self.restart(fault))
        self.site.gate.unlink()
        await asyncio.gather(*ends)
        for number, id in enumerate(ids := await sending, 1):
            await until(lambda id=id: self.tapes.marked(r.ENDED + id))
            state = await self.site.state(id, server=number)
            self.check(state == "TASK_STATE_COMPLETED", f"task {id} is {state}")
        self.tasks += ids

    async def freeze_the_busiest(self):
        async def running():
            holdings = await self.site.holdings()
            return {worker: held for worker, held in holdings.items() if not worker.frozen}

        while True:
            holdings = await until(running)
            (worker := max(holdings, key=lambda each: len(holdings[each]))).freeze()
            if held := (await self.site.holdings()).get(worker):
                return worker, held
            worker.thaw()

    async def kill(self, worker, held, when):
        await worker.stop(signal.SIGKILL)
        await asyncio.gather(self.site.start_worker(), self.taken_over("kill", held, when))

    async def drain(self, worker, held, when):
        worker.thaw()
        self.check(await worker.stop(signal.SIGTERM) == 0, "a worker failed as it drained")
        await self.site.start_worker()

    async def pause(self, worker, held, when):
        await self.taken_over("pause", held, when)
        for id in held.values():
            await until(lambda id=id: self.tapes.marked(r.ENDED + id))
        before, woken = [await self.history(tape) for tape in held], time.time()
        worker.thaw()
        self.check(await worker.stop(signal.SIGTERM) == 0, "the woken worker failed")
        after = [await self.history(tape) for tape in held]
        self.check(after == before, "the woken worker appended")
        recorded = {e.payload["key"] for each in before for e in each if recorded_by(e, when)}
        for effect in self.site.effects():
            if effect.pid == worker.pid and effect.time > woken and effect.turn in held.values():
                self.counts["recorded calls that a woken worker finished"] += 1
                self.check(effect.key in recorded, f"the woken worker began a call: {effect}")
        await self.site.start_worker()

    async def restart(self, name):
        server = getattr(self.site, name)
        await asyncio.to_thread(server.stop)
        await asyncio.sleep(self.outage)
        await asyncio.to_thread(server.start)

    async def taken_over(self, fault, held, when):
        async def resumed(tape):
            entries = await self.tapes.read(tape, kinds=["turn_started", "turn_ended"])
            return [e for e in entries if e.date.timestamp() > when and "result" not in e.payload]

        for tape in held:
            [first, *_] = await until(lambda tape=tape: resumed(tape))
            self.takeovers[fault].append(first.date.timestamp() - when)

    async def history(self, tape):
        """A server closes the task on the same tape, whenever it gets to it."""
        return [e for e in await self.tapes.read(tape) if not e.kind.startswith("task_")]

    async def audit(self):
        effects = self.site.effects()
        done = Counter((effect.turn, effect.step) for effect in effects)
        self.check(max(done.values()) == 1, f"doubled: {[e for e, n in done.items() if n > 1]}")
        for id in self.tasks:
            entries = await self.history((await self.tapes.marked(r.TURN + id)).tape)
            records = [entry.record() for entry in entries]
            steps = {c.call.id: c.call.input["step"] for c in records if isinstance(c, r.Called)}
            self.check(sorted(steps.values()) == [*range(STEPS)], f"{id} made the calls {steps}")
            for result in (each for each in records if isinstance(each, r.Finished)):
                happened = done[id, steps[result.call_id]]
                self.check(happened or result.lost, f"{id} has a result without its effect")
                self.counts["effects"] += happened
                self.counts["calls cut off, with an unknown outcome"] += result.lost
        self.counts["turns"] = len(self.tasks)

    async def audit_ticks(self, began):
        ticks = [CRON.next_tick(began)]
        while (tick := CRON.next_tick(ticks[-1])) < datetime.now(UTC):
            ticks.append(tick)
        for id in map(CRON.turn_id, ticks):
            await until(lambda id=id: self.tapes.marked(r.ENDED + id))
            prompts = [e for e in await self.history(id) if e.payload.get("role") == "user"]
            steps = Counter(effect.step for effect in self.site.effects() if effect.turn == id)
            self.check(len(prompts) == 1 and set(steps.values()) == {1}, f"{id}: {steps}")
        turns = await self.tapes.marks(f"{r.TURN}{CRON.tape}:")
        stamps = [datetime.fromisoformat(each.tape.split(":")[2]) for each in turns]
        between = [stamp for stamp in stamps if ticks[0] <= stamp <= ticks[-1]]
        self.check(between == ticks, f"the ticks were {between}")
        self.counts["cron ticks"] = len(ticks)


def recorded_by(entry, when):
    return entry.kind == "call" and entry.date.timestamp() <= when


async def break_things(site, turns):
    began, chaos = datetime.now(UTC), Chaos(site, OUTAGE)
    sizes = [len(range(n, turns - len(LONE_FAULTS), len(FAULTS))) for n in range(len(FAULTS))]
    await chaos.run([*zip(sizes, FAULTS, strict=True), *((1, each) for each in LONE_FAULTS)])
    await asyncio.sleep((began + timedelta(minutes=3) - datetime.now(UTC)).total_seconds())
    await chaos.audit_ticks(began)
    print(json.dumps(chaos.counts, indent=2))
    for fault, times in chaos.takeovers.items():
        middle, worst = statistics.median(times), max(times)
        print(
            f"{fault}: {len(times)} turns moved, in a median {middle:.1f} s, at most {worst:.1f} s"
        )
        chaos.check(worst < MAX_TAKEOVER, f"a takeover took {worst:.1f} s")
    return chaos.problems


async def measure_costs(site, turns):
    async def timed(agent):
        began = time.perf_counter()
        await (await agent.start("nothing")).result()
        return time.perf_counter() - began

    async with site.agent() as here, site.agent() as there:
        here.dispatcher = None
        pairs = [(await timed(here), await timed(there)) for _ in range(110)][10:]
        added = statistics.quantiles([far - near for near, far in pairs], n=20)
        print(
            f"Dispatch adds a median {added[9] * 1e3:.0f} ms, and {added[18] * 1e3:.0f} ms at p95"
        )
        print(f"A turn in this process: {statistics.median(p[0] for p in pairs) * 1e3:.0f} ms")

        async def steady(what):
            before = site.usage()
            await asyncio.sleep(10)
            for name, (cpu, rss) in site.usage().items():
                print(f"{what}: {name} {(cpu - before[name][0]) * 10:.1f}% of a core, {rss} MB")

        async def all_at_the_gate():
            return sum(effect.step == 1 for effect in site.effects()) >= turns

        await steady("idle")
        site.gate.touch()
        before = site.usage()
        handles = [await there.start("job") for _ in range(turns)]
        await until(all_at_the_gate)
        await steady(f"{turns} running")
        site.gate.unlink()
        for handle in handles:
            await handle.result()
        for name, (cpu, _) in site.usage().items():
            print(
                f"In all, {name} used {(cpu - before[name][0]) / turns * 1e3:.0f} ms of CPU a turn"
            )
    return [] if added[9] < MAX_DISPATCH else ["dispatch is too slow"]


async def main(options, folder):
    with PostgresServer() as postgres, TemporalServer() as temporal, ScriptedModel() as model:
        model.play(otherwise=reply)
        site = Deployment(folder, model, postgres, temporal)
        if options.costs:
            async with site.running(concurrency=options.costs):
                return await measure_costs(site, options.costs)
        async with site.running(schedule=CRON):
            return await break_things(site, options.turns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=500)
    parser.add_argument("--costs", type=int, metavar="TURNS")
    with bare_environment(), tempfile.TemporaryDirectory(prefix="turnkit-chaos-") as folder:
        print(f"The load of this machine's {os.cpu_count()} cores is {os.getloadavg()[0]:.1f}")
        problems = asyncio.run(main(parser.parse_args(), Path(folder)))
    sys.exit("\n".join(problems) or 0)
