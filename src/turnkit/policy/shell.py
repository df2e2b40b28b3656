"""From a shell line to its effects: each command and redirect, in each folder it may run in."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from msgspec.structs import replace
from tree_sitter import Node

from turnkit.core.calls import Kind
from turnkit.policy import wrappers
from turnkit.policy.commands import HARMLESS_FILES, described
from turnkit.policy.effects import Command, Effect, Fetch, Unclear, Unknown, Words
from turnkit.policy.paths import accesses
from turnkit.policy.readonly import only_counts
from turnkit.policy.syntax import MAX_LINE, Step, parse, steps
from turnkit.policy.words import Expander, substituted, unquoted

MAX_DEPTH = 16
"""How deeply groups, substitutions and wrappers may nest."""
MAX_FOLDERS = 8
"""How many folders a command may possibly run in, before its folder counts as unknown."""
MAX_LOOP = 200
"""The most values for which the body of a `for` loop is read."""

Folders = frozenset[str | None]

_SIMPLE = {"command", "declaration_command", "unset_command", "variable_assignments"}
_GROUPS = {"program", "compound_statement", "do_group", "if_statement", "elif_clause"}
_GROUPS |= {"else_clause", "subshell", "command_substitution", "process_substitution"}
_REPEATED = {"for_statement", "while_statement", "function_definition"}
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_HARMLESS_ASSIGNMENT = re.compile(
    r"(LANG|LC_[A-Z]+|TZ|TERM|COLUMNS|NO_COLOR|FORCE_COLOR|CI)=[\w.-]*|(GIT_)?PAGER=cat"
)
_LOOP_NAME = re.compile(r"[a-z]|file|dir|folder|name|pkg|mod|module")  # zsh's `path` is PATH.
_LOOP_VALUE = re.compile(r"[\w./-]+")
_UNKNOWN_VALUE = "\0"  # No line that is parsed holds one.
_PLAIN_TEST = re.compile(r"\[ [^<>`(|&;\n]* \]")


def effects_of_line(line: str, cwd: str) -> list[Effect]:
    reader = _Reader()
    reader.line(line, frozenset({cwd}))
    # Even a line of comments is a shell call, for the rules that name every one.
    return [Command("shell", guessed=True, words=()), *reader.effects]


class _Reader:
    """Walks a line. Each method takes the folders that the shell may be in, and returns them."""

    def __init__(self) -> None:
        self.effects: list[Effect] = []
        self._expander = Expander()
        self._source = b""
        self._depth = self._length = 0
        self._guessing = False
        self._variables: dict[str, str | None] = {}

    def line(self, line: str, here: Folders) -> Folders:
        outer = self._source
        try:
            self._length += len(line)
            if self._length > 2 * MAX_LINE:
                raise Unclear("it is too long")
            root, self._source = parse(line)
            return self._group(root, here)
        except Unclear as unclear:
            self._add(Unknown("shell", why=str(unclear)))
            self._guess(line, here)
            return here | {None}
        finally:
            self._source = outer

    def _guess(self, line: str, here: Folders) -> None:
        """Look for commands in text that cannot be parsed, so that a deny stays a deny."""
        if self._guessing:
            return
        text = re.sub(r"""\\\n|[\\'"\0]""", "", line[:MAX_LINE])
        self._expander = Expander() if self._depth == 0 else self._expander
        with self._guesses(), suppress(Unclear):
            for piece in re.split(r"[;&|()`\n]", text):
                self._run_everywhere(re.findall(r"[^\s<>]+", piece), here)

    @contextmanager
    def _guesses(self) -> Iterator[None]:
        before, self._guessing = self._guessing, True
        try:
            yield
        finally:
            self._guessing = before

    @contextmanager
    def _nested(self) -> Iterator[None]:
        if self._depth >= MAX_DEPTH:
            raise Unclear(f"it nests more than {MAX_DEPTH} deep")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @contextmanager
    def _knowing(self, variables: dict[str, str | None]) -> Iterator[None]:
        before, self._variables = self._variables, variables
        try:
            yield
        finally:
            self._variables = before

    def _add(self, *effects: Effect) -> None:
        self.effects += [replace(e, guessed=True) for e in effects] if self._guessing else effects

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode()

    def _group(self, node: Node, here: Folders) -> Folders:
        before = here
        with self._nested():
            for child in node.named_children:
                here = self._statement(child, here)
        return before if node.type == "subshell" else here

    def _statement(self, node: Node, here: Folders) -> Folders:
        """`here` narrows only along `cd x && ...`. Anywhere else the cd may have failed."""
        anywhere = here
        chain = steps(node)
        for step, following in zip(chain, [*chain[1:], None], strict=False):
            if step.operator in ("||", "!"):
                here = anywhere
            after = self._step(step, here)
            anywhere = _bounded(anywhere | after)
            piped = following is not None and following.operator in ("|", "|&")
            sure = step.operator in (";", "&&") and not piped
            here = _bounded(after if sure else here | after)
        return anywhere

    def _step(self, step: Step, here: Folders) -> Folders:
        node, parts = step.node, []
        simple = node is None or node.type in _SIMPLE or node.type == "variable_assignment"
        if node and simple:
            parts = node.children if node.type in _SIMPLE else [node]
        arguments: list[Node] = []
        for part in parts + step.redirects:
            arguments += self._redirect(part, here) if part.type.endswith("_redirect") else [part]
        if node and not simple:
            if arguments:
                raise Unclear("it has words after a compound command")
            return self._compound(node, here)
        words = [self._word(nodes, here) for nodes in self._joined(arguments)]
        return self._run_everywhere(words, here)

    def _run_everywhere(self, words: Sequence[str | None], here: Folders) -> Folders:
        after: set[str | None] = set()
        for cwd in here:
            expanded = [each for word in words for each in self._expander.expand(word, cwd)]
            after |= self._run(expanded, cwd)
        return frozenset(after)

    def _compound(self, node: Node, here: Folders) -> Folders:
        if node.type in _GROUPS and node.children[0].type != "((":
            return self._group(node, here)
        if node.type == "test_command" and _PLAIN_TEST.fullmatch(text := self._text(node)):
            return self.line(f"test{text[1:-1]}", here)
        if node.type not in _REPEATED:
            raise Unclear("it uses shell syntax that is not supported")
        header = [*node.children_by_field_name("variable"), *node.children_by_field_name("name")]
        values = node.children_by_field_name("value")
        words = [self._word(nodes, here) for nodes in self._joined(values)]
        if words and node.children[0].type == "for" and self._only_reads(node, words, here):
            return here
        if header:  # It changes what a variable or a program's name means.
            self._add(Command("shell", words=(node.type.partition("_")[0],)))
        with self._nested():
            for child in node.named_children:
                if child not in header + values and self._statement(child, here) != here:
                    raise Unclear("it changes folder in a loop or a function")
        return here

    def _only_reads(self, loop: Node, words: list[str | None], here: Folders) -> bool:
        """Read a loop once for each value. Other commands might change the variable, so give up."""
        name, body = self._text(loop.named_children[0]), loop.named_children[-1]
        if name in self._variables or not _LOOP_NAME.fullmatch(name):
            return False
        values = [v for cwd in here for word in words for v in self._expander.expand(word, cwd)]
        if len(values) > MAX_LOOP or not all(_LOOP_VALUE.fullmatch(v or "") for v in values):
            return False
        start = len(self.effects)
        for value in values:
            with self._knowing({**self._variables, name: value}):
                at, after = len(self.effects), self._statement(body, here)
            if after != here or self._guessing or any(map(_may_assign, self.effects[at:])):
                del self.effects[start:]
                return False
        return bool(values)

    def _joined(self, nodes: list[Node]) -> list[list[Node]]:
        """The nodes of each word. The grammar splits some words that bash does not."""
        words: list[list[Node]] = []
        for node in nodes:
            gap = self._source[words[-1][-1].end_byte : node.start_byte] if words else b" "
            if gap.replace(b"\\\n", b""):
                words.append([])
            words[-1].append(node)
        return words

    def _word(self, nodes: list[Node], here: Folders) -> str | None:
        """Read a word, and the commands that are substituted into it."""
        raw, at, pending = b"", nodes[0].start_byte, nodes[::-1]
        while pending:
            node = pending.pop()
            if node.type.endswith("_substitution"):
                text = self._text(node).lstrip()
                if text.startswith(("`", "$`")) and re.search(r"[`\\#]", text[1:-1]):
                    raise Unclear("it nests backquotes")
                self._group(node, here)
                value = b"/dev/fd/63" if node.type == "process_substitution" else b"${_}"
            elif node.type == "arithmetic_expansion" and not re.search(
                r"[^\d\s()+*/%-]", self._text(node)[1:]
            ):
                value = b"${_}"
            else:
                pending += reversed(node.children)
                continue
            raw += self._source[at : node.start_byte] + value
            at = node.end_byte
        text = (raw + self._source[at : nodes[-1].end_byte]).decode()
        word = unquoted(substituted(text, self._variables))
        if word is None and (name := _ASSIGNMENT.match(text)):
            return name[0] + _UNKNOWN_VALUE
        return word

    def _redirect(self, node: Node, here: Folders) -> list[Node]:
        """Read a redirect, and return the command's arguments that the grammar put in it."""
        if node.type == "heredoc_redirect":
            parts = {child.type: self._text(child) for child in node.children}
            expands = parts["heredoc_start"][0] not in "'\"\\"
            if expands and re.search(r"[$`]|\\\n", parts.get("heredoc_body", "")):
                raise Unclear("its here-document is expanded: quote the delimiter")
            return []
        at = next(i for i, child in enumerate(node.children) if not child.is_named)
        operator = node.children[at].type
        if operator.endswith("-"):
            return node.children[at + 1 :]
        target, *rest = self._joined(node.children[at + 1 :])
        word = self._word(target, here)
        if operator == "<<<":
            if word is None:
                self._add(Command("shell", words=("echo", None)))
        elif operator.endswith("&") and re.fullmatch(r"\d+-?|-", word or ""):
            if word and word.startswith("0"):  # /dev/stdout could then reopen an input to write.
                raise Unclear("it copies standard input to another descriptor")
        else:
            writes = ">" in operator or at > 0  # For the same reason, 1<file counts as a write.
            for cwd in here:
                for path in self._expander.expand(word, cwd):
                    self._open("edit" if writes else "read", path, cwd)
        return [node for nodes in rest for node in nodes]

    def _open(self, kind: Kind, path: str | None, cwd: str | None) -> None:
        if path and (socket := re.match(r"/dev/(?:tcp|udp)/([^/]*)", path)):
            self._add(Fetch("fetch", host=socket[1].lower()))
            self._add(Unknown("fetch", why="it opens a network connection"))
        elif path not in HARMLESS_FILES:
            self._add(*accesses(kind, path, cwd))

    def _run(self, given: list[str | None], cwd: str | None, inherited: Words = ()) -> Folders:
        """Read one simple command. It returns where the shell is if the command succeeds."""
        here = frozenset({cwd})
        count = next((i for i, w in enumerate(given) if not _ASSIGNMENT.match(w or "")), len(given))
        given = [None if word and word.endswith(_UNKNOWN_VALUE) else word for word in given]
        assignments = inherited + tuple(
            word for word in given[:count] if not _HARMLESS_ASSIGNMENT.fullmatch(word or "")
        )
        words = tuple(given[count:])
        if not words:
            if assignments:
                self._add(Command("shell", words=(), assignments=assignments))
            return here
        with self._nested():
            if inner := wrappers.looked_through(words):
                self._add(Command("shell", guessed=True, words=words))
                return here | self._run(list(inner), cwd, assignments)
            if (script := wrappers.script_of(words)) is not None:
                bare = not assignments  # Then only its script needs allowing.
                self._add(Command("shell", guessed=bare, words=words, assignments=assignments))
                with self._knowing(dict.fromkeys(self._variables)):  # They are not exported.
                    after = self.line(script, here)
                return after if words[0] == "eval" else here
            self._add(described(words, assignments, cwd))
            if wrappers.hides_script(words):
                raise Unclear("it runs a script that is not spelled out")
            for inner in wrappers.found_commands(words):
                with self._guesses() if only_counts(inner) else nullcontext():
                    self._run(list(inner), None if "-execdir" in words else cwd)
            with self._guesses():
                for script in wrappers.possible_scripts(words):
                    self.line(script, here)
        return _moved(words, cwd)


def _may_assign(effect: Effect) -> bool:
    if isinstance(effect, Command):
        return not (effect.read_only or effect.guessed)
    return isinstance(effect, Unknown)


def _moved(words: Words, cwd: str | None) -> Folders:
    if words[0] not in ("cd", "pushd", "popd"):
        return frozenset({cwd})
    target = words[1] if len(words) == 2 else None
    if not target or target[0] in "-+":
        return frozenset({None})
    places = accesses("read", target, cwd)
    return frozenset(place.real for place in places) | {places[0].path}


def _bounded(folders: Folders) -> Folders:
    return folders if len(folders) <= MAX_FOLDERS else frozenset({None})
