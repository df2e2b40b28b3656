"""What passes through a real Temporal, between a user's workflow and a turn."""

import resource
from contextlib import contextmanager

from temporalio import client, worker, workflow

from tests.limits.case import Case, agent_of
from tests.temporal import TemporalServer
from turnkit.fleet.temporal import Temporal, Worker, run_turn


@workflow.defn(sandboxed=False)
class Asking:
    @workflow.run
    async def run(self, agent: str, size: int) -> str:
        report = await run_turn(agent, "x" * size)
        return f"{report.status} {report.text.count('🚀')}"


@contextmanager
def server():
    """Without the cap, as Go reserves more addresses than that before it starts."""
    cap, most = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    with TemporalServer() as started:
        resource.setrlimit(resource.RLIMIT_AS, (cap, most))
        yield started


async def asked(prompt_size, answer):
    with server() as started:
        temporal = Temporal(started.address)
        async with agent_of(answer) as (agent, _):
            connection = await temporal.client()
            own = worker.Worker(connection, task_queue="own", workflows=[Asking])
            async with own, Worker(temporal, agent):
                try:
                    return await connection.execute_workflow(
                        Asking.run, args=[agent.name, prompt_size], id="a", task_queue="own"
                    )
                except client.WorkflowFailureError as error:
                    return repr(error.cause)


async def answer(size):
    """Of the characters that take the most room in JSON."""
    said = await asked(1, "🚀" * size)
    return said.replace(str(size), "whole")


async def prompt(size):
    return await asked(size, "Done.")


CASES = {
    "temporal: answer": Case(answer, 100_000, "completed whole", r"completed \d", True),
    "temporal: prompt": Case(prompt, 2_000_000 - 2, "completed", "prompt is over", True),
}
