"""The docs run, link to what exists, and agree with the code."""

import ast
import inspect
import re
import shutil
import subprocess
import sys
from importlib import import_module
from uuid import uuid4

import pytest

from tests.contract.rig import PROVIDERS
from tests.environment import ROOT
from turnkit.runtime import providers
from turnkit.testing import Output, Use

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def sample(schema):
    """A value that fits a JSON schema."""
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return sample(schema["anyOf"][0])
    if schema["type"] == "object":
        return {name: sample(field) for name, field in schema.get("properties", {}).items()}
    return {"string": "text", "boolean": True, "array": []}.get(schema["type"], 1)


def reply(request):
    functions = [tool.get("function", {}) for tool in request.body.get("tools", ())]
    schemas = [each["parameters"] for each in functions if each.get("name") == "final_output"]
    if wanted := request.body.get("response_format"):
        schemas.append(wanted["json_schema"]["schema"])
    return Output(sample(schemas[0])) if schemas else "Done."


@pytest.fixture
def scripted_user(model, repo, monkeypatch):
    """A user whose every agent is set up for the scripted model, in a repository."""
    for provider in PROVIDERS:
        for name, value in model.env(provider, repo.parent / "home").items():
            monkeypatch.setenv(name, value)
    monkeypatch.setattr(providers, "_drivers", dict(providers._drivers))
    monkeypatch.chdir(repo)
    shutil.copy(ROOT / "tests/mcp_server.py", "db_server.py")


@pytest.fixture
def cluster(temporal_server, postgres_url, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
    monkeypatch.setenv("DATABASE_URL", postgres_url)


def example_with(words, page):
    [example] = [e for e in EXAMPLE.findall((ROOT / "docs" / page).read_text()) if words in e]
    return example


@pytest.mark.usefixtures("scripted_user")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name
)
async def test_every_example_runs(page, model, request):
    if page.name == "deployment.md":
        request.getfixturevalue("cluster")
    model.play(otherwise=reply)
    namespace = {"__name__": "__main__"}
    for example in EXAMPLE.findall(page.read_text()):
        code = compile(example, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(running := eval(code, namespace)):
            await running


def test_no_example_escapes_under_another_fence():
    assert [p.name for p in PAGES if re.search(r"```(?!python\n)py", p.read_text(), re.I)] == []


async def test_the_workflow_example_runs_a_turn(
    model, build, temporal_server, tmp_path, monkeypatch
):
    from temporalio import worker

    from turnkit.fleet.temporal import Temporal, Worker

    # Temporal's sandbox imports a workflow's module anew, so it must be a file.
    (tmp_path / "docs_triage.py").write_text(example_with("@workflow.defn", "deployment.md"))
    monkeypatch.syspath_prepend(tmp_path)
    triage, temporal = import_module("docs_triage").Triage, Temporal(temporal_server.address)
    client, id = await temporal.client(), uuid4().hex
    agent = build(store=f"sqlite:///{tmp_path}/tapes.db").agent
    agent.name = "support"
    model.play("A bug.")
    async with worker.Worker(client, task_queue=id, workflows=[triage]), Worker(temporal, agent):
        assert await client.execute_workflow(triage.run, "T1", id=id, task_queue=id) == "A bug."


def test_the_store_example_is_a_suite_that_pytest_runs(tmp_path):
    (tmp_path / "test_mine.py").write_text(example_with("StoreContract", "tapes.md"))
    command = [sys.executable, "-m", "pytest", "--asyncio-mode=auto", "-k", "fork"]
    assert " passed" in subprocess.check_output(command, cwd=tmp_path, text=True)


@pytest.mark.usefixtures("scripted_user")
@pytest.mark.parametrize(("typed", "paid"), [("y\n", 12000), ("n\n", 0)])
def test_the_tool_agent_example_asks_before_a_large_refund(model, typed, paid):
    model.play(Use("order_total", order="A1"), Use("refund", order="A1", cents=12000), "Done.")
    example = [sys.executable, ROOT / "examples/tool_agent.py"]
    assert f"Paid out: {paid} cents" in subprocess.check_output(example, input=typed, text=True)
    assert model.requests[1].results == ["12000"]


def test_every_link_has_its_target():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_capability_table_is_current_and_explains_each_gap():
    script = [sys.executable, ROOT / "scripts/capability_table.py"]
    table = subprocess.check_output(script, text=True)
    assert table == (ROOT / "docs/capabilities.md").read_text()
    assert "| no |" not in table
