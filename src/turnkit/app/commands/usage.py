"""`turnkit usage`."""

from datetime import date, datetime, time, timedelta
from typing import get_args

import click
from msgspec import structs

from turnkit.app.completion import tape_names
from turnkit.app.config import store_option
from turnkit.app.display.text import bold, dim, echo, echo_json, json_option, one_line
from turnkit.app.loop import asynchronous
from turnkit.app.store import existing_tapes, find_tape
from turnkit.app.usage import Key, Total, totals

DAYS = 30
"""The days that are totalled, today included, unless a tape or a number is given."""
MAX_DAYS = 15_000
"""The most that can be asked for."""


@click.command("usage")
@click.option(
    "--by",
    multiple=True,
    default=("day", "agent"),
    type=click.Choice(get_args(Key), case_sensitive=False),
    help="A row for each of these. Can be repeated. By default, day and agent.",
)
@click.option(
    "--days", type=click.IntRange(1, MAX_DAYS), metavar="N", help=f"The last N days ({DAYS})."
)
@click.option(
    "--tape", metavar="TAPE", shell_complete=tape_names, help="Only this tape and its delegates."
)
@json_option
@store_option
@asynchronous
async def command(
    by: tuple[Key, ...], days: int | None, tape: str | None, as_json: bool, store: str
) -> None:
    """Total tokens and cost. A delegate's count once, under its own agent and tape."""
    by, days = tuple(dict.fromkeys(by)), days or (None if tape else DAYS)
    first = days and datetime.combine(date.today() - timedelta(days - 1), time()).astimezone()
    async with existing_tapes(store) as tapes:
        found = await totals(tapes, by, first or None, tape and await find_tape(tapes, tape))
    rows = sorted(found.items())
    if as_json:
        echo_json(
            dict(zip(by, keys, strict=True))
            | structs.asdict(total.usage)
            | {"estimated_cost": total.estimated_cost, "unpriced_tokens": total.unpriced_tokens}
            for keys, total in rows
        )
    elif rows:
        _table(by, rows)
    else:
        echo("Nothing was used in that time.", err=True)


def _table(by: tuple[Key, ...], rows: list[tuple[tuple[str, ...], Total]]) -> None:
    whole = Total.of(total for _, total in rows)
    table = [
        [*map(str.upper, by), "TOKENS IN", "CACHED", "TOKENS OUT", "COST "],
        *([*(one_line(key) or "-" for key in keys), *_figures(total)] for keys, total in rows),
        ["Total", *[""] * (len(by) - 1), *_figures(whole)],
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    formats = [f"{'<' if n < len(by) else '>'}{width}" for n, width in enumerate(widths)]
    header, *body, last = ("  ".join(map(format, row, formats)).rstrip() for row in table)
    echo(bold(header), *body, bold(last))
    if whole.estimated_cost:
        echo(dim(f"~ ${whole.estimated_cost:,.4f} of this is estimated from published prices."))
    if whole.unpriced_tokens:
        echo(dim(f"+ {whole.unpriced_tokens:,} tokens have no known price, and add no cost here."))


def _figures(total: Total) -> list[str]:
    usage = total.usage
    cost = "n/a" if usage.cost is None else f"{'~' * bool(total.estimated_cost)}${usage.cost:,.4f}"
    counts = usage.input_tokens, usage.cache_read_tokens, usage.output_tokens
    return [*(f"{count:,}" for count in counts), cost + ("+" if total.unpriced_tokens else " ")]
