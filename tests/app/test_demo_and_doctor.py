from tests.contract.rig import PROVIDERS
from turnkit.kit.agent import CAPABILITIES


def test_the_demo_runs_every_agent_and_leaves_the_user_alone(turnkit, model, tmp_path):
    (home := tmp_path / "untouched").mkdir()
    before = set(turnkit.home.rglob("*"))
    shown = turnkit("demo", env={"HOME": str(home), "TMPDIR": str(home)}).stdout
    assert "scripted" in shown
    assert "4 of 4 agents fixed the test" in shown
    assert (list(home.iterdir()), set(turnkit.home.rglob("*"))) == ([], before)
    assert model.requests == []


def test_the_demo_needs_no_cli(turnkit):
    shown = turnkit("demo", env={"PATH": "/nonexistent"}).stdout
    assert shown.count("Skipped") == 3
    assert "1 of 1 agent fixed the test" in shown


def test_doctor_reports_readiness_and_capabilities(turnkit):
    rows = turnkit.json("doctor", env={"AI_MODEL": "openai:gpt-5"})
    assert [(row["provider"], row["ready"]) for row in rows] == [(each, True) for each in PROVIDERS]
    assert rows[-1]["capabilities"]["limits"] == CAPABILITIES.limits
    shown = turnkit("doctor", env={"PATH": "/nonexistent"}).stdout
    assert "claude was not found" in shown
    assert "typed output" in shown


def test_doctor_ticks_only_a_login_that_it_has_seen(turnkit):
    claude, _, opencode = turnkit("doctor").stdout.splitlines()[:3]
    assert (claude[:8], claude.split()[-1]) == ("✓ claude", "ready")
    assert opencode.startswith("? opencode")
    assert opencode.endswith("login not checked")
