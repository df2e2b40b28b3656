import json
import re
import tomllib

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkit as tk
from tests.environment import ROOT
from turnkit.app.config import load, open_agents
from turnkit.app.config.files import parse
from turnkit.app.config.showing import as_toml
from turnkit.app.main import main
from turnkit.testing import Fail, Shell, Use

CODER = '[agents.coder]\nprovider = "claude"\n'


@pytest.fixture
def own(tmp_path, repo, monkeypatch):
    """The user's config, not yet written."""
    (folder := tmp_path / "me/.turnkit").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.chdir(repo)
    return folder / "config.toml"


def call(*words, status=0, **env):
    result = CliRunner().invoke(main, [*map(str, words)], env=env)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[agent.a]", "agent: expected text, got a table"),
        ("[sever]", "unknown key 'sever': try 'server'"),
        (CODER + "Timeout = 5", "agents.coder: unknown key 'Timeout': try 'timeout'"),
        (CODER + "timeout = nan", "agents.coder.timeout: expected a number > 0"),
        (CODER + "policy.mode = 'edti'", "agents.coder.policy.mode: unknown value 'edti': try 'ed"),
        (CODER + "policy.deny = 'edit'", "agents.coder.policy.deny: expected a list, got text"),
        (CODER + "policy.deny = ['shel(rm)']", "agents.coder.policy: "),
        (CODER + "budget.cost = -1", "agents.coder.budget: a budget's cost"),
        (CODER + "sandbox = 'nonno'", "agents.coder.sandbox: "),
        (CODER + "sandbox.host = []", "agents.coder.sandbox: unknown key 'host': try 'hosts'"),
        (CODER + "max_steps = 3", "agents.coder: a CLI takes no max_steps"),
        (CODER + "delegates = ['codr']", "agents.coder.delegates: unknown agent 'codr': try 'cod"),
        (
            "agents.a.provider = 'claud'",
            "agents.a.provider: unknown provider 'claud': try 'claude'",
        ),
        (
            "agents.a = {url = 'http://a', sandbox = 'nono'}",
            "agents.a: a remote agent takes no san",
        ),
        ("agents.a.fallback = ['b']\nagents.b.delegates = ['a']", "agents: these name each other"),
        ("agents.a.fallback = ['a']", "agents.a.fallback: 'a' is a chain too"),
        ("agents.'a b' = {}", "agents.a b: a name has"),
        ("models = [{name = 'a'}]", "models[1]: the key 'model' is missing"),
        ("models = [{name = 'a', model = 'b', api_key = 'hunter2'}]", "models[1].api_key: name a"),
        ("plugins = [{name = 'a'}, {name = 'a'}]", "plugins: two have the name 'a'"),
        ("agent = ", "Invalid value"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(own, text, message):
    own.write_text(text)
    with pytest.raises(tk.UsageError) as raised:
        load()
    assert str(raised.value).startswith(f"{own}: {message}")
    assert "hunter2" not in str(raised.value)


keys = st.sampled_from(
    [
        "agents",
        "a",
        "models",
        "name",
        "model",
        "policy",
        "mode",
        "env",
        "file",
        "tape",
        "store",
        "sandbox",
    ]
)
leaves = st.booleans() | st.integers(-1, 9) | keys | st.text('"\\\n~/é\0', max_size=3)
values = st.recursive(leaves, lambda v: st.lists(v, max_size=2) | st.dictionaries(keys, v))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(keys, values)
def test_any_agent_is_printed_as_toml_and_then_read_or_refused(tmp_path_factory, key, value):
    text = as_toml(data := {"agents": {"a": {key: value}}})
    assert tomllib.loads(text) == data
    try:
        outcome = f"agents.{next(iter(parse(text, tmp_path_factory.getbasetemp()).agents))}"
    except tk.UsageError as error:
        outcome = str(error)
    assert "agents.a" in outcome


def test_a_config_reads_the_same_however_it_is_saved(own):
    own.write_text(text := CODER + 'instructions = """\na\nb"""\npolicy.mode = "edit"\n')
    clean = load()
    own.write_text("\ufeff\r\n" + text.replace("edit", "Edit").replace("\n", "\r\n"))
    assert load() == clean
    own.write_text(text, encoding="utf-16")
    assert "not UTF-8" in call("config", "show", status=2).stderr
    own.write_text(text.replace("mode = ", "mode =\N{NO-BREAK SPACE}"))
    assert "retype the no-break space" in call("config", "show", status=2).stderr


def test_flags_win_over_the_environment_and_that_over_the_file(own):
    def store(*words, **env):
        return json.loads(call("config", "show", "--json", *words, **env).stdout)["tape"]["store"]

    own.write_text('tape.store = "own.db"')
    (other := own.parent.parent / "other.toml").write_text('tape.store = "jsonl:///t"')
    assert store() == f"sqlite:///{own.parent}/own.db"
    assert store(TURNKIT_CONFIG=str(other)) == f"jsonl:///{other.parent}/t"
    assert store("--config", own, TURNKIT_CONFIG=str(other)) == store()
    assert store(TURNKIT_STORE="env.db") == "sqlite:///env.db"
    assert store("--store", "flag.db", TURNKIT_STORE="env.db") == "sqlite:///flag.db"


def test_a_repositorys_config_needs_trust_and_again_after_a_change(own, repo, monkeypatch):
    (project := repo / ".turnkit/config.toml").parent.mkdir()
    project.write_text(CODER)
    (repo / "src").mkdir()
    monkeypatch.chdir(repo / "src")
    shown = call("config", "show")
    assert ("coder" in shown.stdout, "turnkit trust" in shown.stderr) == (False, True)
    assert "in a repository" in call("config", "show", "--config", project, status=2).stderr
    call("trust")
    assert "coder" in call("config", "show").stdout
    project.write_text(CODER + "policy.mode = 'full'")
    assert "has changed" in call("config", "show", status=2).stderr
    call("trust", project)
    assert "full" in call("config", "show").stdout
    call("trust", "--revoke")
    assert load().agents == {}


def test_show_hides_secrets_whether_named_or_written_out(own):
    own.write_text(
        """
        tape.store = "postgresql://me:hunter2@db/t?password=hunter2"
        server.webhook = { url = "https://hooks.example/hunter2", secret = { env = "KEY" } }
        models = [{ name = "m", model = "x", extra_headers = { X = "hunter2" }, max_tokens = 9 }]
        agents.a = { env = { A = "hunter2", B = { env = "KEY" } }, model = "m" }
        [[plugins]]
        name = "mcp"
        options = { token = "hunter2", servers.s = { command = "s", args = ["hunter2"] } }
        """
    )
    shown = call("config", "show", KEY="hunter2").stdout
    assert "hunter2" not in shown
    data = tomllib.loads(shown)
    assert data == json.loads(call("config", "show", "--json").stdout)
    assert data["agents"]["a"] == {"model": "m", "env": {"A": "(hidden)", "B": {"env": "KEY"}}}


def test_init_writes_what_it_finds_and_its_examples_are_valid(turnkit):
    turnkit("init")
    assert "exists" in turnkit("init", status=2).stderr
    rows = turnkit.json("config", "check")
    assert [row["agent"] for row in rows] == ["claude", "codex", "opencode", "embedded"]
    path = turnkit.home / ".turnkit/config.toml"
    examples = parse(path.read_text().split("\n\n", 1)[1].replace("\n# ", "\n"), path)
    assert (examples.agents["claude"].sandbox, examples.cron[0].agent) == ("nono", "claude")
    turnkit(
        "init", "--project", env={"PATH": "/none", "OPENAI_API_KEY": "", "ANTHROPIC_API_KEY": ""}
    )
    assert turnkit.json("config", "check") == []


def test_check_names_what_each_agent_lacks(turnkit):
    (path := turnkit.home / "c.toml").write_text(
        """
        models = [{ name = "m", model = "openai:gpt-5", api_key = { env = "UNSET" } }]
        agents.a.model = "m"
        agents.b = { provider = "claude", plugins = ["skils"] }
        agents.c = { provider = "codex", executable = "/none" }
        agents.d.model = "mm"
        """
    )
    a, b, c, d = (r["problem"] for r in turnkit.json("config", "check", "--config", path, status=1))
    assert (a, b) == ("the variable UNSET is not set", "unknown plugin 'skils': try 'skills'")
    assert "was not found" in c
    assert d == "unknown model 'mm': try 'm'"


def team(model, repo):
    return f"""
        agent = "lead"
        tape.store = "team.db"
        [[models]]
        name = "local"
        model = "scripted"
        base_url = "{model.base_url}"
        api_key = {{ file = "key" }}
        temperature = 0.25
        [agents.lead]
        model = "local"
        workspace = "{repo}"
        instructions = "Be brief."
        delegates = ["coder"]
        budget.tokens = 5000
        [agents.coder]
        model = "local"
        description = "Changes the shop."
        workspace = "{repo}"
        policy.deny = ["shell(rm *)"]
        env.PASS = {{ file = "pass" }}
        [agents.any]
        fallback = ["lead", "coder"]
        policy.mode = "plan"
        timeout = 50
        """


def write_team(folder, model, repo):
    folder.mkdir(exist_ok=True)
    (folder / "key").write_text("\ufefffile-key\r\n")
    (folder / "pass").write_text("open-sesame\n")
    (folder / "config.toml").write_text(team(model, repo))


async def test_a_chain_lays_its_policy_over_its_own_copies_of_its_agents(own, model, repo):
    write_team(own.parent, model, repo)
    model.play(Fail.bad_key(), Shell("touch x"), "Refused.")
    config = load()
    assert config.turn_options("any") == {"budget": tk.Budget(tokens=5000), "timeout": 50}
    async with open_agents(config) as agents:
        result = await agents["any"].run("Go", **config.turn_options("any"))
        assert agents["coder"].setup.policy.mode == "ask"
        assert [tape.name for tape in await agents.tapes.list()] == [result.tape]
    assert (result.text, len(result.denied)) == ("Refused.", 1)
    assert "plan" in model.requests[-1].results[-1]


def test_a_named_agent_delegates_waits_and_is_resumed_through_the_config(turnkit, model, repo):
    write_team(turnkit.home / ".turnkit", model, repo)
    model.play(Use("ask_coder", prompt="Write."), Shell("echo $PASS | tee seen"), "Wrote.", "Done.")
    away = {"cwd": turnkit.home}
    result = turnkit.json("run", "--defer", "--tape", "job", "Go", status=3, **away)[-1]["result"]
    turnkit("approve", result["pending"][0]["id"])
    assert turnkit("resume", "job", **away).stdout == "Done.\n"
    assert (repo / "seen").read_text() == "open-sesame\n"
    first, last = model.requests[0], model.requests[-1]
    assert "Changes the shop." in json.dumps(first.body)
    assert ("Be brief." in json.dumps(last.body), last.body["temperature"]) == (True, 0.25)
    assert last.headers["authorization"] == "Bearer file-key"
    assert "sesame" not in turnkit("tape", "export", result["pending"][0]["tape"]).stdout

    rows = turnkit.json("usage", "--by", "agent", "--tape", "job")
    assert [(row["agent"], row["input_tokens"]) for row in rows] == [("coder", 200), ("lead", 200)]
    assert turnkit("tape", "delete", "job").stdout.count("Deleted") == 2
    assert turnkit.json("tape", "list") == []


def test_a_delegate_works_in_the_folder_and_the_sandbox_of_the_flags(turnkit, model, repo):
    table = f'model = "scripted"\nbase_url = "{model.base_url}"\n'
    (path := turnkit.home / "c.toml").write_text(
        f'[agents.lead]\n{table}delegates = ["any"]\n[agents.any]\nfallback = ["coder"]\n'
        f"[agents.coder]\n{table}"
    )
    model.play(Use("ask_any", prompt="Write."), Shell("pwd; touch made; echo $?"), "No.", "Done.")
    away = {"cwd": turnkit.home, "env": {"TURNKIT_CONFIG": str(path)}}
    words = "run", "-a", "lead", "-C", repo, "--sandbox", "read-only", "--defer", "Go"
    result = turnkit.json(*words, status=3, **away)[-1]["result"]
    turnkit("approve", result["pending"][0]["id"], **away)
    assert turnkit("resume", result["tape"], **away).stdout == "Done.\n"
    assert str(repo) in model.requests[2].results[-1]
    assert "Read-only" in model.requests[2].results[-1]
    assert not (repo / "made").exists()


@pytest.mark.parametrize(
    ("table", "why"),
    [("sandbox = 'git'", "has another sandbox"), ("url = 'http://a'", "is remote")],
)
def test_a_sandbox_flag_that_cannot_bind_a_delegate_is_refused(own, table, why):
    own.write_text(
        "agents.a.delegates = ['b']\nagents.b.fallback = ['c']\nagents.c.delegates = ['d']\n"
        f"agents.d.{table}"
    )
    refused = call("run", "-a", "a", "--sandbox", "read-only", "Go", status=2)
    assert f"cannot bind the delegate d, which {why}" in refused.stderr


async def test_a_chains_later_agents_have_the_first_ones_sandbox_or_their_own(own):
    own.write_text(
        """
        agents.a = { provider = "claude", sandbox = "read-only" }
        agents.b = { provider = "codex" }
        agents.c = { provider = "codex", sandbox = "git" }
        agents.any.fallback = ["a", "b", "c"]
        """
    )
    async with open_agents(load()) as agents:
        wanted = [*map(tk.Sandbox.of, ("read-only", "read-only", "git"))]
        assert [each.setup.sandbox for each in agents["any"].agents] == wanted
        assert agents["b"].setup.sandbox is None


def test_paths_of_plugins_and_programs_start_at_the_configs_folder(turnkit, model):
    (skill := turnkit.home / "conf/skills/release/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\ndescription: Cuts a release.\n---\nTag it.")
    (path := turnkit.home / "conf/c.toml").write_text(
        """
        agents.a = { provider = "claude", executable = "bin/claude", sandbox.hide = ["./.env"] }
        [[plugins]]
        name = "skills"
        options.folders = ["skills"]
        [[plugins]]
        name = "mcp"
        options.servers = {}
        """
    )
    model.play("Hi.")
    turnkit.run("--config", path, "Go")
    assert "Cuts a release." in model.requests[0].text

    server = 'servers.s = { command = "./s", args = ["../a.py", ".", "x/y"] }'
    tables = parse(path.read_text().replace("servers = {}", server), path)
    assert tables.plugins[1].options["servers"]["s"] == {
        "command": f"{path.parent}/s",
        "args": [f"{path.parent}/../a.py", ".", "x/y"],
    }
    assert tables.agents["a"].executable == f"{path.parent}/bin/claude"
    assert tables.agents["a"].sandbox == {"hide": ["./.env"]}


def test_a_listed_model_keeps_its_key_on_resume_and_at_its_own_address(turnkit, model, repo):
    write_team(turnkit.home / ".turnkit", model, repo)
    model.play(Shell("touch x"), "Done.", "Coder.")
    result = turnkit.json("run", "-m", "local", "--defer", "Go", status=3)[-1]["result"]
    turnkit("deny", result["pending"][0]["id"])
    turnkit("resume", result["tape"])
    assert model.requests[-1].headers["authorization"] == "Bearer file-key"
    moved = turnkit("run", "--base-url", f"{model.url}/other", "-a", "lead", "Go", status=2)
    assert "its address cannot change" in moved.stderr
    assert "coder · completed" in turnkit("run", "Go", env={"TURNKIT_AGENT": "coder"}).stderr


def test_a_shell_completes_commands_agents_and_tapes(turnkit, model, repo):
    def offered(line):
        words = {"COMP_WORDS": f"turnkit {line}", "COMP_CWORD": str(line.count(" ") + 1)}
        child = turnkit.start(env=words | {"_TURNKIT_COMPLETE": "bash_complete"})
        out, err = child.communicate()
        assert err == b""
        return [row.partition(",")[2] for row in out.decode().split()]

    write_team(turnkit.home / ".turnkit", model, repo)
    model.play(otherwise="Hi.")
    turnkit("run", "--tape", "job", "Go")
    turnkit("run", "--tape", "j*", "Go")
    assert offered("ap") == ["approvals", "approve"]
    assert offered("run -a co") == ["coder", "codex"]
    assert offered("resume j") == ["job"]
    assert offered("resume --config missing j") == []
    assert "compinit }\n    compdef" in call("completion", "zsh").stdout
    assert 'string split -m 1 ","' in call("completion", "fish").stdout


def test_the_examples_in_the_docs_are_valid(tmp_path):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/config.md").read_text(), re.DOTALL)
    assert [bool(parse(text, tmp_path).agents) for text in examples] == [True, True]
