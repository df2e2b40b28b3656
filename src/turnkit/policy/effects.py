"""What a call would do, in pieces that are judged one by one."""

from msgspec import Struct

from turnkit.core.calls import Kind

Words = tuple[str | None, ...]
"""A command after expansion. None is a word that is known only once the line runs."""


class Unclear(Exception):
    """The call cannot be understood. The message says why, and holds none of its input."""


class Effect(Struct, frozen=True):
    """A call of which only the kind matters, and the base of those that say more."""

    kind: Kind
    guessed: bool = False
    """It is only suspected, as from a path among arguments, so it needs no allowing."""


class Unknown(Effect, frozen=True, kw_only=True):
    """It could be anything."""

    why: str


class Access(Effect, frozen=True, kw_only=True):
    """A file or folder is read, searched or edited."""

    path: str | None
    """Absolute and normalised, if known."""
    real: str | None
    """The same through symlinks."""


class Sweep(Effect, frozen=True, kw_only=True):
    """The files below a folder are read."""

    folder: str
    names: tuple[str, ...]
    """Globs for the files' names. With none, it reads those that are not hidden."""
    follows_links: bool


class Fetch(Effect, frozen=True, kw_only=True):
    host: str | None


class Command(Effect, frozen=True, kw_only=True):
    words: Words
    assignments: Words = ()
    """The `NAME=value` words before it, but for harmless ones."""
    wraps: bool = False
    """Any of its words may start another command."""
    open_ended: bool = False
    """It gets more arguments as it runs, from xargs."""
    read_only: bool = False
    """It does nothing beyond `touches`."""
    touches: tuple[Effect, ...] = ()
