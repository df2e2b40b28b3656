"""The chat client, and the wires that it speaks."""

from turnkit.chat.client import ChatClient
from turnkit.chat.values import ModelSettings, Reply

__all__ = ["ChatClient", "ModelSettings", "Reply"]
