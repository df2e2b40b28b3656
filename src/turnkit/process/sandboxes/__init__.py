"""A boundary that the kernel enforces around a program and all that it starts."""

from turnkit.process.sandboxes.backend import (
    GUARANTEES,
    Enclosure,
    Guarantee,
    Mount,
    Plan,
    Route,
    SandboxBackend,
    SandboxError,
)
from turnkit.process.sandboxes.confinement import (
    Confinement,
    backend_of,
    confine,
    readiness,
)
from turnkit.process.sandboxes.needs import Api, Needs, State
from turnkit.process.sandboxes.planning import describe
from turnkit.process.sandboxes.sandbox import PROFILES, Sandbox

__all__ = [
    "GUARANTEES",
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
    "backend_of",
    "confine",
    "describe",
    "readiness",
]
