"""`turnkit init`."""

import asyncio
import json
import os
from collections.abc import Iterator
from pathlib import Path

import click

import turnkit as tk
from turnkit.app.config import EMBEDDED, trust
from turnkit.app.config.files import own_path
from turnkit.app.display.text import dim, echo, green, one_line, yellow
from turnkit.app.loop import asynchronous
from turnkit.runtime import Readiness

_MODELS = {"OPENAI_API_KEY": "openai:gpt-5", "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-4-5"}

_HEAD = """\
# turnkit's config. "turnkit config check" tries it. A relative path starts at this file's folder.
# A secret is named, never written here: { env = "VARIABLE" } or { file = "PATH" }.
"""
_MORE = """\
# workspace = "~/code/shop"  # Left out, an agent works in the folder that you are in.
# policy = { mode = "edit", allow = ["shell(pytest *)"], deny = ["shell(git push *)"] }
# sandbox = "nono"
# budget = { tokens = 2_000_000 }
"""
_TAIL = """\
# [tape]
# store = { env = "DATABASE_URL" }  # Left out, a SQLite file in your data folder.

# [[plugins]]
# name = "skills"

# [server]
# port = 8420

# [[cron]]
# name = "nightly"
# expression = "0 3 * * *"
# timezone = "Europe/Paris"
# agent = "AGENT"
# prompt = "Run the tests, and say what fails."
"""


@click.command("init")
@click.option("--project", is_flag=True, help="Write ./.turnkit/config.toml, and trust it.")
@asynchronous
async def command(project: bool) -> None:
    """Write ~/.turnkit/config.toml, with an agent for each CLI and model key that is found."""
    path = Path.cwd() / ".turnkit" / "config.toml" if project else own_path()
    if os.path.lexists(path):
        raise tk.UsageError(f"{path} exists: edit it, or move it away to start again")
    async with tk.Runtime() as runtime:
        states = await asyncio.gather(*map(runtime.readiness, runtime.providers()))
    keyed = (model for variable, model in _MODELS.items() if os.environ.get(variable, "").strip())
    model = os.environ.get("AI_MODEL", "").strip() or next(keyed, None)
    _create(path, text := "\n".join(_paragraphs(states, model)))
    if project:
        trust.grant(path, text)
    for state in states:
        _report(state.ready, state.provider, state.detail)
    _report(bool(model), EMBEDDED, model or "no model's key was found")
    echo("", one_line(f"Wrote {path}."), dim("Next: turnkit chat, or turnkit serve"))


def _paragraphs(states: list[Readiness], model: str | None) -> Iterator[str]:
    ready = [state.provider for state in states if state.ready] + [EMBEDDED] * bool(model)
    yield _HEAD
    if ready:
        yield f'agent = "{ready[0]}"  # The one that runs when -a is left out.\n'
    listed = json.dumps(model or "openai:gpt-5", ensure_ascii=False)
    yield _live(f'[[models]]\nname = "main"\nmodel = {listed}\n', bool(model)) + (
        '# api_key = { env = "MY_KEY" }  # Left out, the vendor\'s usual variable.\n'
    )
    tables = {s.provider: f'provider = "{s.provider}"\n' for s in states if s.installed}
    for number, (name, body) in enumerate((tables | {EMBEDDED: 'model = "main"\n'}).items()):
        table = _live(f"[agents.{name}]\n{body}", name in tables or bool(model))
        yield table + ("" if number else _MORE)
    if len(ready) > 1:
        why = "When one is out of quota or logged out, the next takes the turn on."
        yield f"# [agents.any]  # {why}\n# fallback = {json.dumps(ready)}\n"
    yield _TAIL.replace("AGENT", ready[0] if ready else EMBEDDED)


def _live(text: str, live: bool) -> str:
    return text if live else "".join(f"# {line}" for line in text.splitlines(keepends=True))


def _create(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)


def _report(ready: bool, name: str, detail: str) -> None:
    echo(f"{green('✓') if ready else yellow('○')} {name:<9} {one_line(detail)}")
