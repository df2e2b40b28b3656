"""Makes the commands that rules files allow ask like any other.

Codex has no switch for its rules, but the strictest one wins, and it reads those of the project in
which a thread opens. So the thread opens in a private stand-in with stricter copies, then moves.
"""

import re
from pathlib import Path

from turnkit.runtime.driver import Launch
from turnkit.runtime.drivers.codex.home import codex_home
from turnkit.turn.guidance import project_folders

_SYSTEM = Path("/etc/codex")
_RULE = re.compile(rb"\bprefix_rule\b")
_ASKING_RULE = b"""\
def asking_rule(pattern, decision = "allow", **rest):
    prefix_rule(pattern = pattern, decision = "prompt" if decision == "allow" else decision, **rest)
"""


def opening_folders(launch: Launch, scratch: str) -> list[Path]:
    """The project in which the thread opens, from its root down."""
    project = project_folders(launch.cwd)
    trusted = [folder / ".codex" for folder in project] if launch.trust_project else []
    layers = [_SYSTEM, codex_home(launch.env), *trusted]
    files = [file for layer in layers for file in layer.glob("rules/*.rules") if file.is_file()]
    if not files:
        return project
    folders = [Path(scratch).resolve().joinpath(*["project"] * n) for n in range(len(trusted) + 1)]
    for folder, original in zip(folders, trusted, strict=False):
        (folder / ".codex").mkdir(parents=True)
        for entry in original.glob("*"):
            (folder / ".codex" / entry.name).symlink_to(entry)
    (folders[0] / ".git").mkdir()
    (folders[0] / ".git/HEAD").write_text("ref: refs/heads/main\n")
    (copies := folders[-1] / ".codex/rules").mkdir(parents=True)
    for number, file in enumerate(files):
        stricter = _RULE.sub(b"asking_rule", file.read_bytes())
        (copies / f"{number}.rules").write_bytes(_ASKING_RULE + stricter)
    return folders
