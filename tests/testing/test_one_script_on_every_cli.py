import os
import subprocess
from pathlib import Path

import pytest

from turnkit.testing import Delegate, Edit, Plan, Read, ScriptedModel, Shell, Think, Write

TOOLS = Path(__file__).parents[2] / ".tools/node_modules/.bin"
ARGUMENTS = {
    "claude": ["--print", "--allowedTools=Bash,Edit,Write"],
    "codex": ["exec", "--skip-git-repo-check", "--sandbox=danger-full-access"],
    "opencode": ["run"],
}


@pytest.mark.parametrize(
    ("provider", "flags"),
    [*((provider, []) for provider in ARGUMENTS), ("codex", ["--model=gpt-6.1-sol"])],
    ids=[*ARGUMENTS, "codex-with-javascript-tools"],
)
def test_one_script_drives_the_real_cli(provider, flags, tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    (work / "sum.py").write_text("def add(a, b):\n    return a - b  # Wrong.\n")
    with ScriptedModel(
        [Think("Look first."), "Looking.", Read("sum.py"), Plan("Read", "Fix")],
        [Edit("sum.py", "a - b", "a + b"), Write("notes.txt", "fixed\n")],
        Delegate("Check the fix.", Shell("cp sum.py copy.py"), "The child is content."),
        "All done.",
    ) as model:
        env = {"PATH": os.environ["PATH"]}  # Codex's launcher needs Node.
        for each in (*ARGUMENTS, "embedded"):
            env |= model.env(each, tmp_path / "home")
        output = subprocess.check_output(
            [TOOLS / provider, *ARGUMENTS[provider], *flags, "Fix"],
            cwd=work,
            env=env,
            stdin=subprocess.DEVNULL,
            text=True,
            timeout=150,
        )

    assert "All done." in output
    assert (work / "copy.py").read_text() == "def add(a, b):\n    return a + b  # Wrong.\n"
    assert (work / "notes.txt").read_text() == "fixed\n"
    assert [(request.prompt, request.step) for request in model.requests] == [
        ("Fix", 0),
        ("Fix", 1),
        ("Fix", 2),
        ("Check the fix.", 0),
        ("Check the fix.", 1),
        ("Fix", 3),
    ]
    assert any("return a - b" in text for text in model.requests[1].results)
    assert "The child is content." in model.requests[-1].text
