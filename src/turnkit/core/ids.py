"""Identifiers that are unique across machines and sort by time."""

import os
import time


def id_floor(seconds: float) -> str:
    """What every id made at or after this Unix time sorts above."""
    return f"{int(seconds * 1e6):013x}"


def new_id() -> str:
    return id_floor(time.time()) + os.urandom(6).hex()
