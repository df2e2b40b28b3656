"""Any shell line gets a verdict, and any rule is refused or usable. No line is run."""

import os
import shlex
from contextlib import suppress

from tests.policy.test_properties import PIECES, WRAPPERS, line
from turnkit.core.calls import Call
from turnkit.core.errors import UsageError
from turnkit.policy import Policy, suggest_rule

WORKSPACE = os.environ["HOME"]  # Temporary. A search would walk the nearest folder that exists.
POLICY = Policy("edit", allow=["shell(good *)"], deny=["shell(git push *)", "read(**/*.key)"])
LINES = [
    "".join(PIECES),
    "cd a && for f in a{1..3} b; do sed -n 's/a/b/p' $f; done >out 2>&1",
    "git -C a log --oneline -- '*.py' | sort -o x; rg -g '*.k' --hidden a ~/b [a-c]?",
    "cat <<E\n$(ls $'\\x41\\u00e9')\nE\ncase a in a) f() { :; };; esac",
    *(each.format("git push", q=shlex.quote("git push")) for each in WRAPPERS),
]
RULES = ["shell(git 'a b' ~/x *)", "edit(src/**/{a,b{1..3}}/[!a-c]?.py)", "read(~/a\\*)"]
RULES += ["fetch(*.a.test)", "tool(mcp__*)", "Bash(ls:*)", "search(/a/[[:alpha:]]*)"]
CALLS = [
    line("git 'a b' src/a > src/x/a/d1.py"),
    Call("1", "Grep", "search", paths=("src/*.{c,h}",)),
    Call("1", "Fetch", "fetch", url="https://b.a.test"),
]


def seeds(name):
    return map(str.encode, LINES if name == "shell" else RULES)


def check(name, data):
    text = data.decode(errors="surrogateescape")
    if name == "shell":
        POLICY.judge(line(text), WORKSPACE)
        suggest_rule(line(text), WORKSPACE)
        return
    policies = []
    with suppress(UsageError):
        policies = [Policy(allow=[text]), Policy(deny=[text])]
    for policy in policies:
        for call in CALLS:
            policy.judge(call, WORKSPACE)
