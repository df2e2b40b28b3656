"""Shell lines, paths, rules and what git is asked."""

import os
import subprocess
from pathlib import Path

import turnkit as tk
from tests.limits.case import MIB, Case, numbered, written


def judged(call, **rules):
    verdict = tk.Policy(**rules).judge(call, os.getcwd())
    return f"{verdict.action}: {verdict.reason}"


def shell(command, **rules):
    return judged(tk.Call("1", "Bash", "shell", command=command), **rules)


def reading(*paths, **rules):
    return judged(tk.Call("1", "Read", "read", paths=paths), **rules)


def among_files(count, command):
    for number in range(min(count, 60_000)):  # More would only test the file system.
        os.mknod(str(number))
    return shell(command)


def git_with(name, text, size=0):
    subprocess.run(["git", "init", "-q"], check=True)
    written(f".git/{name}", text, size)
    return shell("git status")


def repositories(count):
    """Each is a submodule of the one before."""
    for depth in range(count):
        git = Path("m/" * depth, ".git")
        for name in ("objects", "refs"):
            (git / name).mkdir(parents=True)
        written(git / "HEAD", "ref: refs/heads/main")
        written(git / "index", "\0\0\xe0\0" + "\1" * 34 + "m\0")
    return shell("git status")


def in_folders(count):
    """Each `cd` may fail, so the last command might run in any of the folders."""
    for number in range(1, count):
        os.mkdir(str(number))
    return shell("".join(f"cd {os.getcwd()}/{n}; " for n in range(1, count)) + "cat a")


CASES = {
    "policy: line": Case(
        lambda n: shell("echo " + "x" * (n - 5)), 100_000, "allow", "too long|longer than"
    ),
    "policy: words": Case(
        lambda n: shell("echo" + " x" * (n - 2)), 5000, "allow", "5000 words", margin=3
    ),
    "policy: pipes": Case(lambda n: shell("ls" + "|wc" * n), 2000, "allow", "2000 pipes", True),
    "policy: nesting": Case(lambda n: shell("( " * n + "ls" + " )" * n), 14, "allow", "nests"),
    "policy: braces": Case(lambda n: shell("echo " + "{1..1}" * n), 16, "allow", "braces"),
    "policy: range": Case(lambda n: shell(f"echo {{1..{n}}}"), 4999, "allow", "braces|5000 words"),
    "policy: loop": Case(
        lambda n: shell(f"for f in {{1..{n}}}; do cat $f; done"), 200, "allow", "^ask"
    ),
    "policy: paths": Case(lambda n: reading(*numbered(n, "{}")), 5000, "allow", "5000 paths"),
    "policy: path": Case(lambda n: reading("a" * (n - 99)), 4096, "allow", "^ask", margin=100),
    "policy: levels": Case(
        lambda n: reading("a/" * (n - 9) + ".."), 64, "allow", "64 levels", margin=10
    ),
    "policy: long paths": Case(
        lambda n: reading(*numbered(n, "a/" * 2000 + "{}")), 5000, "allow", "5000 paths", True
    ),
    "policy: deep words": Case(lambda n: shell(f"cat {{1..{n}}}" + "/a" * 2000), 500, "allow"),
    "policy: wildcards": Case(
        lambda n: reading("a/b/" * (n // 4), deny=["read(**/a/**/b/**/c)"]), 4000, "allow"
    ),
    "policy: stars": Case(
        lambda n: reading("ab" * (n // 2), deny=["read(*a*b*c*)"]), 4000, "allow|ask"
    ),
    "policy: choices": Case(
        lambda n: reading("a", deny=[f"read({{1..{n}}})"]), 100, "allow", "100 choices"
    ),
    "policy: glob": Case(lambda n: among_files(n, "ls *x"), 50_000, "allow", "50000 files", True),
    "policy: unparsed": Case(lambda n: shell("a $(b `c ${" * (n // 11)), 100_000, "^ask", "^ask"),
    "policy: wrappers": Case(
        lambda n: shell("sudo xargs " * (n // 2) + "ls", deny=["shell(rm *)"]), 4900, "^ask", "^ask"
    ),
    "policy: range in a rule": Case(
        lambda n: reading("a", deny=[f"read({{{'1' * n}..{'1' * n}}})"]),
        500,
        "allow",
        "UsageError",
        margin=4000,
    ),
    "policy: git index": Case(lambda n: git_with("index", "", n), 64 * MIB, "allow", "^ask"),
    "policy: git config": Case(lambda n: git_with("config", " " * n + "?"), 100_000, "^ask"),
    "policy: git modules": Case(lambda n: git_with("index", "\0\0\xe0\0a" * n), 200_000, "allow"),
    "policy: git repositories": Case(repositories, 64, "allow", "^ask"),
    "policy: folders": Case(in_folders, 8, "allow", "^ask"),
}
