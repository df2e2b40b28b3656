import json
import re

import click
from hypothesis import given, settings
from hypothesis import strategies as st

import turnkit as tk
from turnkit.app.display.lines import subject
from turnkit.app.display.markdown import MAX_BLOCK, Blocks, render
from turnkit.app.display.screen import Screen
from turnkit.app.display.text import json_line, one_line, safe
from turnkit.app.display.transcript import Transcript
from turnkit.core.events import PlanStep

quick = settings(derandomize=True, max_examples=60, deadline=None)
PIECES = ["\n", "\n\n", "```", "~~~", "- ", "  ", "word", "|", "\x1b[2J", "\x9b", "\r", "&#13;"]
PIECES += ["&#x202e;", "\u202e", "[a](b)", "<http://c>", "![a](b)", "\x07"]
texts = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def split(text, size):
    blocks = Blocks()
    deltas = (text[start : start + size] for start in range(0, len(text), size))
    return [*(block for delta in deltas for block in blocks.feed(delta)), blocks.unfinished]


@quick
@given(texts)
def test_no_text_acts_on_a_terminal(text):
    rendered = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(render(text, 40)))
    assert not ACTIVE.search(safe(text) + one_line(text) + rendered + json_line(text).decode())
    assert json.loads(json_line(text)) == text


@quick
@given(texts, st.integers(1, 9))
def test_blocks_lose_nothing_however_the_text_is_cut(text, size):
    assert split(text, size) == split(text, 10_000)
    assert "".join(split(text, size)) == text


def test_markup_and_html_stay_text():
    text = "List<String> [bold red]x[/] :smile:"
    assert click.unstyle(render(text, 80)[0]) == text


def test_a_blank_line_does_not_end_code_or_a_list_item():
    code, item = "````\na\n```\n\nb\n````\n\n", "- one\n\n  more\n\n"
    assert split(code + item + "End\n", 3) == [code, item, "End\n"]


def test_no_block_grows_with_the_answer():
    code, table = "```py\n" + "x = 1\n" * 10_000, "| a |\n|---|\n" + "| 1 |\n" * 10_000
    for text, opening in ((code, "```py\n"), (table, "| a |\n|---|\n"), ("word " * 20_000, "word")):
        for size in (50, len(text)):
            blocks = split(text, size)
            assert all(len(block) <= 3 * MAX_BLOCK for block in blocks)
            assert all(block.startswith(opening) for block in blocks)


def test_a_search_shows_its_pattern_once():
    def search(*paths, **input):
        return subject(tk.Call("1", "Tool", "search", input, paths=paths), "/repo")

    assert search("./**/*.py", pattern="**/*.py") == "**/*.py"
    assert search("/repo/*", pattern="*", path="/repo") == "*"
    assert search("/repo/src", "/repo/src/*.c", pattern="x", path="/repo/src", glob="*.c") == (
        "x in src *.c"
    )


async def test_a_plan_is_shown_in_place_of_its_call(tmp_path):
    with (tmp_path / "out").open("w") as stream:
        show = Transcript(Screen(stream), "/repo")
        await show(tk.PlanUpdated((PlanStep("Look", "pending"),)))
        await show(tk.ToolCall("1", "TodoWrite", "other", "completed", {}))
    assert (tmp_path / "out").read_text() == "○ Look\n"
