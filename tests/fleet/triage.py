"""A user's workflow, in a module of its own because Temporal's sandbox imports it anew."""

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from turnkit.fleet.temporal import run_turn


@workflow.defn
class Triage:
    @workflow.run
    async def run(self, agent: str, prompt: str) -> str:
        report = await run_turn(agent, prompt, tape="triage", defer=True)
        return f"{report.status}: {report.text}"
