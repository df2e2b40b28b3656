"""Holds a turn to its `output` type, whatever the provider does or does not check."""

from typing import Any

from turnkit.core.errors import InvalidOutput
from turnkit.core.schema import Shape, ShapeError

OUTPUT_RETRIES = 2
"""How often a model is asked again for a value of the right type."""


class Expected:
    def __init__(self, output: Any) -> None:
        self.shape = Shape(output)
        self.name = output.__qualname__ if isinstance(output, type) else repr(output)
        self.value: Any = None
        self.met = False
        self._mistakes = 0

    def offer(self, data: str | dict[str, Any]) -> str | None:
        """Take the value, or else give what to tell the model."""
        try:
            self.value, self.met = self.shape.parse(data), True
        except ShapeError as mistake:
            self._mistakes += 1
            if self._mistakes > OUTPUT_RETRIES:
                raise InvalidOutput(
                    f"the model gave no valid {self.name} in {self._mistakes} tries: {mistake}"
                ) from None
            return f"Your answer does not fit the required schema: {mistake}\nGive it again."
        return None
