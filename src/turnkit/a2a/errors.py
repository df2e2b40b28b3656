"""Refusals that HTTP has a status for, and the protocol has no error for."""

from a2a.utils.errors import InternalError


class Refusal(InternalError):
    def __init__(self, status: int, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code or (-32603 if status >= 429 else -32600)
        """For JSON-RPC."""
