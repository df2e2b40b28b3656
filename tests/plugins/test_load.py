"""Plugins by name, with options as a config file gives them."""

import subprocess
import sys
import tomllib

import pytest

import turnkit as tk
from turnkit.plugins import load
from turnkit.plugins.registry import PACKAGED
from turnkit.testing import Use

CONFIG = """
workspace = {}
planner = {}
processes = { detach = false }
mcp = { servers = { db = { command = "db-server", args = ["--stdio"] } }, search_above = 5 }
skills = { folders = ["skills"] }
web = { allow_private = true, timeout = 5 }
a2a = { base_url = "http://127.0.0.1:9/a2a", name = "billing" }
tapes = { scope = "caller" }
otel = { content = true }
"""


async def test_every_packaged_plugin_loads_and_all_fit_one_agent(build):
    tables = tomllib.loads(CONFIG) | {"delegate": {"agents": {"helper": build().agent}}}
    assert tables.keys() == PACKAGED.keys()
    async with tk.PluginManager(load(name, options) for name, options in tables.items()) as plugins:
        tools = build(hooks=plugins).agent.setup.tools
    assert {"shell", "start_process", "web_fetch", "ask_billing", "ask_helper"} < tools.keys()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("skils", {}, "unknown plugin 'skils': try 'skills'"),
        ("MCP", {}, "try 'mcp'"),
        ("zzz", {}, "the plugins are a2a, delegate"),
        ("web", {"allow-private": True}, "unknown option 'allow-private': try 'allow_private'"),
        ("web", {"allow_private": "false"}, "'allow_private' .* Expected `bool`, got `str`"),
        ("web", {"timeout": 0}, "plugin 'web': timeout"),
        ("planner", {"steps": 3}, "plugin 'planner': unknown option 'steps'"),
        ("a2a", {}, "'base_url' is required"),
        ("a2a", {"base_url": "example"}, "base_url"),
        ("tapes", {"scope": "calers"}, "'scope' .* try 'caller'"),
        ("mcp", {"servers": {"db": {"cmd": "x"}}}, "MCP server 'db': 'cmd' is not a setting"),
        ("skills", {"folders": 3}, "'folders' has a wrong value"),
        ("skills", {"folders": [3]}, "folders"),
        ("skills", {"folders": ["/no/such/folder"]}, "does not exist"),
        ("delegate", {"agents": {"coder": "claude"}}, "'agents' .* Expected `Agent`"),
        ("delegate", {"agents": {}, "descriptions": {"coder": "x"}}, "descriptions .*'coder'"),
        ("otel", {"tracer_provider": "otlp"}, "'tracer_provider' has a wrong value"),
    ],
)
def test_a_mistake_is_named(name, options, message):
    with pytest.raises(tk.UsageError, match=message):
        load(name, options)


THIRD_PARTY = """
from pathlib import Path
import turnkit as tk

class Greeter(tk.Hooks):
    def __init__(self, greeting: str, times: int = 1):
        self.text = greeting * times

    def tools(self):
        return [tk.tool(lambda: self.text, name="greet")]

class Audit(tk.Hooks):
    def __init__(self, file: Path, label: str):
        self.given = file, label

def nothing():
    return 3
"""
ENTRY_POINTS = """
[turnkit.plugins]
greeter = acme_plugins:Greeter
audit = acme_plugins:Audit
nothing = acme_plugins:nothing
broken = acme_missing:Plugin
web = acme_plugins:Greeter
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    info = tmp_path / "site" / "acme_plugins-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-plugins\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (info.parent / "acme_plugins.py").write_text(THIRD_PARTY)
    monkeypatch.syspath_prepend(info.parent)
    yield
    sys.modules.pop("acme_plugins", None)


@pytest.mark.usefixtures("installed")
async def test_a_third_party_plugin_is_imported_only_when_named(build, model):
    assert type(load("web")).__name__ == "WebFetch"
    with pytest.raises(tk.UsageError, match="try 'greeter'"):
        load("greater")
    assert "acme_plugins" not in sys.modules

    model.play(Use("greet"), "Done.")
    await build(hooks=load("greeter", {"greeting": "ho", "times": 2})).agent.run("Go.")
    assert model.requests[-1].results == ["hoho"]


@pytest.mark.usefixtures("installed")
def test_an_option_that_is_a_path_starts_at_the_given_folder(tmp_path):
    audit = load("audit", {"file": "logs/a", "label": "logs/a"}, tmp_path)
    assert audit.given == (tmp_path / "logs/a", "logs/a")


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("greeter", {"greting": "ho"}, "try 'greeting'"),
        ("nothing", {}, "not a tk.Hooks"),
        ("broken", {}, "cannot be loaded from acme_missing:Plugin .ModuleNotFoundError"),
    ],
)
def test_a_third_party_mistake_is_named(name, options, message):
    with pytest.raises(tk.UsageError, match=message):
        load(name, options)


def test_a_missing_extra_gives_its_install_command_and_spares_other_plugins():
    program = """
import sys
sys.modules["opentelemetry"] = None
from turnkit.plugins import load
load("web"), load("skills"), load("tapes")
assert not {"aiohttp", "yaml", "mcp", "a2a"} & sys.modules.keys()
load("otel")
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stderr.endswith('pip install "turnkit[otel]"\n')
