"""What full-text search takes for a word. Every store uses this, so all find the same."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

from turnkit.tape.entry import Entry

MAX_WORD_LENGTH = 48
"""Longer words are told apart by this many characters."""

SEARCHED = {
    "message": ("text",),
    "call": ("call.name", "call.input"),
    "result": ("output", "call.name", "call.input"),
    "request": ("request.call.name", "request.call.input", "request.questions"),
    "decision": ("decision.reason", "decision.replies"),
    "anchor": ("name", "summary"),
}
"""The fields that are searched, by kind of entry."""

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
_SIGNS = "\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0981-\u0dff"  # Vowels, which \w leaves out.
_ASCII = str.maketrans({c: chr(c).lower() if chr(c).isalnum() else " " for c in range(128)})


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    word = f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[{_SIGNS}])+)"
    return re.compile("[\u0300-\u036f]"), re.compile(word)


def text_words(text: str) -> frozenset[str]:
    """Runs of letters and digits, without case or accents.

    Scripts that put no spaces between words give each character and each pair of neighbours.
    """
    if text.isascii():
        return frozenset(word[:MAX_WORD_LENGTH] for word in text.translate(_ASCII).split())
    accent, word = _patterns()
    plain = accent.sub("", unicodedata.normalize("NFKD", text).casefold())
    words: set[str] = set()
    for unspaced, spaced in word.findall(unicodedata.normalize("NFC", plain)):
        if spaced:
            words.add(spaced[:MAX_WORD_LENGTH])
        else:
            words.update(unspaced, (unspaced[i : i + 2] for i in range(len(unspaced))))
    return frozenset(words)


def _texts(value: object) -> Iterator[str]:
    stack = [value]
    while stack:
        match stack.pop():
            case dict() as fields:
                stack.extend(fields.values())
            case list() as items:
                stack.extend(items)
            case str() | int() | float() as leaf:
                yield str(leaf)


def entry_words(entry: Entry) -> frozenset[str]:
    """The words by which an entry is found."""
    if entry.kind not in SEARCHED:
        return frozenset()
    payload, values = entry.payload, []
    for path in SEARCHED[entry.kind]:
        value: object = payload
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        values.append(value)
    return text_words(" ".join(_texts(values)))
