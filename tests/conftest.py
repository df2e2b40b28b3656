"""Fixtures for every test."""

import subprocess

import pytest

from tests.environment import bare_environment
from turnkit.testing import ScriptedModel

pytest_plugins = ["tests.agents", "tests.postgres", "tests.temporal"]


@pytest.fixture(scope="session", autouse=True)
def _environment():
    with bare_environment():
        yield


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def repo(tmp_path):
    """A small git repository."""
    folder = tmp_path.resolve() / "repo"
    folder.mkdir()
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    (folder / "app.py").write_text("ANSWER = 41\n")
    return folder
