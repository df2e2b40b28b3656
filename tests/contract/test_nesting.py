import json

from tests.contract.rig import FULL
from turnkit.testing import Use


async def test_arguments_that_nest_too_deeply_go_back_to_the_model(rig):
    async def take(items: list) -> str:
        """Take a list."""
        return "Taken."

    rig.model.play(Use("take", items=json.loads("[" * 110 + "]" * 110)), "Done.")
    await rig.agent(policy=FULL, tools=[take]).run("Go.")
    assert "nested more than 100 deep" in rig.model.requests[-1].results[0]
