"""What one process knows about a store beyond the store itself. All of it can be lost."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from turnkit.tape import Tapes
from turnkit.turn.budget import Tally
from turnkit.turn.ledger import Ledger

if TYPE_CHECKING:
    from turnkit.turn.turn import Turn

MAX_REMEMBERED_TAPES = 128
"""The tapes whose folded state is kept between turns, so that only what is new is read."""


class Board:
    def __init__(self) -> None:
        self.live: dict[str, Turn] = {}
        self.ledgers: dict[str, Ledger] = {}
        self.stewarded = False
        """Whether a `Steward` resumes the turns that wait."""
        self._tallies: dict[str, Tally] = {}

    def remember(self, tape: str, ledger: Ledger) -> None:
        self.ledgers[tape] = ledger
        if len(self.ledgers) > MAX_REMEMBERED_TAPES:
            del self.ledgers[next(iter(self.ledgers))]

    def tally(self, name: str) -> Tally:
        return self._tallies.setdefault(name, Tally(name))


_boards: WeakKeyDictionary[Tapes, Board] = WeakKeyDictionary()


def board_of(tapes: Tapes) -> Board:
    return _boards.get(tapes) or _boards.setdefault(tapes, Board())


def may_defer(tapes: Tapes) -> bool:
    """Whether someone can resume a turn that waits: the store was chosen, or has a steward."""
    return tapes.explicit or board_of(tapes).stewarded
