"""docs/api.md lists each public name, and nothing else is public."""

import pkgutil
import re
from importlib import import_module

import turnkit as tk
from tests.environment import ROOT

_, TOP, MEMBERS, BELOW = (ROOT / "docs/api.md").read_text().split("\n## ")


def rows(section):
    """The names in each row of a table, in order."""
    lines = (line for line in section.splitlines() if line.startswith("|"))
    return [names for line in lines if (names := re.findall(r"`([\w.]+)`", line))]


def members(value):
    return {name for name in dir(value) if not name.startswith("_")}


def test_the_top_level_is_as_listed_and_as_type_checkers_see_it():
    assert sorted(name for row in rows(TOP) for name in row) == tk.__all__
    stub = (ROOT / "src/turnkit/__init__.pyi").read_text()
    declared = {name: home for home, name in re.findall(r"from (\S+) import (\w+) as", stub)}
    assert sorted(declared) == tk.__all__
    for name, home in declared.items():
        assert getattr(tk, name) is getattr(import_module(home), name)


def test_each_class_has_the_members_that_are_listed():
    listed = {kind: set(names) for kind, *names in rows(MEMBERS)}
    shared = listed.pop("Agent")
    kit, runtime = tk.build("openai:gpt-5"), tk.Runtime()
    agents = kit.agent, runtime.agent("claude"), tk.Fallback(kit.agent)
    handle, steward = tk.TurnHandle(kit.agent, "", ""), tk.Steward(kit.agent)
    others = runtime, kit, kit.client, kit.tapes, tk.Context(), handle, steward
    assert all(shared <= members(agent) for agent in agents)
    found = {type(agent).__name__: members(agent) - shared for agent in agents}
    assert found | {type(each).__name__: members(each) for each in others} == listed


def test_each_module_exports_the_names_that_are_listed():
    packages = pkgutil.walk_packages(tk.__path__, "turnkit.")
    names = [each.name for each in packages if each.ispkg]
    found = {}
    for name in (*names, "turnkit.fleet.schedules"):
        if not name.startswith(("turnkit.app", "turnkit.runtime.drivers")):
            module = import_module(name)
            own = {each for each in getattr(module, "__all__", ()) if hasattr(module, each)}
            found[name.removeprefix("turnkit.")] = own - set(tk.__all__)
    listed = {module: set(names) for module, *names in rows(BELOW)}
    assert {module: names for module, names in found.items() if names} == listed
