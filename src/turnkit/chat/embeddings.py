"""Vectors for texts, from any server with OpenAI's embeddings endpoint."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

import msgspec

from turnkit.chat.faults import Fault, reported
from turnkit.chat.model import Audience, Model
from turnkit.chat.wires.base import present
from turnkit.core.errors import ProtocolError
from turnkit.core.results import Usage
from turnkit.core.value import encode

BATCH = 32
"""Texts in one request. At OpenAI's 8,192 tokens a text, that stays within its request limit."""


class _Row(msgspec.Struct):
    embedding: list[float]
    index: int | None = None


class _Counts(msgspec.Struct):
    prompt_tokens: int | None = None
    total_tokens: int | None = None


class _Body(msgspec.Struct):
    data: list[_Row] = []
    usage: _Counts | None = None
    error: Any = None


async def batches(
    model: Model, texts: Sequence[str], dimensions: int | None
) -> AsyncIterator[tuple[list[list[float]], Usage]]:
    for start in range(0, len(texts), BATCH):
        attempt = partial(_request, model, texts[start : start + BATCH], dimensions)
        try:
            batch = await model.persist(attempt, model.settings, Audience(None))
        except Fault as fault:
            raise fault.error(model.target.model) from fault.__cause__
        yield batch


async def _request(
    model: Model, texts: Sequence[str], dimensions: int | None
) -> tuple[list[list[float]], Usage]:
    chunks: list[bytes] = []

    async def receive(chunk: bytes) -> bool:
        chunks.append(chunk)
        return False

    request = present(
        model=model.target.name, input=texts, encoding_format="float", dimensions=dimensions
    )
    headers = await model.headers(model.settings)
    await model.http.post(model.url("/embeddings"), headers, (encode(request),), receive)
    try:
        body = msgspec.json.decode(b"".join(chunks), type=_Body)
    except ValueError as error:
        raise Fault(f"sent embeddings that cannot be read: {error}", ProtocolError) from None
    if body.error:
        raise reported(body.error)
    if len(body.data) != len(texts):
        raise Fault(f"sent {len(body.data)} vectors for {len(texts)} texts", ProtocolError)
    rows = sorted(body.data, key=lambda row: row.index or 0)
    counts = body.usage or _Counts()
    return [row.embedding for row in rows], Usage(counts.prompt_tokens or counts.total_tokens or 0)
