import copy
import pickle
import re
import subprocess
import sys

import pytest

from turnkit.core.calls import Call
from turnkit.core.errors import UsageError
from turnkit.policy import Policy, suggest_rule

MODES = ("plan", "ask", "edit", "full")


def file(kind, *paths, **fields):
    return Call("1", "Tool", kind, paths=paths, **fields)


def fetch(url):
    return Call("1", "WebFetch", "fetch", url=url)


def line(command):
    return Call("1", "Bash", "shell", command=command)


@pytest.mark.parametrize(
    ("call", "actions"),
    [
        (file("read", "src/app.py"), "allow allow allow allow"),
        (file("read", ".env.example"), "allow allow allow allow"),
        (file("search"), "allow allow allow allow"),
        (file("search", "**/*.{py,md}"), "allow allow allow allow"),
        (file("search", cwd=".."), "deny ask ask allow"),
        (file("search", "../**"), "deny ask ask allow"),
        (file("search", "/etc/*"), "deny ask ask allow"),
        (file("search", "{src,..}/*"), "deny ask ask allow"),
        (file("search", "**/../x"), "deny ask ask allow"),
        (file("search", "**/.env*"), "ask ask ask allow"),
        (file("read", "exit/f"), "deny ask ask allow"),
        (file("read", "exit/../out/f"), "deny ask ask allow"),
        (file("read", "../repo2/f"), "deny ask ask allow"),
        (file("read", "~/f"), "deny ask ask allow"),
        (file("read", "a\0b"), "deny ask ask allow"),
        (file("read", ".env"), "ask ask ask allow"),
        (file("read", "src/.ENV.local"), "ask ask ask allow"),
        (file("read", "notes.cfg"), "ask ask ask allow"),
        (file("edit", "src/new.py"), "deny ask allow allow"),
        (file("edit", "../new.py", cwd="src"), "deny ask allow allow"),
        (file("edit", "src/new.py", "exit/f"), "deny ask ask allow"),
        (file("edit", ".git/config"), "deny ask ask allow"),
        (file("edit", "src/.Claude/settings.json"), "deny ask ask allow"),
        (file("edit", ".env"), "deny ask ask allow"),
        (file("edit"), "deny ask ask allow"),
        (line(None), "deny ask ask allow"),
        (line("pytest"), "deny ask ask allow"),
        (fetch("https://example.org"), "deny ask ask allow"),
        (file("other"), "deny ask ask allow"),
        (file("delegate", standing="bookkeeping"), "allow allow allow allow"),
        (file("edit", standing="trusted"), "allow allow allow allow"),
        (file("other", standing="approval"), "ask ask ask ask"),
    ],
)
def test_modes(call, actions, workspace):
    for rules in ({}, {"deny": ["tool(unrelated)"]}):
        judged = [Policy(mode, **rules).judge(call, str(workspace)).action for mode in MODES]
        assert judged == actions.split()


@pytest.mark.parametrize(
    ("rule", "call", "allows", "catches"),
    [
        ("edit(src/**)", file("edit", "src/a/b.py"), True, True),
        ("edit(src)", file("edit", "src/a/b.py"), True, True),
        ("edit(./src/)", file("edit", "src/a/b.py"), True, True),
        ("edit(src/**)", file("edit", "SRC/b.py"), False, True),
        ("edit(src/**)", file("edit", "src/../b.py"), False, False),
        ("edit(src/**)", file("edit", "srcs/b.py"), False, False),
        ("edit(*.py)", file("edit", "src/b.py"), False, True),
        ("edit(**/*.{py,md})", file("edit", "src/b.py"), True, True),
        ("edit(**)", file("edit", ".git/config"), False, True),
        ("edit(.git/info/*)", file("edit", ".git/info/exclude"), True, True),
        ("edit(exit/**)", file("edit", "exit/f"), False, True),
        ("edit(exit/**)", file("edit", "../out/f"), False, True),
        ("read(../out/**)", file("search", "exit"), True, True),
        ("read(/etc/**)", file("read", "//etc/hosts"), True, True),
        ("read(~/notes/*)", file("read", "~/notes/a"), True, True),
        ("read", file("read", ".env"), False, True),
        ("read(.env)", file("read", "notes.cfg"), True, True),
        ("read(.env)", file("read", "../other/.env"), False, True),
        ("fetch(python.org)", fetch("https://PYTHON.org.:443/x"), True, True),
        ("fetch(python.org)", fetch("https://docs.python.org"), False, True),
        ("fetch(*.python.org)", fetch("https://docs.python.org"), True, True),
        ("fetch(python.org)", fetch("https://python.org.example.com"), False, False),
        ("tool(Tool)", file("other", standing="approval"), True, True),
        ("tool(to*)", file("other"), False, True),
        ("delegate", file("delegate"), True, True),
    ],
)
def test_rules_allow_narrowly_and_catch_widely(rule, call, allows, catches, workspace):
    def action(mode, **rules):
        return Policy(mode, **rules).judge(call, str(workspace)).action

    assert (action("ask", allow=[rule]) == "allow") == allows
    assert (action("full", allow=[rule], ask=[rule], deny=[rule]) == "deny") == catches
    assert (action("full", allow=[rule], ask=[rule]) == "ask") == catches


@pytest.mark.parametrize("url", ["https://a.org\\@b.org", "https://a.org@b.org", "file:///a", None])
def test_an_ambiguous_url_asks(url, workspace):
    for policy in (Policy(allow=["fetch(a.org)"]), Policy("full", deny=["fetch(b.org)"])):
        assert policy.judge(fetch(url), str(workspace)).action == "ask"


@pytest.mark.parametrize("standing", ["trusted", "bookkeeping"])
def test_rules_reach_tools_that_run_unasked(standing):
    call = file("other", standing=standing)
    assert Policy(ask=["tool(Tool)"]).judge(call, ".").action == "ask"
    assert Policy(deny=["other"]).judge(call, ".").action == "deny"


@pytest.mark.parametrize("padding", ["./" * 99, "./" * 2044, "../" * 99, "a/../" * 818])
def test_padding_a_path_does_not_hide_a_secret(shell, padding):
    assert shell(f"cat {padding}.env", allow=["shell(cat *)"]) == "ask"


def test_a_shell_rule_with_a_nul_is_refused():
    with pytest.raises(UsageError, match="remove the characters"):
        Policy(allow=["shell(~\0)"])


def test_too_many_possible_folders_do_not_hide_a_secret(shell):
    assert shell("cd a; cd b; cd c; cd d; cat .env", allow=["shell(cat *)"]) == "ask"


def test_links_are_followed_in_a_deep_path_or_it_asks(tmp_path):
    def action(path):
        return Policy().judge(Call("1", "Read", "read", paths=(path,)), str(tmp_path)).action

    (tmp_path / "out").symlink_to(tmp_path.parent)
    assert (action("a/" * 99), action("out/" + "a/" * 99)) == ("allow", "ask")
    (deep := tmp_path / ("a/" * 70)).mkdir(parents=True)
    (deep / "out").symlink_to(tmp_path.parent)
    assert action(f"{deep}/out/file") == "ask"


def test_an_ask_rule_does_not_loosen_plan_mode(shell):
    assert shell("pytest", "plan", ask=["shell"]) == "deny"
    assert shell("pytest", "plan", allow=["shell(pytest)"]) == "allow"


@pytest.mark.parametrize(
    ("rule", "fix"),
    [
        ("Bash(git push:*)", 'write "shell(git push *)"'),
        ("shell(npm test:*)", 'write "shell(npm test *)"'),
        ("Edit", 'write "edit"'),
        ("WebFetch(domain:a.org)", 'write "fetch(a.org)"'),
        ("fetch(https://a.org/x)", 'write "fetch(a.org)"'),
        ("git push", "start it with one of"),
        ("", "start it with one of"),
        ("edit(src", 'end it with ")"'),
        ("edit(a), edit(b)", "an item of its own"),
        ("edit()", 'write "edit"'),
        ("tool", "name one tool"),
        ("shell(a && b)", "give each command a rule"),
        ("shell(echo 'a)", "close its quotes"),
        ("edit(!src/**)", "cannot be negated"),
        ("edit({1..5000})", "braces"),
        (3, "not a string"),
    ],
)
def test_a_malformed_rule_is_named_with_its_fix(rule, fix):
    with pytest.raises(UsageError, match=re.escape(fix)) as error:
        Policy(deny=[rule])
    assert repr(rule) in str(error.value)


def test_bad_arguments():
    with pytest.raises(UsageError, match="plan, ask, edit, full"):
        Policy("Edit")
    with pytest.raises(UsageError, match=re.escape("allow=['edit']")):
        Policy().extended(allow="edit")
    with pytest.raises(UsageError, match="list of rules"):
        Policy(deny=None)


def test_spaces_around_a_rule_do_not_matter(shell):
    assert shell("git push", "full", deny=[" shell ( git   push * )\r\n"]) == "deny"


def test_a_policy_is_a_value():
    policy = Policy("edit", allow=["read"]).extended(allow=["read"], deny=["fetch"])
    assert (policy.mode, policy.allow, policy.deny) == ("edit", ("read",), ("fetch",))
    twins = Policy(**policy.to_dict()), copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))
    assert {policy, *twins} == {policy}
    assert policy != Policy("edit")
    with pytest.raises(AttributeError):
        policy.mode = "full"


def test_forbids_gives_only_what_binds_a_delegate():
    policy = Policy(ask=["edit"], deny=["shell(git push *)"])
    assert "shell(git push *)" in policy.forbids(line("git push"), ".")
    assert "might match" in policy.forbids(line("git $VERB"), ".")
    assert policy.forbids(file("edit", "a"), ".") is None
    assert "plan mode" in Policy("plan").forbids(file("edit", "a"), ".")
    assert Policy("plan").forbids(file("read", "a"), ".") is None


@pytest.mark.parametrize(
    ("call", "rule"),
    [
        (line("cd src && timeout 9 pytest -k 'a b' | tail"), "shell(pytest -k 'a b')"),
        (line("DEBUG=1 make"), "shell(DEBUG=1 make)"),
        (line("make && make install"), None),
        (line("rm $X"), None),
        (line("rm '*'"), None),
        (line("ls"), None),
        (file("edit", "src/app.py"), "edit(src/app.py)"),
        (file("edit", "src/[id].ts"), r"edit(src/\[id\].ts)"),
        (file("read", ".env"), "read(.env)"),
        (fetch("https://a.org/x"), "fetch(a.org)"),
        (file("other", standing="approval"), "tool(Tool)"),
    ],
)
def test_suggested_rules(call, rule, workspace):
    assert suggest_rule(call, str(workspace)) == rule


def test_parsers_load_only_when_needed():
    code = (
        "import sys; from turnkit.policy import Policy;"
        "Policy(); Policy(deny=['edit(src/*.py)', 'shell(rm *)']);"
        "assert not {'tree_sitter', 'wcmatch', 'bracex'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env={})


@pytest.mark.parametrize(
    ("path", "deny", "action"),
    [
        (".", [], "allow"),
        ("*.{py,md}", [], "allow"),
        ("src/**", [], "allow"),
        ("**/*", [], "ask"),
        (r".en\v", [], "ask"),
        (".", ["read(vault)"], "deny"),
        ("*.{py,txt}", ["read(vault)"], "deny"),
        ("src", ["read(vault)"], "allow"),
    ],
)
def test_a_grep_tool_is_judged_by_the_files_it_would_read(path, deny, action, workspace):
    def judged(name):
        call = Call("1", name, "search", paths=(path,))
        return Policy(deny=deny).judge(call, str(workspace)).action

    assert (judged("Grep"), judged("Glob")) == (action, "allow")


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("git\N{NO-BREAK SPACE}push *", "no-break space"),
        ("git push \N{EN DASH}force", "en dash"),
        ("rm \N{LEFT DOUBLE QUOTATION MARK}a b\N{RIGHT DOUBLE QUOTATION MARK}", "left double"),
    ],
)
def test_a_pasted_character_in_a_shell_rule_is_named_unless_it_is_quoted(pattern, name):
    with pytest.raises(UsageError, match=f"retype the {name}"):
        Policy(deny=[f"shell({pattern})"])
    call = Call("1", "Bash", "shell", command=f"echo '{pattern}'")
    assert Policy(deny=[f"shell(echo '{pattern}')"]).judge(call, "/").action == "deny"
