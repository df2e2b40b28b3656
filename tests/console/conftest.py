import pytest_asyncio

from tests.console.rig import Rig, chromium


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def rig(model, repo, browser):
    async with Rig(model, repo, browser) as rig:
        await rig.add("coder", "Changes the code.")
        await rig.serve()
        yield rig
    assert not rig.faults
