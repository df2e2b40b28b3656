"""The model APIs' formats. A wire does no I/O: messages become bytes, and bytes become deltas."""

from typing import get_args

from turnkit.chat.vendors import Target, WireName
from turnkit.chat.wires.base import Wire
from turnkit.core.errors import UsageError


def load_wire(target: Target) -> Wire:
    match target.wire:
        case "completions":
            from turnkit.chat.wires.completions import Completions

            return Completions(target)
        case "responses":
            from turnkit.chat.wires.responses import Responses

            return Responses(target)
        case "messages":
            from turnkit.chat.wires.messages import Messages

            return Messages(target)
    raise UsageError(f"wire must be one of {', '.join(get_args(WireName))}")
