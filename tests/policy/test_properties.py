import random
import shlex
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkit.core.calls import Call
from turnkit.core.errors import UsageError
from turnkit.policy import Policy, suggest_rule

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)
modes = st.sampled_from(["plan", "ask", "edit", "full"])

# Nothing here names a program that exists or a path outside the folder that bash runs in.
PIECES = [
    *["good ", "good ", " bad ", "bad", "b", "ad", "x", "x=", "E", " ", " ", "\n", "\t", "\r"],
    *["'", '"', "\\", "\\\n", "`", "$", "$(", "(", ")", "{", "}", "${x:-", "$'", "$x", ",", "#"],
    *[";", "&&", "||", "|", "!", ">", "<", "<(", "2>&1", "<<E", "<<'E'", "<<-E", "\nE\n", "<<<"],
    *["eval ", "[ ", " ]", "=", "$((", "))", "''", '""', "-"],
]
WRAPPERS = [
    *["( {} )", "{{ {}; }}", 'echo "$( {} )"', "cat <( {} )", "ls && {}", "{} | cat", "! {}"],
    *["sh -c {q}", "eval {q}", "sudo bash -lc {q}", "if true; then {}; fi", "x=$( {} )"],
    *["find . -exec sh -c {q} ';'", "xargs sh -c {q}", "timeout 1 env A=1 sh -c {q}"],
]
soup = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join)


def line(command):
    return Call("1", "Bash", "shell", command=command)


@seeded
@given(modes, st.lists(st.sampled_from(WRAPPERS), max_size=4))
def test_wrapping_a_denied_command_keeps_it_denied(mode, wrappers):
    command = "git push"
    for wrapper in wrappers:
        command = wrapper.format(command, q=shlex.quote(command))
    policy = Policy(mode, allow=["shell", "tool(Bash)"], deny=["shell(git push *)"])
    assert policy.judge(line(command), "/nowhere").action == "deny"


@seeded
@given(modes, st.sampled_from(["read", "search", "edit", "shell", "fetch", "other"]), soup)
def test_judging_never_raises_or_quotes_the_input_and_deny_always_wins(mode, kind, text):
    text = f"hunter2{text}"
    call = Call("1", "Tool", kind, command=text, paths=(text,), url=f"https://{text}")
    policy = Policy(mode, allow=[kind, "tool(Tool)"], ask=["read(a/*)", "shell(a b)", "fetch(a)"])
    assert "hunter2" not in policy.judge(call, "/nowhere").reason
    assert policy.extended(deny=[kind]).judge(call, "/nowhere").action == "deny"
    if rule := suggest_rule(call, "/nowhere"):
        assert Policy(allow=[rule]).judge(call, "/nowhere").action == "allow"


@seeded
@given(st.sampled_from(["edit", "shell", "fetch", "tool"]), soup)
def test_a_rule_is_refused_or_usable(kind, pattern):
    rules = [f"{kind}({pattern})"]
    try:
        policy = Policy("full", allow=rules, deny=rules)
    except UsageError:
        return
    assert policy.judge(line("a https://b > c"), "/nowhere").reason


def disagreements(seed, count, folder):
    """Random lines that the policy allows, and with which bash then does what it must not."""
    bash, rng, runs = shutil.which("bash"), random.Random(seed), 0
    strict = Policy(allow=["shell(good *)"])
    loose = Policy("full", deny=["shell(bad *)"])
    for _ in range(count):
        command = "good " + "".join(rng.choices(PIECES, k=rng.randint(2, 8)))
        allowed = [p.judge(line(command), str(folder)).action == "allow" for p in (strict, loose)]
        if not any(allowed):
            continue
        runs += 1
        stand_ins = "good() { :; }; bad() { : > .ran; }\n"
        subprocess.run(
            [bash, "--norc", "-c", stand_ins + command],
            cwd=folder,
            env={"PATH": "/nowhere"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
        )
        made = list(folder.iterdir())
        if folder / ".ran" in made or (made and allowed[0]):
            yield command
        for path in made:
            path.unlink()
    assert runs > count / 10


@pytest.mark.parametrize("seed", [1, 2])
def test_bash_does_nothing_that_the_policy_missed(seed, tmp_path):
    assert list(disagreements(seed, 500, tmp_path)) == []
