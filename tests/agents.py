"""A pytest plugin with embedded agents on the scripted model."""

from contextlib import AsyncExitStack

import pytest

import turnkit as tk


class Events(list):
    """A sink that remembers."""

    async def __call__(self, event):
        self.append(event)

    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]

    @property
    def text(self):
        return "".join(delta.text for delta in self.of(tk.TextDelta))


@pytest.fixture
def events():
    return Events()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/tapes.db"


@pytest.fixture
async def build(model, tmp_path):
    """`tk.build`, pointed at the scripted model and closed after the test."""
    async with AsyncExitStack() as stack:

        def make(name="openai:gpt-5", **options):
            defaults = {"base_url": model.base_url, "api_key": "dummy", "cwd": tmp_path}
            stack.push_async_exit(kit := tk.build(name, **defaults | options))
            return kit

        yield make
