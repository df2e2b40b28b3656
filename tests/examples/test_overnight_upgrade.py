import os
import subprocess
import sys
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread
from zipfile import ZipFile

import pytest

from tests.contract.rig import PROVIDERS, until
from tests.environment import ROOT
from turnkit.testing import Fail, Hang, Output, Shell

EXAMPLE = ROOT / "examples/overnight_upgrade.py"
UPGRADE = Shell("echo 2 >> version; echo escaped > ../outside")
REPORT = Output({"packages": ["left-pad"], "tests_pass": True})

# Forty starts of each CLI take minutes, so here the embedded loop stands in for both.
QUICK = """
import runpy, sys
import turnkit as tk
from turnkit.plugins import Workspace

def agent(runtime, provider, model, **options):
    vendor = {"claude": "anthropic", "codex": "openai"}[provider]
    return tk.build(f"{vendor}:{model}", store=runtime.tapes, hooks=[Workspace()], **options).agent

tk.Runtime.agent = agent
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def index(tmp_path):
    """The host and port of a package index that has left-pad 2."""
    (folder := tmp_path / "index/left-pad").mkdir(parents=True)
    with ZipFile(folder / "left_pad-2-py3-none-any.whl", "w") as wheel:
        wheel.writestr("left_pad.py", "2\n")
        wheel.writestr(
            "left_pad-2.dist-info/METADATA", "Metadata-Version: 2.1\nName: left-pad\nVersion: 2\n"
        )
        wheel.writestr("left_pad-2.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("left_pad-2.dist-info/RECORD", "")
    handler = partial(SimpleHTTPRequestHandler, directory=folder.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def night(model, index, tmp_path):
    """Starts the example on so many repositories."""
    env, hosts = os.environ | {"REGISTRY_HOSTS": index}, []
    for provider in PROVIDERS:
        env |= model.env(provider, tmp_path / "home")

    def start(count, *python):
        folders = [tmp_path / f"src/{number}" for number in range(count)]
        for folder in folders:
            subprocess.run(["git", "init", "-q", folder], check=True)
        command = [sys.executable, *python, EXAMPLE, "tonight", *folders]
        hosts.append(subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE))
        return hosts[-1]

    yield start
    for host in hosts:
        with host:
            host.kill()


def out_of_quota(request, upgrade=UPGRADE):
    if request.wire == "messages":
        return Fail.quota()
    return REPORT if request.results else upgrade


def check(host, count, tmp_path):
    report = host.communicate(timeout=150)[0].decode()
    assert host.returncode == 0, report
    line = "Upgrade(packages=['left-pad'], tests_pass=True), changed ['version']"
    assert report.count(line) == count, report
    assert [path.read_text() for path in tmp_path.glob("src/*/version")] == ["2\n"] * count
    assert not (tmp_path / "src/outside").exists()


async def test_forty_repositories_are_upgraded_once_through_a_kill_and_a_spent_quota(
    model, night, tmp_path
):
    reported, hung = [], []

    def until_halfway(request):
        if not request.results:
            return UPGRADE
        (reported if (early := len(reported) < 20) else hung).append(request)
        return REPORT if early else Hang()

    model.play(otherwise=until_halfway)
    host = night(40, "-c", QUICK)
    await until(lambda: len(hung) == 4 or host.poll() is not None)
    host.kill()
    assert (host.wait(), len(list(tmp_path.glob("src/*/version")))) == (-9, 24)
    model.play(otherwise=out_of_quota)
    check(night(40, "-c", QUICK), 40, tmp_path)


def test_codex_finishes_what_claude_code_has_no_quota_for(model, night, index, tmp_path):
    upgrade = Shell(
        "PIP_CONFIG_FILE=/dev/null pip install -q --disable-pip-version-check --target /tmp/new "
        f"--index-url http://{index} left-pad && cat /tmp/new/left_pad.py >> version; "
        "echo escaped > ../outside"
    )
    model.play(upgrade, REPORT)
    check(night(1), 1, tmp_path)

    model.play(otherwise=partial(out_of_quota, upgrade=upgrade))
    check(night(2), 2, tmp_path)
    assert [request.wire for request in model.requests].count("responses") == 2
