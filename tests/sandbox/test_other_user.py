"""Runs the main tests again as an ordinary user if this is root, and else as a namespace's root."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.environment import ROOT

NOBODY = 65534


def uncovered(folder, stash):
    """In a private mount namespace: let anyone reach `folder`, and nothing else near it."""
    closed = [parent for parent in folder.parents if not parent.stat().st_mode & 1]
    if closed:
        yield ["mkdir", stash]
        yield ["mount", "--rbind", folder, stash]
        yield ["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", closed[-1]]
        yield ["mkdir", "-p", folder]
        yield ["mount", "--rbind", stash, folder]


def test_the_sandbox_holds_for_the_other_kind_of_user():
    with tempfile.TemporaryDirectory() as folder:
        tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/sandbox"]
        tests += ["-k", "TestNono or the_job_is_done", f"--basetemp={folder}/t"]
        command = ["unshare", "--map-root-user", *tests]
        if os.getuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
            steps = [
                *uncovered(Path(sys.base_prefix), f"{folder}/python"),
                *uncovered(ROOT, f"{folder}/project"),
                ["cd", ROOT],
                ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *tests],
            ]
            script = " && ".join(shlex.join(map(str, step)) for step in steps)
            command = ["unshare", "--mount", "sh", "-c", script]
        env = {"PATH": "/usr/local/bin:" + os.environ["PATH"], "HOME": folder}
        ran = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
