import pytest

from turnkit.core.calls import Call
from turnkit.policy import Policy


@pytest.fixture
def workspace(tmp_path):
    """A small repository with a secret, and symlinks to it and to a folder outside."""
    root = tmp_path / "repo"
    for name in ("README.md", ".env", ".env.example", "src/app.py", "vault/plan.txt", "../out/f"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("text\n")
    for name in ("objects", "refs", "hooks"):
        (root / ".git" / name).mkdir(parents=True)
    (root / ".git/HEAD").write_text("ref: refs/heads/main\n")
    (root / "exit").symlink_to(tmp_path / "out")
    (root / "notes.cfg").symlink_to(".env")
    return root


@pytest.fixture
def shell(workspace):
    """The action for a shell line under `Policy(mode, **rules)`."""

    def judge(line, mode="ask", cwd=None, **rules):
        call = Call("1", "Bash", "shell", command=line, cwd=cwd)
        return Policy(mode, **rules).judge(call, str(workspace)).action

    return judge
