"""The commands of a deployment, under faults. `make chaos` is the same at full size."""

import json

from tests.chaos import Chaos, reply
from tests.deployment import AGENT, PATIENCE, Deployment
from tests.postgres import PostgresServer
from tests.temporal import TemporalServer


async def test_turns_end_once_whatever_breaks(tmp_path, model):
    model.play(otherwise=reply)
    with PostgresServer() as postgres, TemporalServer() as temporal:  # Its own, to restart.
        async with Deployment(tmp_path, model, postgres, temporal).running() as site:
            chaos = Chaos(site, outage=0)
            await chaos.run([(12, ["kill", "pause"]), (12, ["postgres", "temporal"])])
            assert (chaos.problems, chaos.counts["turns"]) == ([], 24)
            assert chaos.counts["calls cut off, with an unknown outcome"] >= 2

            (tmp_path / "jobs.jsonl").write_text(json.dumps({"prompt": "batch"}))
            before = len(site.effects())
            batch = site.command("batch", "-a", AGENT, "jobs.jsonl")
            assert batch.child.wait(PATIENCE) == 0, batch.log.read_text()
            pids = {effect.pid for effect in site.effects()[before:]}
            assert len(pids & {worker.pid for worker in site.workers}) == 1
