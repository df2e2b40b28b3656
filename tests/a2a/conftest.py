import pytest

from tests.a2a.rig import Rig
from turnkit.a2a import dispatch
from turnkit.turn import steward


@pytest.fixture
async def rig(model, tmp_path, monkeypatch):
    monkeypatch.setattr(steward, "ROUND_INTERVAL", 0.05)
    monkeypatch.setattr(dispatch, "CLOSING_INTERVAL", 0.01)
    async with Rig(model, f"sqlite:///{tmp_path}/tapes.db") as rig:
        yield rig


@pytest.fixture
async def ann(rig):
    return await rig.serve()
