import pytest

from tests.contract.rig import CLIS, PROVIDERS, Rig


async def _rig(provider, model, repo):
    async with Rig(provider, model, repo) as rig:
        yield rig
    assert rig.processes() == []


@pytest.fixture(params=PROVIDERS)
async def rig(request, model, repo):
    async for each in _rig(request.param, model, repo):
        yield each


@pytest.fixture(params=CLIS)
async def cli(request, model, repo):
    async for each in _rig(request.param, model, repo):
        yield each
