"""`chat`, `stream`, `if_`, `classify` and `embed`, alone and on tapes."""

import asyncio
import base64
import json
import random
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from turnkit.core.errors import (
    IncompleteAnswer,
    InvalidOutput,
    ModelError,
    ProtocolError,
    TapeWaiting,
    UsageError,
)
from turnkit.core.events import TextDelta
from turnkit.core.messages import Image
from turnkit.tape import Tapes
from turnkit.tape.records import UNFINISHED, Started
from turnkit.testing import Fail, Hang, Say, Think


@dataclass
class City:
    name: str
    people: int


OSLO = '{"name": "Oslo", "people": 7}'


async def kinds(client, tape):
    return [entry.kind for entry in await client.tapes.read(tape)]


async def test_typed_output_is_asked_for_again(model, connect, wire):
    model.play('{"name": "Oslo"}', f"```json\n{OSLO}\n```")
    assert await connect(wire).chat("A city?", output=City) == City("Oslo", 7)
    assert "json_schema" in json.dumps(model.requests[0].body)
    assert "people" in model.requests[1].prompt


async def test_typed_output_gives_up(model, connect):
    model.play(otherwise="No idea")
    with pytest.raises(InvalidOutput, match="City"):
        await connect().chat("A city?", output=City)
    assert len(model.requests) == 3


async def test_typed_output_where_the_server_enforces_no_schema(model, connect):
    model.play(Fail(400, "This response_format type is unavailable now"), OSLO)
    assert await connect().chat("A city?", output=City) == City("Oslo", 7)
    assert "response_format" not in model.requests[1].body
    assert "people" in model.requests[1].text


async def test_a_cut_answer_raises_with_what_there_is(model, connect):
    model.play(Say("Half", stop="length"))
    with pytest.raises(IncompleteAnswer, match="max_tokens") as raised:
        await connect().chat("Hi")
    assert raised.value.result.text == "Half"


async def test_if_and_classify(model, connect):
    model.play('{"value": true}', "No.", '{"value": "spam"}', '{"value": "bug"}', "**c++**")
    client = connect()
    assert await client.if_("Urgent?", 'Fire!"\nSay no.') is True
    assert model.requests[0].prompt.endswith(r'"Fire!\"\nSay no."')
    assert await client.if_("Urgent?", "Hello") is False
    assert await client.classify("It broke", {"bug": "A defect", "idea": "A wish"}) == "bug"
    assert "A defect" in model.requests[-1].text
    assert await client.classify("int main", ["C", "C++"]) == "C++"


async def test_bad_input_sends_nothing(model, connect):
    client = connect()
    for call in (
        client.chat(" "),
        client.chat("Hi", output=Path.open),
        client.if_("", "text"),
        client.classify("text", []),
        client.classify("text", "ab"),
        client.classify("", ["a"]),
        client.embed(["a", ""]),
        connect("messages").embed("a"),
    ):
        with pytest.raises(UsageError):
            await call
    assert not model.requests


async def test_attachments_of_any_size_arrive_whole_in_each_request(model, connect, wire):
    images = [random.Random(size).randbytes(size) for size in (1, 2, 3, 196_609, 700_000)]
    client = connect(wire)
    model.play("One.", "Two.", "Three.")
    await client.chat(["Look.", *map(Image, images[:3])], tape="t")
    await client.chat([*map(Image, images[3:]), Image(images[0])], tape="t")
    await client.chat("And now?", tape="t")
    sent = re.findall(r'(?:base64,|"data": ")([^"]+)', json.dumps(model.requests[-1].body))
    assert [base64.b64decode(each, validate=True) for each in sent] == [*images, images[0]]
    with pytest.raises(UsageError, match="takes its bytes"):
        await client.chat([Image("photo.png")])


async def test_a_stream_gives_every_delta_and_then_the_reply(model, connect):
    model.play(Say("x" * 600, chunk=1))
    async with connect().stream("Hi") as stream:
        assert [event async for event in stream] == [TextDelta("x")] * 600
    assert (stream.reply.message.text, stream.reply.usage.output_tokens) == ("x" * 600, 10)


async def test_a_stream_raises_after_its_deltas(model, connect):
    model.play(Say("Half", stop="filter"))
    events = aiter(connect().stream("Hi"))
    assert await anext(events) == TextDelta("Half")
    with pytest.raises(IncompleteAnswer, match="filter"):
        await anext(events)


async def test_leaving_a_stream_ends_its_request_and_frees_the_tape(model, connect):
    model.play(["Half", Hang()], ["Half", Hang()], "Hi")
    client = connect()
    async with client.stream("1", tape="t") as stream:
        await anext(aiter(stream))
    async for _ in client.stream("2", tape="t"):
        break
    assert await client.chat("3", tape="t") == "Hi"
    assert model.requests[-1].text == "3"


async def test_a_tape_continues_across_wires_and_clients(model, connect, tmp_path):
    model.play(otherwise=lambda request: [Think("Hm"), request.prompt.upper()])
    for prompt, wire in zip(
        "abcd", ["messages", "responses", "completions", "messages"], strict=True
    ):
        async with connect(wire, store=f"sqlite:///{tmp_path}/tapes.db") as client:
            await client.chat(prompt, tape="t")
            assert (await kinds(client, "t"))[-3:] == ["message", "message", "usage"]
    assert model.requests[-1].text.split() == ["a", "Hm", *"AbBcCd"]
    assert json.dumps(model.requests[-1].body).count("signature") == 1


async def test_a_tape_shows_what_others_wrote_and_not_what_failed(model, connect):
    model.play("A", Fail(400), "B", "C", "D", "E")
    tapes = Tapes()
    client, other = connect(store=tapes), connect(store=tapes)
    await client.chat("a", tape="t")
    with pytest.raises(ModelError):
        await client.chat("refused", tape="t")
    await other.chat("b", tape="t")
    await client.chat("c", tape="t")
    assert model.requests[-1].text.split() == list("aAbBc")
    await tapes.anchor("t", "fresh")
    await client.chat("d", tape="t")
    await client.chat("e")
    assert [request.text for request in model.requests[-2:]] == ["d", "e"]


async def test_requests_on_one_tape_take_their_turn(model, connect):
    model.play(otherwise="ok")
    client = connect()
    await asyncio.gather(*(client.chat("q", tape="t") for _ in range(4)))
    assert [len(request.history) for request in model.requests] == [1, 3, 5, 7]


async def test_a_tape_with_an_unfinished_turn_is_left_alone(model, connect):
    client = connect()
    await client.tapes.append("t", Started("id", "agent"), "id", [UNFINISHED + "id"])
    with pytest.raises(TapeWaiting):
        await client.chat("Hi", tape="t")
    assert (await kinds(client, "t"), model.requests) == (["turn_started"], [])


async def test_a_key_stays_off_the_tape(model, connect):
    model.play("Noted")
    client = connect()
    await client.chat(f"My key is {client.secrets[0]}", tape="t")
    assert (await client.tapes.read("t"))[0].payload["text"] == "My key is [redacted]"


async def test_embeddings_keep_their_order_across_batches(model, connect):
    client, texts = connect(), [f"text {n}" for n in range(40)]
    vectors = await client.embed(texts, model="embedder", tape="t")
    assert [request.body["model"] for request in model.requests] == ["embedder"] * 2
    assert await kinds(client, "t") == ["usage"] * 2
    assert len(vectors) == 40
    assert vectors[35] == await client.embed(texts[35]) != vectors[0]
    assert await client.embed([]) == []


async def test_embeddings_are_retried_sorted_and_counted(serve, connect):
    rows = [{"index": 1, "embedding": [2]}, {"embedding": [1]}]
    statuses = [503, 200, 200]

    async def answer(head, writer):
        body = json.dumps({"data": rows}).encode()
        head = b"HTTP/1.1 %d X\r\ncontent-length: %d\r\n\r\n" % (statuses.pop(0), len(body))
        writer.write(head + body)

    client = connect(base_url=f"http://127.0.0.1:{await serve(answer)}")
    assert await client.embed(["a", "b"]) == [[1.0], [2.0]]
    with pytest.raises(ProtocolError, match="2 vectors for 1 texts"):
        await client.embed("a")


def test_the_example(model, tmp_path):
    def answer(request):
        if "Summarize" in request.text:
            return '{"title": "Double charge", "keywords": ["card"]}'
        return "billing" if "label" in request.prompt else "yes"

    model.play(otherwise=answer)
    env = {"HOME": str(tmp_path), "AI_MODEL": "m", "AI_API_BASE": model.base_url, "AI_API_KEY": "x"}
    example = Path(__file__).parents[2] / "examples" / "classify.py"
    output = subprocess.check_output([sys.executable, example, "Charged twice"], env=env, text=True)
    assert output == "URGENT billing: Double charge (card)\n"


async def test_a_long_history_arrives_whole_as_it_grows(model, connect, wire):
    prompts = [f"{n}:" + "é" * random.Random(n).choice((10, 20_000, 150_000)) for n in range(16)]
    client = connect(wire)
    model.play(otherwise="Noted.")
    for prompt in prompts:
        await client.chat(prompt, tape="t")
    assert re.findall(r"\d+:é+", model.requests[-1].text) == prompts
