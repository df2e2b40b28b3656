"""A shell line's syntax tree, checked against the places where the grammar departs from bash."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from turnkit.policy.effects import Unclear

MAX_LINE = 100_000
"""The longest shell line that is parsed, in characters."""
MAX_READS = 20_000
"""How many pieces of a line the parser may read. It rereads some lines quadratically."""
MAX_PIPES = 2000
"""The most `|` characters in a line, as the parser's memory grows with their square."""

_PIECE = 256
_BASH = Language(tree_sitter_bash.language())
_BLANKS = re.compile(rb"(?:[ \t]|\\\n)*")
_BLANK_LINES = re.compile(rb"(?:[ \t\n]|\\\n)*")
_ONE_LINE = {"command", "declaration_command", "unset_command", "redirected_statement"}
_ONE_LINE |= {"file_redirect", "herestring_redirect", "variable_assignments", "negated_command"}
_TEXT = {"string", "heredoc_body", "heredoc_redirect"}
_CHAINS = {"list", "pipeline", "negated_command", "redirected_statement"}
_OPERATORS = {"&&", "||", "|", "|&", "!"}
_DELIMITER = re.compile(rb"""([\w.-]+)|'([\w. -]+)'|"([\w. -]+)"|\\([\w.-]+)""")


@dataclass
class Step:
    """A command, simple or compound, with its redirects and the operator before it."""

    operator: str
    node: Node | None
    redirects: list[Node] = field(default_factory=list)


def parse(line: str) -> tuple[Node, bytes]:
    if len(line) > MAX_LINE:
        raise Unclear(f"it is longer than {MAX_LINE} characters")
    if line.count("|") > MAX_PIPES:
        raise Unclear(f"it has more than {MAX_PIPES} pipes")
    if re.search("[\\0\\ud800-\\udfff]", line):
        raise Unclear("it is not text")
    source = line.encode()
    root = _tree(source)
    edges = source[: root.start_byte] + source[root.end_byte :]
    if root.has_error or not _BLANK_LINES.fullmatch(edges):
        raise Unclear("it is not valid shell syntax")
    nodes = [root]
    while nodes:
        nodes += (node := nodes.pop()).children
        if not _faithful(node, source):
            raise Unclear("it has spacing or a here-document that shells may read differently")
    return root, source


def _tree(source: bytes) -> Node:
    reads = 0

    def read(offset: int, _: object) -> bytes:
        nonlocal reads
        reads += 1
        return source[offset : offset + _PIECE] if reads <= MAX_READS else b""

    root = Parser(_BASH).parse(read).root_node
    if reads > MAX_READS:
        raise Unclear("it is too intricate to parse")
    return root


def _faithful(node: Node, source: bytes) -> bool:
    """The grammar skips some characters that bash does not, and joins some lines."""
    if node.type == "comment":
        before = source[max(node.start_byte - 2, 0) : node.start_byte]
        return before[-1:] in b" \t\n;" and before != b"\\\n"
    if node.type == "heredoc_redirect":
        return _ends_as_in_bash(node, source)
    if node.type in _TEXT or not node.children:
        return True
    blank = _BLANKS if node.type in _ONE_LINE else _BLANK_LINES
    starts = [node.start_byte, *(child.end_byte for child in node.children)]
    ends = [*(child.start_byte for child in node.children), node.end_byte]
    return all(blank.fullmatch(source, start, end) for start, end in zip(starts, ends, strict=True))


def _ends_as_in_bash(heredoc: Node, source: bytes) -> bool:
    parts = {child.type: child for child in heredoc.children}
    start = parts["heredoc_start"]
    if not (word := _DELIMITER.fullmatch(source, start.start_byte, start.end_byte)):
        return False
    head = [c for c in heredoc.children if c.type not in ("heredoc_body", "heredoc_end")]
    body = source.find(b"\n", start.end_byte) + 1
    indent = rb"\t*" if "<<-" in parts else b""
    closing = re.compile(b"^" + indent + re.escape(word[word.lastindex or 0]) + b"$", re.M)
    end = closing.search(source, body)
    if not end or end.end() != heredoc.end_byte or head[-1].end_byte >= body:
        return False
    gaps = zip(
        [child.end_byte for child in head],
        [*(child.start_byte for child in head[1:]), body - 1],
        strict=True,
    )
    return all(_BLANKS.fullmatch(source, *gap) for gap in gaps)


def steps(statement: Node) -> list[Step]:
    """A statement's commands from left to right.

    The grammar hangs a redirect on a whole list and nests what follows a here-document inside
    it, so its grouping says nothing of where a command runs.
    """
    found: list[Step] = []
    operator = ";"
    for node in _flattened(statement):
        if node.type in _OPERATORS:
            operator = node.type
        elif not node.type.endswith("_redirect"):
            found.append(Step(operator, node))
            operator = ""
        elif operator:
            found.append(Step(operator, None, [node]))
            operator = ""
        else:
            found[-1].redirects.append(node)
    return found


def _flattened(statement: Node) -> Iterator[Node]:
    pending = [statement]
    while pending:
        node = pending.pop()
        if node.type in _CHAINS:
            pending += reversed(node.children)
        elif node.type != "comment":
            yield node
            if node.type == "heredoc_redirect":
                pending += reversed(_after_heredoc(node))


def _after_heredoc(heredoc: Node) -> list[Node]:
    """The redirects and commands on a here-document's first line."""
    if heredoc.children_by_field_name("argument"):
        raise Unclear("it has arguments after a here-document")
    own = ("heredoc_start", "heredoc_body", "heredoc_end", "<<", "<<-", "file_descriptor")
    return [child for child in heredoc.children if child.type not in own]
