"""What the config's tables are made of, and reading one with errors that name the key."""

import os
from collections.abc import Iterable
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

import turnkit as tk

MAX_SECRET_BYTES = 64 * 1024
"""The size of a file that holds a secret."""

Text = Annotated[str, msgspec.Meta(min_length=1)]
Count = Annotated[int, msgspec.Meta(ge=1)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Program = Annotated[Text, "a path if it has a slash, as in a shell"]
Option = Annotated[Any, "any data, in which text that begins with ./, ../ or ~/ is a path"]


class Mistake(tk.UsageError):
    """What is wrong at `key`, which each enclosing table lengthens on the way out."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key.lstrip('.')}: {problem}" if key else problem)
        self.key, self.problem = key, problem


class Section(msgspec.Struct, frozen=True, omit_defaults=True):
    """A table. Its `__post_init__` may raise `UsageError`, or `Mistake(".key", ...)`.

    A field of type `Path` is read as an absolute one, from the config's folder.
    """


class Secret(Section, frozen=True):
    """Where a secret is. It is read only when something needs it."""

    env: Text | None = None
    file: Path | None = None

    def __post_init__(self) -> None:
        if (self.env is None) == (self.file is None):
            raise tk.UsageError(_HOW_TO_NAME)

    def reveal(self) -> str:
        if self.file is None:
            if value := os.environ.get(self.env or "", "").strip():
                return value
            raise tk.UsageError(f"the variable {self.env} is not set")
        if value := read_text(self.file, MAX_SECRET_BYTES).strip():
            return value
        raise tk.UsageError(f"{self.file} is empty")


_HOW_TO_NAME = 'name a secret as { env = "VARIABLE" } or { file = "PATH" }'


def read_text(path: Path, limit: int) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except OSError as error:
        raise tk.UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise tk.UsageError(f"{path} is not UTF-8: save it in that encoding") from None
    if len(text) > limit:
        raise tk.UsageError(f"{path} is over the limit of {limit:,} bytes")
    return text


def unknown(what: str, given: str, known: Iterable[str]) -> str:
    """The complaint about a name, with the nearest valid spelling."""
    from difflib import get_close_matches

    known = sorted(known)
    if near := get_close_matches(given.strip().lower(), known, n=1):
        return f"unknown {what} {given!r}: try {near[0]!r}"
    return f"unknown {what} {given!r}" + (f": choose from {', '.join(known)}" if known else "")


def read(value: Any, kind: Any, folder: Path, key: str = "") -> Any:
    """Parsed TOML as a `kind`. msgspec alone names neither a table's key nor a near spelling."""
    try:
        return _read(value, kind, folder)
    except Mistake as mistake:
        raise Mistake(key + mistake.key, mistake.problem) from None
    except (tk.UsageError, msgspec.ValidationError) as error:
        raise Mistake(key, _in_toml_words(str(error))) from None


def _read(value: Any, kind: Any, folder: Path) -> Any:
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        choices = [choice for choice in args if choice is not NoneType]
        fitting = [choice for choice in choices if _is_table(choice) == isinstance(value, dict)]
        return _read(value, (fitting or choices)[0], folder)
    if kind in (Any, Option):
        return _untyped(value, kind, folder)
    if kind is Program and isinstance(value, str) and "/" in value:
        return str(_read(value, Path, folder))
    if kind is Path:
        return Path(os.path.abspath(folder / os.path.expanduser(msgspec.convert(value, Text))))
    if kind is Secret and not isinstance(value, dict):
        raise tk.UsageError(_HOW_TO_NAME)
    if origin is Literal and isinstance(value, str):
        if (word := value.strip().lower()) not in args:
            raise tk.UsageError(unknown("value", value, args))
        return word
    if origin is tuple:
        items = enumerate(msgspec.convert(value, list), 1)
        return tuple(read(item, args[0], folder, f"[{n}]") for n, item in items)
    if origin is dict:
        table = msgspec.convert(value, dict)
        return {key: read(item, args[1], folder, f".{key}") for key, item in table.items()}
    if _is_table(kind):
        return _section(msgspec.convert(value, dict), kind, folder)
    return msgspec.convert(value, kind)


def _section(table: dict[str, Any], kind: Any, folder: Path) -> Any:
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    for key in table:
        if key not in fields:
            raise tk.UsageError(unknown("key", key, fields))
    for key, field in fields.items():
        if field.required and key not in table:
            raise tk.UsageError(f"the key {key!r} is missing")
    return kind(**{k: read(v, fields[k].type, folder, f".{k}") for k, v in table.items()})


def _is_table(kind: Any) -> bool:
    return get_origin(kind) is dict or (isinstance(kind, type) and issubclass(kind, msgspec.Struct))


def _untyped(value: Any, kind: Any, folder: Path) -> Any:
    """Data that someone else checks, such as a plugin's options. A secret may be anywhere in it."""
    match value:
        case {"env": str(), **rest} | {"file": str(), **rest} if not rest:
            return _read(value, Secret, folder)
        case dict():
            return _read(value, dict[str, kind], folder)
        case list():
            return list(_read(value, tuple[kind, ...], folder))
        case str() if kind is Option and value.startswith(("./", "../", "~/")):
            return os.path.join(folder, os.path.expanduser(value.removeprefix("./")))
    return value


def _in_toml_words(message: str) -> str:
    for python, toml in (
        ("Expected `", "expected `"),
        ("`str` of length >= 1", "text that is not empty"),
        ("`str`", "text"),
        ("`int`", "a whole number"),
        ("`float`", "a number"),
        ("`bool`", "true or false"),
        ("`array`", "a list"),
        ("`object`", "a table"),
    ):
        message = message.replace(python, toml)
    return message
