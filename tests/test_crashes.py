"""A quick part of what `make crashes` does."""

import subprocess
import sys

import pytest

from tests.environment import ROOT


@pytest.mark.parametrize(("store", "stride"), [("sqlite", 1), ("postgresql", 5)])
def test_a_killed_host_doubles_no_effect_and_loses_no_entry(request, store, stride):
    url = request.getfixturevalue("postgres_url") if store == "postgresql" else store
    options = ["--store", url, "--stride", str(stride), "--moments", "15"]
    report = subprocess.check_output([sys.executable, "-m", "tests.crashes", *options], cwd=ROOT)
    assert int(report.split()[1]) * stride >= 30
