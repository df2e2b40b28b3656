"""Finding and reading the config, and the flags that choose it and its store."""

import os
import re
import shlex
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from msgspec import structs

import turnkit as tk
from turnkit.app.config import trust
from turnkit.app.config.root import Config, Tables
from turnkit.app.config.sections import Mistake, Secret, read, read_text
from turnkit.app.display.text import dim, echo, one_line

MAX_CONFIG_BYTES = 1024 * 1024
"""The size of a config."""

Command = Callable[..., Any]


def own_path() -> Path:
    return trust.home() / "config.toml"


def project_path() -> Path | None:
    """The nearest `.turnkit/config.toml` from here up, short of the user's own."""
    here, own = Path.cwd(), os.path.realpath(trust.home())
    for folder in (here, *here.parents):
        if str(folder / ".turnkit") == own or str(folder) == os.path.realpath(Path.home()):
            break
        if os.path.isfile(path := folder / ".turnkit" / "config.toml"):
            return path
    return None


def absolute(given: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(given)))


def load(given: str | os.PathLike[str] | None = None, store: str | None = None) -> Config:
    """The config at `given`, or else the project's, or else the user's, or else an empty one."""
    path, tables = _choose(given)
    url = store or _configured_store(tables, path)
    return Config(**structs.asdict(tables), path=path, store=url)


def _choose(given: str | os.PathLike[str] | None) -> tuple[Path | None, Tables]:
    own = own_path()
    if (path := absolute(given) if given else project_path()) and path != own:
        if not given and not trust.is_known(path):
            echo(dim(one_line(f'Ignoring {path}: read it, then run "turnkit trust".')), err=True)
        else:
            text = read_config(path)
            if (not given or trust.in_repository(path)) and not trust.holds(path, text):
                why = "has changed" if trust.is_known(path) else "is in a repository"
                line = shlex.join(["turnkit", "trust", *([str(path)] if given else [])])
                raise tk.UsageError(f'{path} {why}: read it, then run "{line}"')
            return path, parse(text, path)
    if given or os.path.lexists(own):
        return own, parse(read_config(own), own)
    return None, Tables()


def read_config(path: Path) -> str:
    return read_text(path, MAX_CONFIG_BYTES)


def parse(text: str, path: Path) -> Tables:
    import tomllib

    try:
        tables: Tables = read(tomllib.loads(text), Tables, path.parent)
        tables.check()
    except tomllib.TOMLDecodeError as error:
        raise tk.UsageError(f"{path}: {error}{_culprit(text, str(error))}") from None
    except (ValueError, Mistake) as error:  # A huge number or a NUL in a path.
        raise tk.UsageError(f"{path}: {error}") from None
    except RecursionError:
        raise tk.UsageError(f"{path}: its values are nested too deeply") from None
    return tables


def _culprit(text: str, complaint: str) -> str:
    """Names a pasted character that passes for a space or a quote."""
    import unicodedata

    if place := re.search(r"line (\d+), column (\d+)\)$", complaint):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not found.isascii():
            return f": retype the {unicodedata.name(found, 'character').lower()} there"
    return ""


def _configured_store(tables: Tables, path: Path | None) -> str:
    if path is None or (store := tables.tape.store) is None:
        from platformdirs import user_data_path

        return f"sqlite:///{user_data_path('turnkit') / 'tapes.db'}"
    try:
        url = _as_url(store.reveal() if isinstance(store, Secret) else store)
    except tk.UsageError as error:
        raise tk.UsageError(f"{path}: tape.store: {error}") from None
    if (local := store_path(url)) is None:
        return url
    return f"{url.partition(':')[0]}:///{path.parent / local}"


def store_path(url: str) -> Path | None:
    """The file or folder of a store that has one."""
    found = re.fullmatch(r"(?:sqlite|jsonl)(?:\+\w+)?:///(?!:memory:$)(.+)", url, re.IGNORECASE)
    return Path(os.path.expanduser(found[1])) if found else None


def _as_url(given: str) -> str:
    given = given.strip()
    return given if re.match(r"[\w+]+:", given) else f"sqlite:///{given}"


def _store_flag(ctx: click.Context, parameter: click.Parameter, given: str | None) -> str | None:
    if given is not None and not given.strip():
        raise click.BadParameter("it is empty.")
    return given and _as_url(given)


def _flags(command: Command) -> Command:
    command = click.option(
        "--config",
        metavar="FILE",
        type=click.Path(),
        envvar="TURNKIT_CONFIG",
        show_envvar=True,
        help="The config. By default, the project's .turnkit/config.toml or your own.",
    )(command)
    return click.option(
        "--store",
        metavar="URL",
        envvar="TURNKIT_STORE",
        show_envvar=True,
        callback=_store_flag,
        help="Where tapes are kept: a store's URL or a SQLite file. By default, the config's.",
    )(command)


def config_option(command: Command) -> Command:
    """Add `--config` and `--store`, and pass `config`, whose `store` is the one in force."""

    @wraps(command)
    def configured(*args: Any, config: str | None, store: str | None, **flags: Any) -> Any:
        return command(*args, config=load(config, store), **flags)

    return _flags(configured)


def store_option(command: Command) -> Command:
    """The same flags for a command that needs only the store: it is passed the URL as `store`."""

    @wraps(command)
    def stored(*args: Any, config: str | None, store: str | None, **flags: Any) -> Any:
        return command(*args, store=store or load(config).store, **flags)

    return _flags(stored)
