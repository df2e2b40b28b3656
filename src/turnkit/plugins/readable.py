"""A web page as text that a model can read: Markdown's headings, lists, links and code."""

import re
from html.parser import HTMLParser
from urllib.parse import urljoin

MAX_LINK_LENGTH = 500
"""The characters of a link's address. A longer one is left out."""

_UNSEEN = {"script", "style", "noscript", "template", "svg", "iframe", "select"}
_PARAGRAPHS = "p ul ol dl table blockquote section article header footer nav main aside form hr"
_BREAKS = {
    **dict.fromkeys(("div", "br", "li", "tr", "dt", "dd", "figcaption", "summary"), 1),
    **dict.fromkeys((*_PARAGRAPHS.split(), "title", "pre", "h1", "h2", "h3", "h4", "h5", "h6"), 2),
}
"""The line ends that set an element apart."""
_MARKERS = {"li": "- ", "blockquote": "> ", **{f"h{n}": "#" * n + " " for n in range(1, 7)}}
_SPACE = re.compile(r"\s+")


def readable(html: str, url: str) -> str:
    page = _Page(url)
    # The tag flushes the last text. `close` would too, but in quadratic time on a cut-off page.
    page.feed(html + "<p>")
    return "".join(page.pieces).strip()


class _Page(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._url = url
        self._unseen = self._preformatted = self._breaks = 0
        self._marker = self._gap = self._link = ""
        """What comes before the next text, if there is any: its line's mark, a space, a link."""
        self._link_start: int | None = None

    def _write(self, text: str) -> None:
        self.pieces.append("\n" * self._breaks + self._marker if self._breaks else self._gap)
        if self._link and self._link_start is None:
            self._link_start = len(self.pieces)
        self.pieces.append(text)
        self._breaks, self._marker, self._gap = 0, "", ""

    def _set_apart(self, tag: str) -> None:
        if not self._preformatted:
            self._breaks = max(self._breaks, _BREAKS.get(tag, 0))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unseen += tag in _UNSEEN
        if self._unseen:
            return
        self._set_apart(tag)
        self._marker = _MARKERS.get(tag, self._marker)
        match tag:
            case "a":
                self._link, self._link_start = self._absolute(dict(attrs).get("href")), None
            case "base":
                self._url = self._absolute(dict(attrs).get("href")) or self._url
            case "img":
                self.handle_data(dict(attrs).get("alt") or "")
            case "td" | "th":
                self._gap = " | "
            case "br" if self._preformatted:
                self._write("\n")
            case "pre":
                self._write("```\n")
                self._preformatted += 1

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            self._unseen -= tag in _UNSEEN
            return
        if tag == "a":
            if self._link_start is not None:
                self.pieces[self._link_start] = "[" + self.pieces[self._link_start]
                self.pieces.append(f"]({self._link})")
            self._link, self._link_start = "", None
        elif tag == "pre" and self._preformatted:
            self._preformatted -= 1
            self._write("```" if self.pieces[-1].endswith("\n") else "\n```")
        elif tag in _MARKERS:
            self._marker = ""
        self._set_apart(tag)

    def handle_data(self, data: str) -> None:
        if self._unseen or not data:
            return
        if self._preformatted:
            self._write(data)
            return
        text = _SPACE.sub(" ", data)
        if text[0] == " ":
            self._gap = self._gap or " "
        if text != " ":
            self._write(text.strip())
            self._gap = " " if text[-1] == " " else ""

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        """As browsers do. The inherited method raises on `<![` before an unknown word."""
        return self.parse_bogus_comment(i)

    def _absolute(self, href: str | None) -> str:
        if not href or href.startswith("#"):
            return ""
        try:
            url = urljoin(self._url, href.strip())
        except ValueError:
            return ""
        return url if url.startswith(("http:", "https:")) and len(url) <= MAX_LINK_LENGTH else ""
