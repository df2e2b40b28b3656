"""Every test runs in an environment built from nothing, with the project's own CLIs."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from turnkit.testing import ScriptedModel

pytest_plugins = ["tests.agents", "tests.postgres"]

ROOT = Path(__file__).parent.parent
MODULES = ROOT / ".tools/node_modules"


@pytest.fixture(scope="session", autouse=True)
def bare_environment():
    """No login, key or setting of whoever runs the tests can reach a child."""
    original = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="turnkit-tests-") as folder:
        tools = Path(folder, "bin")
        tools.mkdir()
        for name in ("node", "git"):  # Linked alone, as their folders may hold the user's CLIs.
            (tools / name).symlink_to(shutil.which(name))
        ripgrep = MODULES.glob("@openai/*/vendor/*/codex-path")
        path = [MODULES / ".bin", Path(sys.executable).parent, tools, *ripgrep, "/usr/bin", "/bin"]
        kept = {name: value for name, value in original.items() if name.startswith("PYTEST_")}
        os.environ.clear()
        os.environ.update(kept, HOME=folder, LANG="C.UTF-8", PATH=os.pathsep.join(map(str, path)))
        yield
    os.environ.clear()
    os.environ.update(original)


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
