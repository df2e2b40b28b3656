"""`RemoteAgent` on the wire. Its own client and the SDK's must promise the same."""

import asyncio
import gc
import json
import ssl
import warnings

import pytest
import trustme

import turnkit as tk
from turnkit.a2a import RemoteAgent, connection

STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
CHUNKED = STREAM.replace(b"connection: close", b"transfer-encoding: chunked") + b"fff\r\n"


def result(text="Hi", **part):
    message = {"messageId": "m", "role": "ROLE_AGENT", "parts": [part or {"text": text}]}
    return {"jsonrpc": "2.0", "id": 1, "result": {"message": message}}


def whole(value, headers="", status=200):
    body = json.dumps(value)
    head = f"HTTP/1.1 {status} X\r\ncontent-type: application/json\r\n{headers}"
    return f"{head}content-length: {len(body)}\r\n\r\n{body}".encode()


class Peer:
    """A server that writes `reply` for each call, and leaves the connection open."""

    def __init__(self, tenant):
        self.tenant, self.path, self.reply = tenant, "/a", whole(result())
        self.reads, self.calls, self.writers, self.tasks = True, [], [], []
        self.methods = []
        self.called, self.left = asyncio.Event(), asyncio.Event()

    async def start(self, tls=None):
        self.server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls)
        port = self.server.sockets[0].getsockname()[1]
        self.url = self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
        return self

    async def stop(self):
        self.server.close()
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks)

    def _card(self):
        interface = {"protocolBinding": "JSONRPC", "protocolVersion": "1.0", "tenant": self.tenant}
        interfaces = [{"url": self.origin + self.path, **interface}]
        return whole({"supportedInterfaces": interfaces, "capabilities": {"streaming": True}})

    async def _serve(self, reader, writer):
        self.tasks.append(asyncio.current_task())
        posted = False
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                if head.startswith("GET"):
                    writer.write(self._card())
                    continue
                posted = True
                self.calls.append(head)
                self.writers.append(writer)
                if not self.reads:
                    await asyncio.Future()
                size = int(head.lower().split("content-length:")[1].split()[0])
                self.methods.append(json.loads(await reader.readexactly(size))["method"])
                here = head.split()[1].endswith(self.path)
                writer.write(self.reply if here else whole({}, status=404))
                self.called.set()
        except (OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            if posted:
                self.left.set()
        finally:
            writer.transport.abort()


@pytest.fixture(params=["", "t"], ids=["direct", "sdk"])
async def listen(request):
    """A card that names a tenant takes the SDK's client."""
    peers = []

    async def listen(tls=None):
        peers.append(await Peer(request.param).start(tls))
        return peers[-1]

    yield listen
    for each in peers:
        await each.stop()


@pytest.fixture
async def peer(listen):
    return await listen()


@pytest.fixture
async def remote(peer):
    async with RemoteAgent(peer.url, token="sesame") as remote:
        yield remote


def authority(folder):
    issuer, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    issuer.issue_cert("127.0.0.1").configure_cert(context)
    issuer.cert_pem.write_to_path(folder / "ca.pem")
    return context


async def test_a_private_authority_is_trusted_only_when_given(listen, tmp_path):
    peer = await listen(authority(tmp_path))
    for given in (ssl.create_default_context(cafile=tmp_path / "ca.pem"), tmp_path / "ca.pem"):
        async with RemoteAgent(peer.url, certificates=given) as remote:
            assert (await remote.run("Go.")).text == "Hi"
    with pytest.raises(tk.ModelError, match="certificates=") as raised:
        await RemoteAgent(peer.url).run("Go.")
    assert (raised.value.retryable, raised.value.delivered) == (False, False)


async def test_a_certificate_that_changes_is_not_trusted(listen, tmp_path):
    peer = await listen(context := authority(tmp_path))
    peer.reply = whole(result(), "connection: close\r\n")
    async with RemoteAgent(peer.url, certificates=tmp_path / "ca.pem") as remote:
        await remote.run("Go.")
        trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
        with pytest.raises(tk.ModelError, match="certificates=") as raised:
            await remote.run("Go.")
    assert (raised.value.retryable, raised.value.delivered, len(peer.calls)) == (False, False, 1)


async def test_the_environments_proxy_is_not_for_loopback(listen, peer, remote, monkeypatch):
    proxy = await listen()
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:secret@"))
    await remote.run("Go.")
    assert (len(peer.calls), proxy.calls) == (1, [])

    proxy.origin = proxy.url.replace("127.0.0.1", "[::ffff:7f00:1]")  # Itself, by another name.
    async with RemoteAgent(proxy.origin, token="sesame") as distant:
        await distant.run("Go.")
    [head] = proxy.calls
    assert head.startswith("POST http://")
    assert "proxy-authorization: basic" in head.lower()


@pytest.mark.parametrize("login", ["me:secret", ":secret"])
async def test_a_login_on_the_card_does_not_displace_the_token(peer, remote, login):
    peer.origin = peer.url.replace("//", f"//{login}@")
    assert (await remote.run("Go.")).text == "Hi"
    assert "Bearer sesame" in peer.calls[0]


async def test_a_large_message_is_sent_without_a_warning(peer, remote):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert (await remote.run("x" * 2_000_000)).text == "Hi"
    assert not [each for each in caught if "large body" in str(each.message)]


@pytest.mark.parametrize("size", [1, 20_000_000], ids=["no answer", "no reading"])
async def test_a_stalled_server_is_given_up_on(peer, remote, monkeypatch, size):
    monkeypatch.setattr(connection, "STALL_TIMEOUT", 0.5)
    peer.reads = False
    with pytest.raises(tk.ModelError, match="broke the connection") as raised:
        await remote.run(["Go.", tk.File(b"x" * size, "application/pdf", "x.pdf")], timeout=15)
    assert (raised.value.delivered, len(peer.calls)) == (True, 1)


ONE_LINE, LINES = (
    json.dumps(result("a\u2028b"), ensure_ascii=False),
    json.dumps(result("a\u2028b"), indent=1),
)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"], ids=["LF", "CRLF", "CR"])
@pytest.mark.parametrize(
    "events",
    [
        f"data:{ONE_LINE}\n\n",
        f": ping\n\ndata:\n\nretry: 5\nid: 1\nevent: message\nother\ndata: {ONE_LINE}\n\n",
        "".join(f"data: {line}\n" for line in LINES.split("\n")) + "\n",
    ],
    ids=["bare", "fields", "lines"],
)
async def test_an_event_is_read_while_its_stream_stays_open(peer, remote, events, end):
    peer.reply = STREAM + f"{events}: ping\n".replace("\n", end).encode()
    assert (await remote.run("Go.", timeout=5)).text == "a\u2028b"


async def test_a_number_too_large_for_the_protocol_is_an_error_of_ours(peer, remote):
    peer.reply = whole(result(data=10**400))
    with pytest.raises(tk.ProtocolError, match="not A2A"):
        await remote.run("Go.")


async def test_a_card_is_read_again_after_a_failure(peer, remote):
    await remote.run("Go.")
    peer.path = "/b"
    with pytest.raises(tk.ModelError, match="404") as raised:
        await remote.run("Go.")
    assert not raised.value.delivered
    assert (await remote.run("Go.")).text == "Hi"


async def test_a_connection_that_the_server_has_closed_is_not_used(peer, remote):
    await remote.run("Go.")
    peer.writers[0].write_eof()
    await peer.left.wait()
    assert (await remote.run("Go.")).text == "Hi"
    assert len(peer.calls) == 2


@pytest.mark.parametrize("head", [STREAM, CHUNKED], ids=["plain", "chunked"])
async def test_a_stream_that_is_cut_within_its_second_event_is_not_sent_again(peer, remote, head):
    task = {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}
    peer.reply = head + b'data: %b\n\ndata: {"res' % json.dumps({"result": {"task": task}}).encode()
    turn = await remote.start("Go.")
    await peer.called.wait()
    peer.writers[0].close()
    task["status"] = {"state": "TASK_STATE_COMPLETED", "message": result()["result"]["message"]}
    peer.reply = whole({"result": task})
    assert (await turn.result()).text == "Hi"
    assert peer.methods == ["SendStreamingMessage", "GetTask"]


async def test_a_cancelled_turn_drops_its_connection(peer, remote):
    peer.reply = STREAM
    turn = await remote.start("Go.")
    await peer.called.wait()
    await turn.cancel()
    await peer.left.wait()
    assert len(peer.calls) == 1


@pytest.mark.parametrize("listen", [""], indirect=True)
async def test_a_cookie_goes_back_as_it_came_and_from_its_agent_alone(peer, remote):
    cookie = "pin=a/b+c=="
    peer.reply = whole(result(), f"set-cookie: {cookie}; Path=/\r\n")
    async with RemoteAgent(peer.url) as another:
        for agent in (remote, remote, another):
            await agent.run("Go.")
    assert [f"{cookie}\r\n" in head for head in peer.calls] == [False, True, False]


async def test_no_connection_outlives_its_loop_or_its_agent(peer):
    async def closed():
        async with RemoteAgent(peer.url) as remote:
            await remote.run("Go.")

    def use():
        remote = RemoteAgent(peer.url)
        texts = [remote.run_sync("Go.").text for _ in range(2)]
        asyncio.run(closed())
        return texts

    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert await asyncio.to_thread(use) == ["Hi", "Hi"]
        await asyncio.gather(*peer.tasks)  # Each ends when its client has closed.
        gc.collect()
    assert [str(each.message) for each in caught] == []
