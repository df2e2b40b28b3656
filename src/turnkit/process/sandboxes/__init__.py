"""A boundary that the kernel enforces around a program and all that it starts."""

from turnkit.process.sandboxes.backend import (
    Enclosure,
    Guarantee,
    Mount,
    Plan,
    Route,
    SandboxBackend,
    SandboxError,
)
from turnkit.process.sandboxes.confinement import Confinement, confine, readiness
from turnkit.process.sandboxes.needs import Api, Needs, State
from turnkit.process.sandboxes.sandbox import PROFILES, Sandbox

__all__ = [
    "PROFILES",
    "Api",
    "Confinement",
    "Enclosure",
    "Guarantee",
    "Mount",
    "Needs",
    "Plan",
    "Route",
    "Sandbox",
    "SandboxBackend",
    "SandboxError",
    "State",
    "confine",
    "readiness",
]
