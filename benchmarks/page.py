"""Puts a run's tables into docs/performance.md, and draws the page's chart from its tables."""

import re

from benchmarks.lab import ROOT

PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/performance.svg"

HEADLINES = {
    "A 10-step turn in memory": ("loop", "A 10-step turn in memory"),
    "A 10-step turn on SQLite": ("loop", "On SQLite"),
    "A step with 1,000 messages": ("loop", "A step with 1,000"),
    "A delta, burst": ("loop", "A delta, burst"),
    "A delta, paced": ("loop", "A delta, paced"),
    "Process start and a turn": ("start", "CPU"),
    "1,000 turns at once": ("crowd", "Host CPU"),
    "An A2A task, served in memory": ("a2a_server", "`SendMessage`"),
    "A delta of Claude Code, burst": ("deltas", "Burst"),
    "Import, to host a CLI": ("import", "Import"),
}
"""For each bar: its group, and how the first row that holds its ratio begins."""

_TITLE = "Host CPU: the best peer's, divided by turnkit's"
_WIDTH, _LABELS, _BARS, _ROW = 640, 220, 360, 26


def _tables(page: str, group: str) -> re.Match[str]:
    found = re.search(rf"(?<=^### `{group}`\n\n)(?:\|.*\n|\n)*", page, re.MULTILINE)
    if found is None:
        raise SystemExit(f"{PAGE} has no heading ### `{group}`")
    return found


def write(group: str, tables: list[str]) -> None:
    page = PAGE.read_text("utf-8")
    start, end = _tables(page, group).span()
    page = page[:start] + "".join(f"{table}\n" for table in tables) + page[end:]
    PAGE.write_text(page, "utf-8")
    CHART.write_text(_chart({bar: _ratio(page, *row) for bar, row in HEADLINES.items()}), "utf-8")


def _ratio(page: str, group: str, title: str) -> float:
    rows = _tables(page, group)[0]
    return float(re.findall(rf"^\| {title}.*\| ([\d.]+)x \|", rows, re.MULTILINE)[0])


def _chart(ratios: dict[str, float]) -> str:
    unit, height = _BARS / max(ratios.values()), _ROW * (len(ratios) + 3)
    bottom, level = height - _ROW, _LABELS + unit
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}"'
        ' font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{_TITLE}</title>",
        f'<rect width="{_WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="16" y="{_ROW}" font-weight="600">{_TITLE}</text>',
    ]
    for n, (label, ratio) in enumerate(ratios.items()):
        y, length = _ROW * (n + 2) + 8, round(ratio * unit)
        parts += [
            f'<text x="{_LABELS - 10}" y="{y}" text-anchor="end">{label}</text>',
            f'<rect x="{_LABELS}" y="{y - 13}" width="{length}" height="17" fill="#3b78c3"/>',
            f'<text x="{_LABELS + length + 6}" y="{y}">{ratio:g}x</text>',
        ]
    parts += [
        f'<path d="M{level:.0f} {_ROW + 14}V{bottom}" stroke="#1f2328" stroke-dasharray="3"/>',
        f'<text x="{level:.0f}" y="{bottom + 15}" text-anchor="middle">the best peer</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])
