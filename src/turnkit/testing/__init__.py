"""A scripted model, for testing agents without a key or a network."""

from turnkit.testing.actions import (
    Ask,
    Delegate,
    Edit,
    Fail,
    Hang,
    Output,
    Plan,
    Raw,
    Read,
    Say,
    Shell,
    Step,
    Think,
    Use,
    Write,
)
from turnkit.testing.model import USAGE, ScriptedModel
from turnkit.testing.request import Request

__all__ = [
    "USAGE",
    "Ask",
    "Delegate",
    "Edit",
    "Fail",
    "Hang",
    "Output",
    "Plan",
    "Raw",
    "Read",
    "Request",
    "Say",
    "ScriptedModel",
    "Shell",
    "Step",
    "Think",
    "Use",
    "Write",
]
