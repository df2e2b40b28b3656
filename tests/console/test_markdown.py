"""Markdown becomes a bounded tree of known elements, whatever the text."""

from hypothesis import given, settings
from hypothesis import strategies as st

from turnkit.app.console.markdown import MAX_DEPTH, tree

TAGS = "div p em strong s a code pre ul ol li blockquote hr table thead tbody tr th td"
PIECES = [
    *("*", "**", "~~", "`", "```", "> ", "- ", "1. ", "# ", "\n", "\n\n", " ", "word", "---"),
    *(
        "<img src=x>",
        "<script>",
        "&lt;",
        "![a](b)",
        "[a](b 't')",
        "|a|\n|:-|\n",
        "*a " * 60,
        "b* " * 60,
    ),
]


def elements(node, depth=0):
    if not isinstance(node, str):
        tag, attributes, *children = node
        yield tag, attributes, depth
        for child in children:
            yield from elements(child, depth + 1)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_only_known_elements_are_made(text):
    for tag, attributes, depth in elements(tree(text)):
        assert tag in [*TAGS.split(), *(f"h{level}" for level in range(1, 7))]
        assert attributes.keys() <= {"href", "start"}
        assert depth <= MAX_DEPTH + 1


def test_a_table_is_kept_unless_it_is_mostly_cells_that_nobody_wrote():
    head = "|a" * 20 + "\n" + "|-" * 20 + "\n"
    assert tree(head + ("|b" * 20 + "\n") * 50 + "\n" + "c\n" * 500)[2][0] == "table"
    assert tree(sparse := head + "b\n" * 50) == ["div", {}, ["p", {}, sparse]]
