import subprocess
import sys

from tests.environment import ROOT


def test_each_limit_holds_with_capped_memory():
    command = [sys.executable, "-m", "tests.limits"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " MiB" in done.stdout
