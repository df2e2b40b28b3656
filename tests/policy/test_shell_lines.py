import subprocess

import pytest

from turnkit.policy import paths

READ_ONLY = r"""
pwd && ls -la
cat README.md | head -n 20; tail -5 src/app.py
nl -ba src/app.py | sed -n '1,200p'
sed -n -e '/^def /,/^$/p' -e 's/a/b/g' src/app.py
wc -l src/*.py *.md | sort -nr | uniq -c
rg --files -g '!*.lock' | head
rg -n '/api/users|\.env' . -g '*.{py,md}'
rg -n "def main$" 2>/dev/null || true
grep -rn TODO src
grep -r --include='*.py' TODO .
find . -maxdepth 2 \( -name '*.py' -o -name .env \) -not -path './.git/*' -print
git status --short && git log --oneline -n 5 && git diff HEAD~1..HEAD --stat
git --no-pager -C src show HEAD:README.md; git ls-files; git branch --show-current
cd src && cat ../README.md
cd src && cat app.py 2>&1 | cat - ../README.md
(cd src); cat README.md >&2
LC_ALL=C timeout 5 /bin/ls {src,vault}
bash -c 'ls src'
diff <(ls src) <(ls vault)
[ -f README.md ] && printf '%s\n' yes # a comment
if test -d src; then wc -l < README.md; fi
find . -type f | sed 's#^\./##; s|/[^/]*$||' | sort
git ls-files | awk -F/ '{print $1}'; awk 'NR>=1 && NR<=40 {print NR": "$0}' README.md
set -euo pipefail; tree src -L 2
find src -name '*.py' -exec wc -l {} + -o -exec wc {} \;
for f in README.md src/*.py; do printf '%s\n' "== $f"; [ -f "$f" ] && sed -n 1,80p "${f}"; done
for d in src vault; do echo "$d:"; for file in $d/*; do head $file; done; done
"""

NOT_READ_ONLY = r"""
find . -delete
find . -exec ls {} +
find . -fprint x
find -L . -name f
find .. -name f
rg --pre sh x
rg -z x
rg x ..
rg -e x /etc/passwd
sort -o x README.md
sort -ro x README.md
sort --compress-program=sh README.md
uniq README.md x
sed -i s/a/b/ README.md
sed -n 'w x' README.md
sed '1e id' README.md
sed 's/a/b/e' README.md
sed 's/a/b/w x' README.md
sed -n '1p;r /etc/passwd' README.md
git diff --output=x
git diff --outp=x
git diff /etc/passwd README.md
git -c core.pager=sh log
git -C .. status
git grep -Osh x
git branch new
printf -v PATH x
./ls
PATH=. ls
PATH=.; ls
export GIT_DIR=x
env LD_PRELOAD=x ls
GIT_EXTERNAL_DIFF=x sh -c 'git diff'
for PATH in .; do ls; done
ls() { cat; }
echo {PATH}>/dev/null
echo $TOKEN
cat <<< $TOKEN
echo $(touch x)
cat <(touch x)
> x
ls >> x
ls >& x
ls > /dev/null ..
ls < README.md > /dev/stdin
ls 1< README.md > /dev/stdout
ls < README.md 2>&0 > /dev/stderr
cat < /dev/tcp/example.invalid/80
cat exit/f
cat e*/f
cat {src,..}/x
cat ~/x
cat /proc/self/cwd/README.md
cd .. && ls
cd && ls
cd src; cat ../out/f
cd src || cat ../out/f
cd src | cat ../out/f
! cd src && cat ../out/f
cd src && ls || ! cat ../out/f
ls | xargs cat
sudo ls
ls 'unclosed
sed 's#a#b#w x' README.md
sed 's|a|b|e' README.md
awk '{print > "x"}' README.md
awk '{print | "sh"}' README.md
awk 'BEGIN {system("id")}'
awk -f README.md
awk '{print}' ../out/f
set -a
find . -exec wc -l {} + -delete
find . -exec wc --files0-from {} \;
find .. -exec wc {} +
for f in README.md ../out/f; do cat $f; done
for f in -o; do sort $f x; done
for f in 'README.md ../out/f'; do cat $f; done
for f in x; do ls > $f; done
for f in src; do ls; done; ls $f/etc
for f in src; do sh -c 'ls $f/etc'; done
for f in src; do ls $f{1,2}/etc; done
for f in src; do ls $fx/etc; done
for f in src; do for f in ..; do :; done; ls $f; done
for f in src; do eval 'for f in ..; do :; done'; ls $f; done
for path in .; do ls; done
"""

SECRET = r"""
cat .env
cat .e"n"\v
cat .en?
cat .{env,x}
cat *.cfg
cat < .env
cd src && head ../.env
grep -r KEY .
grep -r --include='.e*' KEY
rg --hidden KEY
rg -uu KEY
rg -g '*' KEY
git show HEAD:.env
for f in README.md .env; do cat $f; done
"""

PUSHES = r"""
git push
git -C x push origin
/usr/bin/git push
"g"i\t $'\x70ush'
{git,push}
{,git} push
A=1 git > x push
ls; ls && ls | git push &
(git push)
echo "$(git push)"
echo `git push`
echo `ls` `git push`
echo ${x:-`git push`}
cat <(git push)
ls > $(git push)
x=$(git push)
env -i A=1 git push
env -S 'git push'
sudo -u me nohup git push
timeout -s KILL 5 git push
command git push
exec git push
time { git push; }
ls | xargs -n1 git push
uv run git push
sh -c 'git push'
sudo bash -o pipefail -c "ls && git push"
eval git push
trap 'git push' EXIT
find . -exec git push \;
for a in b; do git push; done
case a in a) git push;; esac
f() { git push; }
git push 'unclosed
"""


def each(lines):
    return pytest.mark.parametrize("line", lines.strip().splitlines())


@each(READ_ONLY)
def test_read_only_lines_run_in_plan_mode(line, shell):
    assert shell(line, "plan") == "allow"


@each(NOT_READ_ONLY)
def test_other_lines_do_not(line, shell):
    assert [shell(line, mode) for mode in ("plan", "ask", "full")] == ["deny", "ask", "allow"]


@each(SECRET)
def test_secrets_ask_even_if_the_command_is_allowed(line, shell):
    assert shell(line, "plan") == shell(line, allow=["shell"]) == "ask"
    assert shell(line, "full", deny=["read(.env)"]) == "deny"


@each(PUSHES)
def test_a_deny_rule_sees_through_disguises(line, shell):
    assert shell(line, "full", allow=["shell"], deny=["shell(git push *)"]) == "deny"


@pytest.mark.parametrize(
    ("line", "action"),
    [
        ("git $VERB", "ask"),
        ("for v in status; do read v; git $v; done", "ask"),
        ("$PROGRAM push", "ask"),
        ("sudo $LINE", "ask"),
        ("echo push | sudo xargs git", "ask"),
        ("echo push | xargs git", "ask"),
        ("cat script | sh", "ask"),
        ("source <(cat script)", "ask"),
        ('sh -c "$LINE"', "ask"),
        ("echo git push $HOME", "allow"),
        ("ls | xargs wc", "allow"),
        ("git commit -m 'git push'", "allow"),
        ("for f in *.py; do wc $f; done", "allow"),
        ("cat <<'END'\n$(git push)\nEND", "allow"),
        ("cat <<END\n`git push`\nEND", "deny"),
        ("cat <<END | git push\nEND", "deny"),
        ("sh <<'END'\ngit push\nEND", "deny"),
        ("gi\\\nt push", "deny"),
        ("ls\n\\git push", "deny"),
        ("ls\n\\\ngit push", "deny"),
    ],
)
def test_full_mode_asks_only_where_a_rule_could_apply(line, action, shell):
    assert shell(line, "full", deny=["shell(git push *)"]) == action
    assert shell(line, "full", deny=["tool(refund)", "delegate"]) == "allow"


@pytest.mark.parametrize(
    ("line", "action"),
    [
        ("pytest", "allow"),
        ("cd src && CI=1 pytest -q 2>&1 | tail -5 > log", "allow"),
        ("cat > src/new.py <<'END'\nprint('$x')\nEND\npytest", "allow"),
        ("pytest; rm x", "ask"),
        ("pytest $ARGS", "ask"),
        ("pytestx", "ask"),
        ("./pytest", "ask"),
        ("PYTHONPATH=x pytest", "ask"),
        ("pytest --config=.env", "ask"),
        ("pytest > ../log", "ask"),
        ("cd .git && pytest > config", "ask"),
        ("ls > --pre=sh; rg x *", "ask"),
        ("find . -exec rm {} +", "ask"),
        ("make docs/html", "allow"),
        ("make docs/../x", "ask"),
        ("make docs/html install", "ask"),
    ],
)
def test_every_part_must_be_allowed(line, action, shell):
    rules = ["shell(pytest *)", "shell(find *)", "shell(make docs/*)"]
    assert shell(line, "edit", allow=rules) == action


@pytest.mark.parametrize(
    ("rule", "line", "action"),
    [
        ("edit(vault/**)", "rm -rf vault", "deny"),
        ("edit(vault/**)", "cd vault && sed -i s/a/b/ plan.txt", "deny"),
        ("edit(vault/**)", "dd of=vault/x", "deny"),
        ("edit(vault/**)", "sudo tee v*/plan.txt", "deny"),
        ("edit(vault/**)", "> vault/x", "deny"),
        ("edit(vault/**)", "rm $FILE", "ask"),
        ("edit(vault/**)", "cd $DIR && rm x", "ask"),
        ("edit(vault/**)", "cat vault/plan.txt", "allow"),
        ("edit", "rm x", "deny"),
        ("edit", "ls | xargs rm", "deny"),
        ("edit", "pytest src", "allow"),
        ("read(vault/**)", "python vault/plan.txt", "deny"),
        ("read(vault/**)", "rg text", "deny"),
        ("read(vault/**)", "rg text src", "allow"),
        ("read(.env)", "rg text", "allow"),
        ("fetch(example.invalid)", "curl https://example.invalid/x", "deny"),
        ("shell(rm -rf *)", "rm x -f -r", "deny"),
        ("shell(rm -rf *)", "rm -f x", "allow"),
        ("shell(git push --force *)", "git push origin --forc", "deny"),
    ],
)
def test_deny_rules_catch_what_a_command_names(rule, line, action, shell):
    assert shell(line, "full", deny=[rule]) == action


def test_the_calls_own_folder_counts(shell):
    assert shell("cat ../README.md", cwd="src") == "allow"
    assert shell("pytest", cwd="exit", allow=["shell(pytest)"]) == "ask"


def test_a_glob_that_expands_to_an_option_asks(shell, workspace):
    (workspace / "src/--pre=sh").touch()
    assert shell("rg x *", cwd="src") == "ask"


@pytest.mark.parametrize(
    "line",
    [
        "ls " + "a" * 200_000,
        "ls " + "a " * 6000,
        "ls|" * 20_000 + "ls",
        "( " * 500 + "ls" + " )" * 500,
        "ls " + ")" * 90_000,
        "env " * 500 + "ls",
        "eval " * 500 + "ls",
        "echo {1..999999999}",
        "echo " + "{a,b}" * 50,
    ],
    ids=lambda line: line[:12],
)
def test_past_a_bound_a_line_asks(line, shell):
    assert shell(line) == shell(line, "full", deny=["shell(rm *)"]) == "ask"


def test_a_search_too_large_to_check_asks(shell, monkeypatch):
    monkeypatch.setattr(paths, "MAX_ENTRIES", 0)
    assert shell("grep -r x src") == "ask"
    assert shell("rg x -g '*.py'") == "allow"
    assert shell("rg x -g '*.py'", deny=["read(vault)"]) == "ask"


@pytest.fixture
def git(workspace, tmp_path):
    def run(*arguments):
        env = {"HOME": str(tmp_path), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", *arguments]
        subprocess.run(command, cwd=workspace, env=env, check=True, capture_output=True)

    run("init")
    run("remote", "add", "origin", "../out")
    run("commit", "--allow-empty", "-m", "First")
    return run


@pytest.mark.parametrize(
    "key", ["core.fsmonitor", "diff.external", "filter.x.clean", "include.path", "core.worktree"]
)
def test_git_asks_if_the_repositorys_config_could_run_code(key, git, shell):
    assert shell("git status") == "allow"
    git("config", key, "x")
    assert shell("git status") == "ask"


def test_git_asks_if_a_hook_would_run(git, shell, workspace):
    git("config", "core.hooksPath", "src")
    assert shell("git status") == "allow"
    (workspace / "src/post-index-change").touch()
    assert shell("git status") == "ask"


def test_git_asks_in_a_nested_bare_repository(git, shell):
    git("init", "--bare", "src/bare")
    assert shell("git log") == "allow"
    assert shell("cd src/bare/refs && git log") == shell("git -C src/bare log") == "ask"


@pytest.mark.parametrize("make", [("worktree", "add", "inner"), ("clone", ".", "inner")])
def test_git_inspects_the_repositories_that_status_enters(make, git, shell):
    git(*make)
    git("add", "inner")
    assert shell("git status") == shell("git -C inner status") == "allow"
    git("-C", "inner", "config", "core.fsmonitor", "x")
    assert shell("git status") == shell("git -C inner status") == "ask"


def test_a_long_here_document_is_understood(shell):
    body = "print('é', f(x) > 1)  # $naïve\n" * 3000
    assert shell(f"cat > src/new.py <<'END'\n{body}END\n", "edit") == "allow"
