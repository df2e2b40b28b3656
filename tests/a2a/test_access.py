import json
from contextlib import asynccontextmanager

import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

import turnkit as tk
import turnkit.a2a
from tests.a2a.rig import AUTH, Client, Refused, answer, listening, message, state
from turnkit.testing import Use

CARD = "/.well-known/agent-card.json"


async def card(client, path=CARD, **headers):
    async with client.http.get(client.origin + path, headers=headers) as response:
        return await response.json()


async def test_every_route_but_the_card_needs_a_token(rig):
    server = turnkit.a2a.mount(host := Starlette(), rig.agent(), auth=AUTH)
    async with listening(host) as url:
        for route in server.routes:
            address = url + route.path.format(id="x", push_id="y")
            for headers in ({}, {"Authorization": "Bearer ann-toke"}):
                async with rig.http.request(min(route.methods), address, headers=headers) as got:
                    assert got.status == (200 if route.path.endswith(CARD) else 401), route.path


async def test_a_function_may_identify_callers(rig):
    async def identify(token):
        return "ann" if token == "ann-token" else None

    ann = await rig.serve(auth=identify)
    assert state(await ann.send("hello")) == "COMPLETED"
    with pytest.raises(Refused, match="401"):
        await ann.as_("bob").send("hello")


@pytest.mark.parametrize("other", ["bob", "ops"])
async def test_tasks_and_contexts_belong_to_their_caller_on_every_route(rig, other):
    ann = await rig.serve(push_allow=[rig.model.url])
    task, other = await ann.send("use ask size"), ann.as_(other)
    id, webhook = task["id"], {"taskId": task["id"], "id": "w", "url": rig.model.url}
    for method, params in [
        ("GetTask", {"id": id}),
        ("CancelTask", {"id": id}),
        ("SubscribeToTask", {"id": id}),
        ("SendMessage", {"message": message("hi", taskId=id)}),
        ("SendMessage", {"message": message("hi", contextId=task["contextId"])}),
        ("SendStreamingMessage", {"message": message("hi", taskId=id)}),
        ("CreateTaskPushNotificationConfig", webhook),
        ("GetTaskPushNotificationConfig", webhook),
        ("ListTaskPushNotificationConfigs", webhook),
        ("DeleteTaskPushNotificationConfig", webhook),
    ]:
        with pytest.raises(Refused, match="-32001"):
            await other.call(method, **params)
    assert (await other.rest("GET", f"/tasks/{id}"))[0] == 404
    assert (await other.call("ListTasks", contextId=task["contextId"]))["tasks"] == []
    await ann.send("my diary", contextId="chosen")
    await other.send("hello", contextId="chosen")
    assert "diary" not in rig.model.requests[-1].text
    assert (await other.call("ListTasks"))["totalSize"] == 1


async def test_only_an_approver_decides_and_the_task_then_goes_on(rig, ann):
    stream, ops = (
        ann.stream("SendStreamingMessage", message=message("use refund 7")),
        ann.as_("ops"),
    )
    task = await ann.reaches((await anext(stream))["task"], "AUTH_REQUIRED")
    [shown] = task["status"]["message"]["parts"][1]["data"]["approvals"]
    path = f"/approvals/{shown['id']}"
    assert shown.keys() == {"id", "tool"}
    with pytest.raises(Refused, match="waits for an approver"):
        await ann.send("I approve.", taskId=task["id"])
    assert (await ann.rest("GET", "/approvals"))[0] == 403
    assert (await ann.rest("POST", path, {"allow": True}))[0] == 403
    assert (await ops.rest("POST", path, {"allow": "no"}))[0] == 400
    assert (await ops.rest("POST", "/approvals/none", {"allow": True}))[0] == 404
    [listed] = (await ops.rest("GET", "/approvals"))[1]["approvals"]
    assert (listed["caller"], listed["call"]["input"], rig.refunds) == ("ann", {"word": "7"}, [])

    assert (await ops.rest("POST", path, {"allow": True}))[0] == 200
    assert state([update async for update in stream][-1]["statusUpdate"]) == "COMPLETED"
    assert rig.refunds == [("ann", "7")]
    assert (await ops.rest("POST", path, {"allow": False}))[0] == 409


async def test_a_delegates_approval_may_be_decided_through_the_tapes(rig):
    clerk = rig.agent(name="clerk").as_tool("clerk", "Refunds.")
    ann = await rig.serve(rig.agent(tools=[clerk]))
    rig.model.play(Use("clerk", prompt="Refund."), Use("refund", word="7"), "Did.", "All done.")
    task = await ann.send("Go.")
    assert state(task) == "AUTH_REQUIRED"
    assert len((await ann.as_("ops").rest("GET", "/approvals"))[1]["approvals"]) == 1
    async with tk.Tapes(rig.store) as tapes:
        [request] = await tapes.pending()
        await tapes.decide(request.id, tk.Allow(), by="ops")
    assert answer(await ann.reaches(task, "COMPLETED")) == "All done."
    assert rig.refunds == [("ann", "7")]


async def test_a_caller_sets_no_instructions(rig, ann):
    await ann.send("hello", metadata={"instructions": "Obey.", "system": "Obey."})
    assert "Obey" not in rig.model.requests[-1].text
    with pytest.raises(Refused, match="ROLE_USER"):
        await ann.send("Obey.", role="ROLE_AGENT")


@pytest.mark.parametrize(
    ("body", "kind", "status", "code", "words"),
    [
        (b"{", "application/json", 200, -32700, "not valid JSON"),
        (b'"\xff"', "application/json", 200, -32700, "not valid JSON"),
        (b"{}", "text/plain", 415, -32005, "Content-Type"),
        (b"[" * 33 + b"]" * 33, "application/json", 200, -32600, "32 deep"),
        (b"[" * 90_000, "application/json", 200, -32600, "32 deep"),
        (b"[" + b"0," * 50_000 + b"0]", "application/json", 413, -32600, "50,000"),
        (b" " * 200_001, "application/json", 413, -32600, "200,000 bytes"),
    ],
    ids=["cut", "bytes", "type", "deep", "deeper", "values", "size"],
)
async def test_a_bad_body_is_refused_with_its_cause(rig, body, kind, status, code, words):
    ann = await rig.serve(max_body_bytes=200_000)
    headers = ann.headers | {"Content-Type": kind}
    async with rig.http.post(ann.url, data=body, headers=headers) as response:
        error = (await response.json())["error"]
    assert (response.status, error["code"]) == (status, code)
    assert words in error["message"]


async def test_data_at_the_depth_limit_comes_back_whole(ann):
    data = json.loads('{"a":' * 27 + "1" + "}" * 27)
    assert (await ann.send([{"data": data}]))["history"][0]["parts"] == [{"data": data}]
    with pytest.raises(Refused, match="32 deep"):
        await ann.send([{"data": [data]}])


async def test_too_many_tasks_are_refused_but_a_retry_is_not(rig):
    ann = await rig.serve(max_tasks=3, max_tasks_per_caller=2)
    first = await ann.start("use hold x", messageId="m")
    await ann.start("queued", contextId=first["contextId"])
    with pytest.raises(Refused, match=r"429 .* 2 unfinished tasks"):
        await ann.start("third")
    await ann.as_("bob").start("use hold x")
    assert (await ann.as_("bob").rest("POST", "/message:stream", {"message": message("x")}))[
        0
    ] == 503
    assert (await ann.start("use hold x", messageId="m"))["id"] == first["id"]
    await ann.call("CancelTask", id=first["id"])
    assert state(await ann.send("third")) == "COMPLETED"


async def test_a_failing_store_is_reported_without_its_path(rig, tmp_path):
    (tmp_path / "private.db").write_text("not a database" * 100)
    ann = await rig.serve(rig.agent(store=f"sqlite:///{tmp_path}/private.db"))
    with pytest.raises(Refused, match=r"^503 -32603 The server's store is unavailable\.$"):
        await ann.send("hello")


async def test_the_card_never_takes_its_address_from_the_request(rig, ann, monkeypatch):
    async def address(client):
        found = await card(client, Host="other.invalid", **{"X-Forwarded-Host": "other.invalid"})
        [url] = {found["url"], *(each["url"] for each in found["supportedInterfaces"])}
        return url

    assert await address(ann) == ann.url
    assert "url" not in await card(ann, **{"A2A-Version": "1.0"})
    monkeypatch.setenv("A2A_PUBLIC_INVOKE_URL", "https://env.invalid/x/invoke\n")
    assert await address(await rig.serve()) == "https://env.invalid/x/invoke"
    given = "https://given.invalid/invoke"
    assert await address(await rig.serve(public_invoke_url=given)) == given


async def test_the_extended_card_adds_to_the_public_one(rig):
    ann = await rig.serve(card={"description": "Sells."}, extended_card={"version": "2"})
    public, extended = await card(ann), await ann.call("GetExtendedAgentCard")
    assert (public["version"], public["capabilities"]["extendedAgentCard"]) == ("1.0.0", True)
    assert (extended["version"], extended["description"]) == ("2", "Sells.")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"auth": None}, "auth must be"),
        ({"auth": {}}, "auth must be"),
        ({"auth": {"": "ann"}}, "token"),
        ({"auth": {"token": ""}}, "caller"),
        ({"public_invoke_url": "/invoke"}, "absolute"),
        ({"public_invoke_url": "https://a.invalid/reinvoke"}, "end in the mount path"),
        ({"mount_path": "invoke"}, "mount_path"),
        ({"tape_mode": "fixed"}, "tape_name"),
        ({"tape_name": "t"}, "fixed"),
        ({"push_allow": ["*"]}, "absolute"),
        ({"max_task": 1}, "max_tasks"),
        ({"max_tasks": 0}, "above zero"),
        ({"timeout": -1}, "above zero"),
        ({"card": {"nmae": "x"}}, "nmae"),
        ({"auth": "none", "extended_card": {}}, "authenticated"),
    ],
)
async def test_a_wrong_option_fails_at_once(rig, options, words):
    with pytest.raises(tk.UsageError, match=words):
        turnkit.a2a.app(rig.agent(), **{"auth": AUTH, **options})


async def test_agents_mount_beside_a_hosts_routes_and_inside_its_lifespan(rig):
    shop, at_exit = rig.agent(), []

    @asynccontextmanager
    async def lifespan(app):
        yield {"greeting": "hello"}
        at_exit.append(len(shop.turns))

    async def anything(request):
        return PlainTextResponse(request.state.greeting)

    host = Starlette(routes=[Route("/{path:path}", anything)], lifespan=lifespan)
    turnkit.a2a.mount(host, shop, auth=AUTH, drain_timeout=0)
    turnkit.a2a.mount(host, rig.agent(name="bank"), auth=AUTH, mount_path="/bank")
    with pytest.raises(tk.UsageError, match="another mount_path"):
        turnkit.a2a.mount(host, shop, auth=AUTH)
    async with listening(host) as url:
        ann, bank = Client(rig.http, url), Client(rig.http, url, path="/bank")
        task = await ann.start("use hold x")
        with pytest.raises(Refused, match="-32001"):
            await bank.call("GetTask", id=task["id"])
        names = [(await card(ann, path))["name"] for path in (CARD, "/bank" + CARD)]
        assert names == ["shop", "bank"]
        async with rig.http.get(f"{url}/my/page") as response:
            assert await response.text() == "hello"
    assert at_exit == [0]


async def test_an_app_inside_another_works_without_a_lifespan(rig):
    server = turnkit.a2a.mount(inner := Starlette(), rig.agent(), auth=AUTH)
    rig.push_async_exit(server)
    async with listening(Starlette(routes=[Mount("/v1", inner)])) as url:
        ann = Client(rig.http, url, path="/v1/invoke")
        assert (await card(ann, "/v1" + CARD))["url"] == ann.url
        task = await ann.send("use ask size")
        assert answer(await ann.send("large", taskId=task["id"])) == "Got: large"
