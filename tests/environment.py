"""An environment built from nothing, with the project's own CLIs."""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent
MODULES = ROOT / ".tools/node_modules"


@contextmanager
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
