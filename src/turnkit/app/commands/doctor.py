"""`turnkit doctor`."""

import asyncio
import os

import click
from msgspec import structs

import turnkit as tk
from turnkit.app.config import EMBEDDED, store_option
from turnkit.app.display.text import (
    bold,
    dim,
    echo,
    echo_json,
    echo_table,
    green,
    json_option,
    one_line,
    yellow,
)
from turnkit.app.loop import asynchronous
from turnkit.app.store import shown_url
from turnkit.kit import CAPABILITIES
from turnkit.process import sandboxes
from turnkit.runtime import Readiness


@click.command("doctor")
@json_option
@store_option
@asynchronous
async def command(as_json: bool, store: str) -> None:
    """Show which agents are ready, what each can do, and whether the store opens."""
    async with tk.Runtime() as runtime:
        states = [*await asyncio.gather(*map(runtime.readiness, runtime.providers())), _embedded()]
        able = {name: runtime.capabilities(name) for name in runtime.providers()}
    able[EMBEDDED] = CAPABILITIES
    if as_json:
        echo_json(
            {**structs.asdict(state), "capabilities": able[state.provider]} for state in states
        )
    else:
        _report(states, able)
    async with tk.Tapes(store) as tapes:
        await tapes.list(limit=1)
    if not as_json:
        echo("", f"{bold('Sandbox')}  {one_line((await sandboxes.readiness()).detail)}")
        echo(f"{bold('Store')}  {one_line(shown_url(store))}")


def _embedded() -> Readiness:
    model = os.environ.get("AI_MODEL", "").strip()
    detail = f"{model}, key not checked" if model else "name a model, as in -m openai:gpt-5"
    return Readiness(EMBEDDED, True, tk.__version__, bool(model), detail)


def _report(states: list[Readiness], able: dict[str, tk.Capabilities]) -> None:
    for state in states:
        mark = green("✓") if state.logged_in else yellow("?" if state.ready else "○")
        name, version = bold(state.provider.ljust(9)), (state.version or "-").ljust(9)
        echo(f"{mark} {name} {version} {one_line(state.detail)}")
    echo("")
    rows = [
        [
            _words(cells[0][0]),
            *(("yes" if works else "no") + "*" * bool(limit) for _, works, limit in cells),
        ]
        for cells in zip(*(each.rows() for each in able.values()), strict=True)
    ]
    echo_table(["", *able], rows)
    echo("")
    for provider, capabilities in able.items():
        for name, limit in capabilities.limits.items():
            echo(f"* {provider}, {_words(name)}: {dim(limit)}")


def _words(name: str) -> str:
    return name.replace("_", " ")
