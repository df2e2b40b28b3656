"""Sockets: reuse, silence, size, proxies and certificates."""

import asyncio
import gc
import socket
import ssl

import pytest
import trustme

from tests.chat.frames import asked, delta, sse
from turnkit.chat import ChatClient, ModelSettings
from turnkit.chat.http import route
from turnkit.core.errors import ModelError, UsageError
from turnkit.testing import Hang, Say

HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
HI = sse(delta(content="Hi"), delta("stop"), "[DONE]")


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


async def say_hi(head, writer):
    writer.write(HEAD + chunk(HI) + chunk(b""))


def at(port, scheme="http", **options):
    return ChatClient("m", base_url=f"{scheme}://127.0.0.1:{port}", **{"retries": 0} | options)


async def test_a_connection_is_reused_until_disconnect(serve):
    connections = set()

    async def answer(head, writer):
        connections.add(writer)
        await say_hi(head, writer)

    client = at(await serve(answer))
    await client.chat("1")
    await client.chat("2")
    assert len(connections) == 1
    await client.disconnect()
    assert await client.chat("3") == "Hi"
    assert len(connections) == 2


@pytest.mark.filterwarnings("error")
def test_a_client_outlives_event_loops(model, connect):
    model.play(otherwise="Hi")
    client = connect()
    assert [asyncio.run(client.chat("Hi")) for _ in range(3)] == ["Hi"] * 3
    asyncio.run(client.close())


@pytest.mark.filterwarnings("error")
async def test_a_forgotten_client_closes_its_connection(serve):
    closed = asyncio.Event()

    async def answer(head, writer):
        await say_hi(head, writer)
        asyncio.current_task().add_done_callback(lambda _: closed.set())

    assert await at(await serve(answer)).chat("x" * 2_000_000) == "Hi"
    gc.collect()
    await closed.wait()


async def test_requests_do_not_queue_for_connections(serve):
    everyone = asyncio.Barrier(150)

    async def answer(head, writer):
        await everyone.wait()
        await say_hi(head, writer)

    client = at(await serve(answer))
    assert await asyncio.gather(*(client.chat("Hi") for _ in range(150))) == ["Hi"] * 150


async def test_a_whole_reply_does_not_wait_for_its_connection_to_end(serve):
    async def answer(head, writer):
        writer.write(HEAD + chunk(HI))

    assert await at(await serve(answer)).chat("Hi") == "Hi"


async def test_a_connection_that_breaks_after_the_last_word_loses_nothing(serve, sink):
    heard = asyncio.Event()

    async def answer(head, writer):
        writer.write(HEAD + chunk(sse(delta("stop", content="Hi"))))
        await heard.wait()
        writer.close()

    async def listen(event):
        heard.set()

    assert (await at(await serve(answer)).complete(asked(), sink=listen)).message.text == "Hi"


@pytest.mark.parametrize("sent", [b"", HEAD + chunk(sse(delta(content="H"))), b"not http\r\n\r\n"])
async def test_a_broken_connection_is_retried(serve, sent):
    attempts = []

    async def answer(head, writer):
        attempts.append(head)
        if len(attempts) > 1:
            return await say_hi(head, writer)
        writer.write(sent)
        return writer.close()

    assert await at(await serve(answer), retries=1).chat("Hi") == "Hi"


async def test_a_refused_connection_was_not_delivered():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match=r"cannot be reached at 127\.0\.0\.1") as raised:
            await at(closed.getsockname()[1]).chat("Hi")
    assert (raised.value.retryable, raised.value.delivered) == (True, False)


async def test_silence_before_the_headers_is_a_stall(serve):
    async def answer(head, writer):
        pass

    with pytest.raises(ModelError, match=r"sent nothing for 0\.05 s"):
        await at(await serve(answer), stall_timeout=0.05).chat("Hi")


async def test_a_slow_sink_is_not_a_stall(serve):
    heard = asyncio.Event()

    async def answer(head, writer):
        writer.write(HEAD + chunk(sse(delta(content="Oh "))))
        await heard.wait()
        writer.write(chunk(HI) + chunk(b""))

    async def slow(event):
        if not heard.is_set():
            await asyncio.sleep(0.7)
            heard.set()

    client = at(await serve(answer), stall_timeout=0.5, retries=3)
    assert (await client.complete(asked(), sink=slow)).message.text == "Oh Hi"


async def test_a_reply_is_bounded_in_size_and_time(monkeypatch, model, connect, serve):
    monkeypatch.setattr("turnkit.chat.http.MAX_REPLY_BYTES", 10_000)
    model.play(Say("x" * 20_000))
    with pytest.raises(ModelError, match="more than 10,000 bytes"):
        await connect().chat("Hi")

    async def ping(head, writer):
        writer.write(HEAD)
        while not writer.is_closing():
            writer.write(chunk(b": ping\n\n"))
            await asyncio.sleep(0.01)

    monkeypatch.setattr("turnkit.chat.http.MAX_REPLY_SECONDS", 0.05)
    with pytest.raises(ModelError, match="did not finish"):
        await at(await serve(ping)).chat("Hi")


async def test_cancelling_is_not_retried(model, connect):
    model.play(["Half", Hang()], "Hi")
    client = connect()
    task = asyncio.create_task(client.chat("1"))
    await model.requested()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await client.chat("2") == "Hi"


async def test_a_proxy_is_used_when_named_and_the_environments_is_not_for_loopback(
    monkeypatch, model, connect, serve
):
    heads = []

    async def answer(head, writer):
        heads.append(head)
        await say_hi(head, writer)

    proxy = f"http://me:secret@127.0.0.1:{await serve(answer)}"
    assert await connect(proxy=proxy).chat("Hi") == "Hi"
    assert heads[0].startswith(f"post {model.base_url}/chat/completions")
    assert "proxy-authorization: basic" in heads[0]

    monkeypatch.setenv("http_proxy", proxy)
    model.play("Direct")
    assert await connect().chat("Hi") == "Direct"
    with pytest.raises(UsageError, match="proxy"):
        await connect(proxy=proxy.replace("http", "socks5")).chat("Hi")


def test_the_environment_chooses_the_proxy(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".inside.test")
    assert str(route("https://api.test/v1", None)[1]) == "http://proxy.test:3128"
    assert route("https://api.inside.test/v1", None)[1] is None
    assert route("https://api.test/v1", "")[1] is None


async def test_a_header_cannot_smuggle_another(model, connect):
    with pytest.raises(UsageError, match="x-team"):
        await connect().chat("Hi", settings=ModelSettings(extra_headers={"x-team": "a\r\nb: c"}))
    assert not model.requests


async def test_a_private_authority_is_trusted_only_when_given(serve, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    port = await serve(say_hi, context)
    async with at(port, "https", certificates=tmp_path / "ca.pem") as client:
        assert await client.chat("Hi") == "Hi"
    with pytest.raises(ModelError, match="certificates=") as raised:
        await at(port, "https").chat("Hi")
    assert not raised.value.retryable
