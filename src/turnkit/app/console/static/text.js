// Shows text that a model or a tool wrote.

import { h } from "./dom.js";

// In what will run or be written: all that has no ink, but for space, tab and newline.
const UNSEEN = /((?![ \t\n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;
// In prose, which needs joiners and selectors: controls, and what reorders or smuggles text.
const MISLEADING = /((?![\t\n\r])[\p{Cc}\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}])/u;

function spelled(character) {
  const code = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return h("span.unseen", { title: "A character that would not show" }, `U+${code}`);
}

const revealer = (pattern) => (text) =>
  (text ?? "").split(pattern).map((part, index) => (index % 2 ? spelled(part) : part));

export const exact = revealer(UNSEEN);
export const prose = revealer(MISLEADING);
export const hasUnseen = (text) => UNSEEN.test(text);

export function diff(text) {
  let inHunk = false;
  const lines = text.replace(/\n$/, "").split("\n");
  const rendered = lines.map((line, index) => {
    const opensFile = line.startsWith("--- ") && lines[index + 2]?.startsWith("@@");
    if (line.startsWith("@@")) inHunk = true;
    else if (opensFile && lines[index + 1].startsWith("+++ ")) inHunk = false;
    const header = line.startsWith("@@") || (!inHunk && /^(---|\+\+\+) /.test(line));
    const kind = header ? "hunk" : ({ "+": "added", "-": "removed" }[line[0]] ?? "same");
    return h(`span.${kind}`, exact(line), "\n");
  });
  return h("pre.exact.diff", rendered);
}

const TAGS = new Set(
  "div p em strong s ul ol li blockquote hr table thead tbody tr th td".split(" "),
);

/** Elements from the server's tree of Markdown. A tag that is not listed gives only its text. */
export function markdown(node) {
  if (typeof node === "string") return prose(node);
  const [tag, { href, start }, ...rest] = node;
  if (tag === "pre" || tag === "code") return h(tag, exact(rest[0]));
  const children = rest.map(markdown);
  if (tag === "a") return link(href, children);
  if (/^h\d$/.test(tag)) return h("h3", children);
  return TAGS.has(tag) ? h(tag, { start }, children) : children;
}

/** The words of a link can lie, so the host is always shown. */
function link(href, children) {
  if (!/^https?:\/\//i.test(href) || !URL.canParse(href)) return children;
  const anchor = h("a", { href, target: "_blank", rel: "noopener noreferrer" }, children);
  return [anchor, anchor.textContent !== href && h("span.faint", ` (${anchor.host})`)];
}
