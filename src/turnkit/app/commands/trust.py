"""`turnkit trust`."""

import click

import turnkit as tk
from turnkit.app.config import trust
from turnkit.app.config.files import absolute, parse, project_path, read_config
from turnkit.app.display.text import echo, one_line


@click.command("trust")
@click.argument("file", required=False, type=click.Path(), envvar="TURNKIT_CONFIG")
@click.option("--revoke", is_flag=True, help="Take the trust back.")
def command(file: str | None, revoke: bool) -> None:
    """Let FILE, or this project's .turnkit/config.toml, take effect until it changes.

    Read it first: a config can run programs, and send your keys and files anywhere.
    """
    if (path := absolute(file) if file else project_path()) is None:
        raise tk.UsageError("there is no .turnkit/config.toml in this folder or above it")
    if revoke:
        trust.revoke(path)
        echo(one_line(f"{path} is no longer trusted."))
        return
    parse(text := read_config(path), path)
    trust.grant(path, text)
    echo(one_line(f"Trusted {path}, until it changes."))
