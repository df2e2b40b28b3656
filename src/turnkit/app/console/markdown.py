"""Markdown as a tree of a few harmless elements. No HTML is ever made, here or in the page."""

import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

MAX_MARKDOWN = 50_000
"""Characters of a message that are read as Markdown. A longer one is plain text."""
MAX_DEPTH = 40
"""Elements within each other. Deeper ones give their text to the one around them."""

Node = list[Any]
"""A tag, its attributes, and then its children, which are nodes or text."""

# Each use of a reference would repeat its address, however long.
_parser = MarkdownIt("js-default", {"html": False}).disable("reference")


def plain(text: str) -> Node:
    return ["div", {}, ["p", {}, text]]


def tree(text: str) -> Node:
    if len(text) > MAX_MARKDOWN or _most_cells(text) > len(text):
        return plain(text)
    root: Node = ["div", {}]
    _grow([root], _parser.parse(text))
    return root


def _most_cells(text: str) -> int:
    """A table's short rows are filled up with empty cells, until a blank line ends it."""
    cells = width = 0
    for line in re.split(r"\r\n?|\n", text):
        width = max(width, line.count("|")) if line.strip(" \t") else 0
        cells += width
    return cells


def _grow(path: list[Node], tokens: list[Token]) -> None:
    for token in tokens:
        parent = path[-1]
        if token.nesting < 0:
            path.pop()
        elif token.nesting > 0 and (token.hidden or len(path) > MAX_DEPTH):
            path.append(parent)
        elif token.nesting > 0:
            kept = {name: value for name, value in token.attrs.items() if name in ("href", "start")}
            parent.append(node := [token.tag, kept])
            path.append(node)
        elif token.type == "inline":
            _grow(path, token.children or [])
        else:
            parent.append(_leaf(token))


def _leaf(token: Token) -> Node | str:
    match token.type:
        case "fence" | "code_block":
            return ["pre", {}, token.content.removesuffix("\n")]
        case "code_inline":
            return ["code", {}, token.content]
        case "softbreak" | "hardbreak":
            return "\n"
        case "hr":
            return ["hr", {}]
        case "image":
            return f"[image: {token.content}] ({token.attrs['src']})"
    return token.content
