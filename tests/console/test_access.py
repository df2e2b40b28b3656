"""Who the console answers, over plain HTTP."""

import time

import aiohttp
import pytest

import turnkit as tk
from tests.console.rig import TOKEN, Rig
from turnkit.app.console import Console, access
from turnkit.app.console.console import MAX_BODY


class Client:
    def __init__(self, rig, http):
        self.rig, self.http, self.session = rig, http, {}

    async def call(self, name, headers=None, **body):
        headers = self.session if headers is None else headers
        url = f"{self.rig.url}/console/api/{name}"
        async with self.http.post(url, headers=headers, **body or {"json": {}}) as response:
            await response.read()
            return response

    async def sign_in(self):
        response = await self.call("sign_in", {}, data=TOKEN)
        cookie = response.headers["Set-Cookie"]
        return {"Cookie": cookie.split(";")[0], "Turnkit-Key": (await response.json())["key"]}


@pytest.fixture
async def client(model, repo):
    jar = aiohttp.DummyCookieJar()
    async with Rig(model, repo) as rig, aiohttp.ClientSession(cookie_jar=jar) as http:
        await rig.add("coder")
        await rig.serve()
        client = Client(rig, http)
        client.session = await client.sign_in()
        yield client


async def test_a_session_needs_both_of_its_own_halves(client):
    cookie, key = client.session.items()
    other = await client.sign_in()
    assert (await client.call("inbox")).status == 200
    for headers in ({}, dict([cookie]), dict([key]), other | dict([key]), {"Turnkit-Key": "é"}):
        assert (await client.call("inbox", headers)).status == 401
    assert (await client.call("sign_in", {}, data=TOKEN[:-1])).status == 401


async def test_a_session_ends_with_its_time_or_its_token(client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(access, "SESSION_SECONDS", -1)
        expired = await client.sign_in()
    assert int(expired["Cookie"].split("=")[1].split("-")[0]) < time.time()
    assert (await client.call("inbox", expired)).status == 401
    await client.rig.stop_serving()
    await client.rig.serve("another token")
    assert (await client.call("inbox")).status == 401


async def test_other_origins_and_host_names_are_refused(client):
    start = {"agent": "coder", "prompt": "Hello"}
    for extra, status in [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example"}, 421),
        ({"Host": "127.0.0.1.rebound.example"}, 421),
        ({"Host": "rebound.example@127.0.0.1"}, 421),
        ({"Host": "["}, 421),
        ({"Host": "127.0.0.1:port"}, 421),
    ]:
        assert (await client.call("start", client.session | extra, json=start)).status == status
        assert (await client.call("sign_in", extra, data=TOKEN)).status == status
    assert await client.rig.tapes.list() == []
    assert (await client.call("inbox", client.session | {"Origin": client.rig.url})).status == 200


async def test_bad_calls_are_told_the_cause(client):
    for name, body, status, cause in [
        ("start", '{"agent": "nobody", "prompt": "Hi"}', 404, "no agent named 'nobody'"),
        ("start", '{"agent": "coder", "prompt": " "}', 400, "empty"),
        ("start", '{"agent": "coder"}', 400, "`prompt`"),
        ("start", " " * (MAX_BODY + 1), 400, "at most"),
        ("tape", '{"name": "gone"}', 404, "no tape"),
        ("tape", '{"name": "gone", "after": -1}', 400, "after"),
        ("usage", b"\xff", 400, "malformed"),
        ("decide", '{"id": "x", "decision": {"type": "allow", "rule": "shell("}}', 400, "shell("),
        ("_attach", "{}", 404, "cannot"),
    ]:
        response = await client.call(name, data=body)
        assert response.status == status
        assert cause in (await response.json())["error"]


def test_an_empty_token_is_refused():
    with pytest.raises(tk.UsageError, match="empty"):
        Console(tk.Tapes(), {}, token=" ", hosts=["localhost"])
