import asyncio
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from turnkit import process
from turnkit.core.messages import Image
from turnkit.core.schema import ShapeError
from turnkit.plugins import Workspace, files, workspace
from turnkit.policy import Policy
from turnkit.turn.context import Context
from turnkit.turn.gate import Gate
from turnkit.turn.guidance import MAX_GUIDANCE_BYTES
from turnkit.turn.ledger import Ledger
from turnkit.turn.tools import ToolOutput, toolset

TOOLS = toolset(Workspace().tools())
BOM = b"\xef\xbb\xbf"


class Folder(Context):
    """A context with real children and no turn around it."""

    async def spawn(self, argv, **options):
        child = await process.spawn(argv, cwd=self.cwd, env={"PATH": os.defpath}, **options)
        self.deps.append(child)
        return child

    async def keep(self, child):
        pass

    async def call(self, tool, /, **input):
        return await TOOLS[tool].invoke(input, self)

    async def lines(self, tool, /, **input):
        output = await self.call(tool, **input)
        assert not output.failed, output.text
        return output.text.split("\n")

    async def refusal(self, tool, /, **input):
        output = await self.call(tool, **input)
        assert output.failed
        return output.text


@pytest.fixture
def root(tmp_path):
    (tmp_path / "repo").mkdir()
    return tmp_path / "repo"


@pytest.fixture
async def folder(root):
    turn = SimpleNamespace(
        boundary=None, setup=SimpleNamespace(policy=Policy()), cwd=str(root), callers=[]
    )
    turn.ledger, turn.gate = Ledger(), Gate(turn)
    yield (folder := Folder(deps=[], cwd=str(root), _turn=turn))
    for child in folder.deps:
        await child.kill()


def lay(root, contents):
    for name, data in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data if isinstance(data, bytes) else data.encode())


def alive(pid_file):
    return Path("/proc", pid_file.read_text().strip()).exists()


def test_calls_are_described_for_the_gate(root):
    def described(tool, **input):
        return TOOLS[tool].describe("1", input, str(root))

    edit = described("edit", path="a.py", old="x\n", new="y\n")
    assert (edit.kind, edit.standing, edit.paths) == ("edit", "judged", (f"{root}/a.py",))
    assert edit.diff.endswith("-x\n+y\n")
    assert described("write", path="a.py", content="z\n").diff.endswith("+z\n")
    assert described("search", pattern="x").paths == (str(root),)
    assert described("read", path="~/x").paths == (os.path.expanduser("~/x"),)
    assert described("shell", command="ls").command == "ls"
    with pytest.raises(ShapeError, match="NUL"):
        described("read", path="a\0b")


@pytest.mark.parametrize(
    ("tool", "input", "action"),
    [
        ("read", {"path": "a.py"}, "allow"),
        ("search", {"pattern": "x"}, "allow"),
        ("write", {"path": "a.py", "content": ""}, "allow"),
        ("read", {"path": ".env"}, "ask"),
        ("search", {"pattern": "x", "path": ".env"}, "ask"),
        ("write", {"path": "out/../a.py", "content": ""}, "ask"),
        ("shell", {"command": "make"}, "ask"),
    ],
)
def test_the_policy_judges_what_a_call_would_touch(root, tool, input, action):
    lay(root, {".env": "KEY=1", "../elsewhere/x": ""})
    (root / "out").symlink_to("../elsewhere")
    call = TOOLS[tool].describe("1", input, str(root))
    assert Policy("edit").judge(call, str(root)).action == action


async def test_read_numbers_and_pages_lines(root, folder):
    lay(root, {"a": BOM + b"one\r\ntwo\x0c\r\nthree", "empty": ""})
    assert await folder.lines("read", path="a") == ["1\tone", "2\ttwo\x0c", "3\tthree"]
    assert await folder.lines("read", path="a", offset=2, limit=1) == [
        "2\ttwo\x0c",
        "[There is more: read on with offset=3.]",
    ]
    assert await folder.lines("read", path="a", offset=2**62) == ["[The file has 3 lines.]"]
    assert await folder.lines("read", path="empty") == ["[The file has 0 lines.]"]


async def test_read_is_bounded(root, folder):
    lay(root, {"wide": ("x" * 10_000 + "\n") * 100, "huge": ""})
    *shown, more = await folder.lines("read", path="wide")
    assert sum(map(len, shown)) <= files.MAX_OUTPUT_CHARS
    assert shown[0].endswith("[line cut]")
    assert f"offset={len(shown) + 1}" in more
    os.truncate(root / "huge", files.MAX_FILE_BYTES + 1)
    assert "Use the shell" in await folder.refusal("read", path="huge")


async def test_read_shows_images_and_names_what_it_cannot_show(root, folder):
    lay(root, {"photo.png": b"\xff\xd8\xff\0", "program": b"\x7fELF\0"})
    image = Image(b"\xff\xd8\xff\0", "image/jpeg")
    assert await folder.call("read", path="photo.png") == ToolOutput("", (image,))
    assert "binary" in await folder.refusal("read", path="program")
    assert "is a folder" in await folder.refusal("read", path=".")
    assert "No such file" in await folder.refusal("read", path="absent")


@pytest.mark.parametrize(
    ("tool", "input"),
    [("read", {}), ("search", {}), ("edit", {"old": "a", "new": "b"}), ("write", {"content": ""})],
)
async def test_a_fifo_is_refused_without_hanging(root, folder, tool, input):
    os.mkfifo(root / "pipe")
    assert "not a regular file" in await folder.refusal(tool, path="pipe", **input)


async def test_edit_and_write_keep_mode_bom_line_endings_and_links(root, folder):
    lay(root, {"a": BOM + b"one\r\ntwo\r\ncaf\xe9\r\n"})
    (root / "a").chmod(0o751)
    (root / "link").symlink_to("a")
    await folder.lines("edit", path="link", old="one\ntwo", new="1\n2\n3")
    assert (root / "a").read_bytes() == BOM + b"1\r\n2\r\n3\r\ncaf\xe9\r\n"
    await folder.lines("write", path="link", content="x\ny\n")
    assert (root / "a").read_bytes() == BOM + b"x\r\ny\r\n"
    assert (root / "a").stat().st_mode & 0o777 == 0o751
    await folder.lines("write", path="new/deep/b", content="é\n")
    assert (root / "new/deep/b").read_bytes() == "é\n".encode()
    assert sorted(os.listdir(root)) == ["a", "link", "new"]


@pytest.mark.parametrize(("old", "said"), [("b", "is not in"), ("aa", "than once"), ("", "empty")])
async def test_an_unclear_edit_changes_nothing(root, folder, old, said):
    lay(root, {"a": "aaa"})
    assert said in await folder.refusal("edit", path="a", old=old, new="x")
    assert (root / "a").read_text() == "aaa"


async def test_a_failed_write_leaves_the_file_whole(root, folder, monkeypatch):
    def full(fd):
        raise OSError(28, "No space left on device")

    lay(root, {"a": "before"})
    monkeypatch.setattr(os, "fsync", full)
    assert await folder.refusal("write", path="a", content="after") == (
        f"No space left on device: {root}/a"
    )
    assert [path.read_text() for path in root.iterdir()] == ["before"]


async def test_concurrent_edits_all_land(root, folder):
    lay(root, {"a": "".join(f"<{n}>" for n in range(20))})
    await asyncio.gather(
        *(folder.lines("edit", path="a", old=f"<{n}>", new=".") for n in range(20))
    )
    assert (root / "a").read_text() == "." * 20


PIECES = st.lists(st.sampled_from(["a", "é", "\n", "\r\n"]), max_size=6).map("".join)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(PIECES, PIECES, PIECES)
def test_an_edit_changes_no_other_byte(tmp_path_factory, head, old, tail):
    assume(old)
    path = tmp_path_factory.getbasetemp() / "mixed"
    path.write_bytes(f"{head}!{old}{tail}".encode())
    files.edit(str(path), "!" + old.replace("\r", ""), "X")
    assert path.read_bytes() == f"{head}X{tail}".encode()


async def test_search_skips_secrets_binaries_links_and_fifos(root, folder):
    lay(root, {"a.py": BOM + b"key\r\n", "src/b.c": "\nkey", "src/b.h": "key", "bin": b"key\0"})
    lay(root, {".env": "key", "src/.ENV.local": "key", ".git/config": "key", "../out/x": "key"})
    for name, target in {"away": "../out", "file": "../out/x", "alias": ".env"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    found = ["a.py:1:key", "src/b.c:2:key", "src/b.h:1:key"]
    assert await folder.lines("search", pattern="^key$") == found
    assert await folder.lines("search", pattern="key", glob="*.{c,py}") == found[:2]
    assert await folder.lines("search", glob="src/**/*.h") == ["src/b.h"]
    assert await folder.lines("search", pattern="key", glob=".env") == ["No matches."]
    assert await folder.lines("search", pattern="key", path=".env") == [".env:1:key"]
    assert "not valid" in await folder.refusal("search", pattern="(")


async def test_search_leaves_out_files_that_a_rule_guards(root, folder):
    lay(root, {"a": "x", "private/b": "x", "drafts/c": "x", "../out/d": "x"})
    folder.turn.setup.policy = Policy(deny=["read(private/**)"], ask=["read(drafts/**)"])
    assert await folder.lines("search", pattern="x") == ["a:1:x"]
    # These two were asked about as a whole before they ran.
    assert await folder.lines("search", path="drafts") == ["drafts/c"]
    assert await folder.lines("search", path="../out") == [f"{root.parent}/out/d"]


async def test_search_ignores_what_git_ignores(root, folder):
    rules = (
        "# note\n*.log\n!keep.log\nbuild/\n/top\ndoc/**/gen\nt[0-4]?\n[!a-y]z\n\\#hash\nout/**\n"
    )
    names = "a.log keep.log s/b.log s/build/x build top s/top doc/gen doc/a/b/gen s/doc/gen"
    names += " t1x t7x zz az #hash s/own own out/a/b"
    lay(root, dict.fromkeys(names.split(), ""))
    lay(root, {".gitignore": BOM + rules.replace("\n", "\r\n").encode(), "s/.gitignore": "own"})
    tracked = await folder.lines("shell", command="git init -q; git ls-files -o --exclude-standard")
    tracked.remove("")
    assert sorted(await folder.lines("search")) == tracked
    assert await folder.lines("search", path="s") == [n for n in tracked if n.startswith("s/")]


async def test_search_is_bounded_in_output_and_time(root, folder, monkeypatch):
    lay(root, {"a": ("a" * 60 + "!\n") * 1000})
    *shown, more = await folder.lines("search", pattern="a")
    assert (len(shown), more[:15]) == (files.MAX_MATCHES, "[There are more")
    monkeypatch.setattr(workspace, "SEARCH_TIMEOUT", 0.3)
    assert "Simplify the pattern" in await folder.refusal("search", pattern="(a+)+$")
    assert folder.deps[-1].returncode < 0


async def test_search_imports_nothing_from_the_workspace(root, folder):
    lay(root, {"json.py": "raise SystemExit('imported')"})
    assert await folder.lines("search") == ["json.py"]


async def test_shell_reports_output_and_status(root, folder):
    assert await folder.lines("shell", command="pwd; cat; printf e >&2") == [str(root), "e"]
    assert await folder.refusal("shell", command="printf no; exit 3") == "no\n[Exit status 3.]"
    assert await folder.lines("shell", command="true") == ["[No output.]"]


async def test_shell_keeps_both_ends_of_a_flood(folder):
    text = (await folder.call("shell", command="seq 1000000")).text
    assert len(text) < workspace.MAX_SHELL_BYTES + 100
    assert text.startswith("1\n2\n")
    assert text.endswith("\n1000000\n")
    assert "bytes left out" in text


async def test_shell_does_not_wait_for_what_it_detached(root, folder):
    await folder.lines("shell", command="sleep 600 & echo $! > pid")
    assert alive(root / "pid")


async def test_a_timeout_kills_the_command(folder):
    said = await folder.refusal("shell", command="sleep 600", timeout=0.05)
    assert said == "[Killed after 0.05 s.]"
    assert folder.deps[-1].returncode < 0


async def test_cancelling_kills_the_whole_tree(root, folder):
    command = "setsid sleep 600 & echo $! > draft; mv draft pid; wait"
    running = asyncio.create_task(folder.call("shell", command=command))
    while not (root / "pid").exists():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert not alive(root / "pid")


async def instructions(cwd):
    return await Workspace().instructions(Context(cwd=str(cwd)))


async def test_instructions_load_from_the_repository_root_down(root):
    lay(root, {"../AGENTS.md": "ABOVE", ".git/HEAD": "", "AGENTS.md": BOM + b"Top\r\nrules\r\n"})
    lay(root, {"a/CLAUDE.md": "Middle", "a/b/agents.md": "Low", "a/b/c/AGENTS.md": "BELOW"})
    (root / "a/AGENTS.md").symlink_to("CLAUDE.md")
    parts = (await instructions(root / "a/b")).split("\n\n")
    assert parts[2::2] == ["Top\nrules", "Middle", "Low"]


@pytest.mark.parametrize("target", ["../outside.md", ".env", "pipe.md"])
async def test_instructions_never_follow_a_link_to_what_the_gate_guards(root, target):
    lay(root, {".git/HEAD": "", "../outside.md": "SECRET", ".env": "SECRET"})
    os.mkfifo(root / "pipe.md")
    (root / "AGENTS.md").symlink_to(target)
    assert await instructions(root) == f"The working folder is {root}."


async def test_long_instructions_are_cut_and_say_so(root):
    lay(root, {"AGENTS.md": "x" * 10 * MAX_GUIDANCE_BYTES})
    text = await instructions(root)
    assert len(text) < MAX_GUIDANCE_BYTES + 1000
    assert text.endswith("read the file for the rest.]")
