"""OpenAI's embeddings."""

import base64
import hashlib
import math
import struct

from turnkit.core.results import Usage
from turnkit.testing.request import Json

DIMENSIONS = 8
"""The length of a vector when the request names none."""


def texts(body: Json) -> list[str]:
    given = body["input"]
    return [given] if isinstance(given, str) else [str(text) for text in given]


def whole(body: Json, usage: Usage) -> Json:
    data = [
        {"object": "embedding", "index": index, "embedding": _vector(text, body)}
        for index, text in enumerate(texts(body))
    ]
    tokens = {"prompt_tokens": usage.input_tokens, "total_tokens": usage.input_tokens}
    return {"object": "list", "model": body.get("model"), "data": data, "usage": tokens}


def _vector(text: str, body: Json) -> list[float] | str:
    """A unit vector that depends on the text alone."""
    digest = hashlib.shake_128(text.encode()).digest(body.get("dimensions") or DIMENSIONS)
    length = math.hypot(*(byte - 127.5 for byte in digest))
    vector = [(byte - 127.5) / length for byte in digest]
    if body.get("encoding_format") == "base64":
        return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
    return vector
