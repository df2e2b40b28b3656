"""The cases, in a module for each topic."""

import importlib
import pkgutil

import wcmatch.glob  # noqa: F401  # Imported before the fork, as are the next, and so not measured.

import turnkit.policy.shell
import turnkit.testing.server  # noqa: F401

CASES = {
    name: case
    for topic in pkgutil.iter_modules(__path__)
    for name, case in importlib.import_module(f"{__name__}.{topic.name}").CASES.items()
}
