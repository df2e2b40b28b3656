import json

import pytest

import turnkit as tk
import turnkit.a2a
from tests.a2a.rig import AUTH, Refused, message, old, old_message, reply, state
from turnkit.testing import Fail


@pytest.mark.parametrize("version", ["0.2", "1.1", "2.0", "latest"])
async def test_only_the_exact_major_and_minor_version_is_served(rig, ann, version):
    ann.headers["A2A-Version"] = version
    with pytest.raises(Refused, match="-32009"):
        await ann.send("hello")
    with pytest.raises(Refused, match="-32009"):
        await ann.call("message/send", message=old_message("hello"))
    status, body = await ann.rest("POST", "/message:send", {"message": message("hello")})
    assert (status, body["error"]["details"][0]["reason"]) == (400, "VERSION_NOT_SUPPORTED")
    assert rig.model.requests == []
    ann.headers["A2A-Version"] = "1.0.1"
    assert state(await ann.send("hello")) == "COMPLETED"


@pytest.mark.parametrize(
    ("accept", "kind"), [("*/*", "application/json"), ("application/a2a+json",) * 2]
)
async def test_the_protocols_media_type_goes_to_clients_that_name_it(ann, accept, kind):
    headers = {**ann.headers, "Accept": accept}
    async with ann.http.get(f"{ann.url}/tasks/none", headers=headers) as response:
        assert (response.status, response.content_type) == (404, kind)


@pytest.mark.parametrize("which", ["card", "extended_card"])
async def test_a_card_cannot_declare_other_capabilities_than_the_server_has(rig, which):
    with pytest.raises(tk.UsageError, match="capabilities"):
        turnkit.a2a.app(rig.agent(), auth=AUTH, **{which: {"capabilities": {"streaming": False}}})


async def test_anothers_task_is_not_found_over_0_3_or_http_json(rig):
    ann = await rig.serve(push_allow=[rig.model.url])
    task, bob = await ann.send("use ask size"), ann.as_("bob")
    id, webhook = task["id"], {"id": "w", "url": rig.model.url}
    named = {"id": id, "pushNotificationConfigId": "w"}
    for method, params in [
        ("tasks/get", {"id": id}),
        ("tasks/cancel", {"id": id}),
        ("tasks/resubscribe", {"id": id}),
        ("message/send", {"message": old_message("hi", taskId=id)}),
        ("message/stream", {"message": old_message("hi", contextId=task["contextId"])}),
        ("tasks/pushNotificationConfig/set", {"taskId": id, "pushNotificationConfig": webhook}),
        ("tasks/pushNotificationConfig/get", named),
        ("tasks/pushNotificationConfig/list", {"id": id}),
        ("tasks/pushNotificationConfig/delete", named),
    ]:
        with pytest.raises(Refused, match="-32001"):
            await anext(old(bob).stream(method, **params))
    for method, path, body in [
        ("POST", f"/tasks/{id}:cancel", {}),
        ("POST", f"/tasks/{id}:subscribe", {}),
        ("GET", f"/tasks/{id}:subscribe", None),
        ("POST", "/message:send", {"message": message("hi", taskId=id)}),
        ("POST", "/message:stream", {"message": message("hi", contextId=task["contextId"])}),
        ("POST", f"/tasks/{id}/pushNotificationConfigs", webhook),
        ("GET", f"/tasks/{id}/pushNotificationConfigs", None),
        ("GET", f"/tasks/{id}/pushNotificationConfigs/w", None),
        ("DELETE", f"/tasks/{id}/pushNotificationConfigs/w", None),
    ]:
        status, reply = await bob.rest(method, path, body)
        assert (status, reply["error"]["details"][0]["reason"]) == (404, "TASK_NOT_FOUND"), path
    assert (await bob.rest("GET", "/tasks"))[1]["tasks"] == []
    assert await ann.call("GetTask", id=id) == task


async def test_the_short_way_answers_as_the_sdk_does(rig, ann):
    """A call whose id is null takes the SDK's dispatch."""

    async def both(client, method, **params):
        replies = []
        for id in (1, None):
            body = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
            async with rig.http.post(client.url, json=body, headers=client.headers) as response:
                lines = filter(None, (await response.text()).split("\r\n"))
                frames = [json.loads(line.removeprefix("data:")) | {"id": 0} for line in lines]
                replies.append((response.status, response.content_type, frames))
        assert replies[0] == replies[1]
        return replies[0][2][0]

    rig.model.play(Fail(400, "No."), otherwise=reply)
    sent = [message(text) for text in ("fail", "é", "use report x", "use ask size")]
    tasks = [(await both(ann, "SendMessage", message=each))["result"]["task"] for each in sent]
    for each in (*sent, message([]), message("x", taskId="none")):
        await both(ann, "SendStreamingMessage", message=each)
    bob = ann.as_("bob")
    for task in tasks:
        for options in ({}, {"historyLength": 0}, {"historyLength": 1}):
            assert "result" in await both(ann, "GetTask", id=task["id"], **options)
            assert (await both(bob, "GetTask", id=task["id"], **options))["error"]["code"] == -32001
    for options in (
        {},
        {"pageSize": 1},
        {"includeArtifacts": True, "historyLength": 1},
        {"contextId": tasks[1]["contextId"]},
        {"status": "TASK_STATE_COMPLETED"},
        {"statusTimestampAfter": "1960-01-01T00:00:00Z"},
        {"statusTimestampAfter": tasks[2]["status"]["timestamp"]},
    ):
        page = (await both(ann, "ListTasks", **options))["result"]
        assert page["totalSize"] == (4 if "pageSize" in options else len(page["tasks"])) > 0
        statuses = {task["id"]: task["status"] for task in tasks}
        assert all(task["status"] == statuses[task["id"]] for task in page["tasks"])
        empty = (await both(bob, "ListTasks", **options))["result"]
        assert (empty["tasks"], empty["totalSize"]) == ([], 0)
